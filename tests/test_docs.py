"""Runs the examples in the docs, in order, in one new folder for each page."""

import json
import re
import runpy
import shlex
import sqlite3
from contextlib import closing

import pytest

from patternops_core.definition.reader import read_pipeline
from scripts import reference
from tests.support.project import REPOSITORY
from tests.support.replica import new_databases

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
# These need another environment or other packages, so the tests of those run them.
ELSEWHERE = ("prefect", "run-a-dbt-project", "write-a-connection")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture
def shop(postgres_server, monkeypatch):
    """A session in the database at SHOP_URL. Another database is at WAREHOUSE_URL."""
    with new_databases(postgres_server, 2) as urls:
        for name, url in zip(("SHOP_URL", "WAREHOUSE_URL"), urls, strict=True):
            monkeypatch.setenv(name, url)
        with pytest.importorskip("psycopg").connect(urls[0], autocommit=True) as session:
            yield session


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if re.search("```(console|python)", page.read_text()) and page.stem not in ELSEWHERE
    ],
    ids=lambda page: page.name,
)
def test_examples_work(page, project, monkeypatch, request):
    follow(page, project, monkeypatch, request)


def test_the_star_keeps_a_changed_order_of_a_deleted_customer(project, monkeypatch, request):
    follow(REPOSITORY / "docs/tutorials/star-schema.md", project, monkeypatch, request)
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("""
            delete from customers where id = 2;
            update orders set total = 30, updated_at = '2026-03-03 09:00:00' where id = 11;
            delete from orders where id = 13;
        """)

    project.complete("star")

    assert project.rows("select order_id, total from star.sales order by 1") == [(10, 20), (11, 30)]


def test_flattening_quarantines_an_object_in_place_of_a_list(project, monkeypatch, request):
    follow(REPOSITORY / "docs/how-to/flatten-nested-json.md", project, monkeypatch, request)
    item = {"sku": "tea", "quantity": 1}
    customer = {"email": "bo@example.com", "address": {"city": "Cork"}}
    orders = [
        {"id": id_, "customer": customer, "items": items}
        for id_, items in enumerate([[item], None, [], item])
    ]
    project.write("orders.json", json.dumps({"data": {"orders": orders}}))

    project.complete("shop")

    assert project.column("select order_id from shop.lines") == [0]
    assert project.column("select id from shop.orders__quarantine") == ["3"]


def follow(page, project, monkeypatch, request):
    if "```rego" in page.read_text():
        request.getfixturevalue("opa")
    if "```sql\n-- In the shop" in page.read_text():
        shop = request.getfixturevalue("shop")
    monkeypatch.syspath_prepend(project.root)
    monkeypatch.chdir(project.root)
    for language, text in BLOCK.findall(page.read_text()):
        if named := re.match(r"(?:#|--) (\S+\.\w+)\n", text):
            path = project.write(named[1], text[named.end() :])
            if language == "python":
                defined = runpy.run_path(str(path))
                if "defs" in defined:
                    assert defined["defs"].get_repository_def().get_all_jobs()
        elif text.startswith("-- In the shop"):
            shop.execute(text)
        elif language == "console":
            for step in text.split("$ patternops ")[1:]:
                command, *expected = step.splitlines()
                done = project.cli(*shlex.split(command))
                for line in expected:
                    assert squeezed(line) in squeezed(done.stdout + done.stderr)
        else:
            assert language != "python", "name the file in a first comment, so that it is run"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_shows_the_ten_line_example_as_it_is():
    first = REPOSITORY / "example_dags/first.yaml"

    assert first.read_text() in (REPOSITORY / "README.md").read_text()
    assert (len(first.read_text().splitlines()), read_pipeline(first).pipeline) == (10, "first")


@pytest.mark.parametrize("name", ["pipeline-keys", "profile-keys", "commands", "providers"])
def test_the_reference_is_what_the_code_says(name):
    page = reference.FOLDER / f"{name}.md"

    assert page.read_text() == reference.pages()[page], "run `make reference`"


def test_the_index_leads_to_every_page():
    index = REPOSITORY / "docs/README.md"
    linked = {index.parent / target for target in re.findall(r"\]\(([^)#]+)", index.read_text())}

    assert set(PAGES[1:]) - linked == {index}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_nothing_installs_the_project_by_a_name_that_it_does_not_own(page):
    assert not re.search(
        r"install [^\n`]*(?<![\w/.])patternops(?!(\[[\w,]*\])? @)[\['\" \n`]", page.read_text()
    )
