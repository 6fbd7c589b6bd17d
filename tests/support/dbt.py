"""A small dbt project beside a pipeline that feeds it."""

SOURCES = "sources: [{name: shop, tables: [{name: orders}]}]\n"
ORDERS = "select * from {{ source('shop', 'orders') }}"
SECRET = "ada.lovelace@example.com"


def dbt_project(project, files, options="", profile="", settings=""):
    project.write(
        "patternops.yaml",
        f"profiles: {{dev: {{projects: {{finance: {{type: dbt, path: finance, {options}}}}}, {profile}}}}}",
    )
    own = {"dbt_project.yml": f"name: finance\nprofile: theirs\n{settings}", "models/sources.yml": SOURCES}
    for name, text in (own | files).items():
        project.write(f"finance/{name}", text)


def fed_pipeline(project, stage="", email="text", header=""):
    """The stage `s` builds the model `out` from two orders."""
    project.write("orders.csv", f"id,email\n1,{SECRET}\n2,\n")
    project.pipeline(
        f"""
        orders: {{acquire: {{object: orders.csv}}, columns: {{id: integer, email: {email}}}}}
        s: {{transform: {{project: finance, select: out}}, inputs: [orders], {stage}}}
        """,
        header=header,
    )


def scratch_files(project):
    return list((project.root / ".patternops/scratch").rglob("*"))
