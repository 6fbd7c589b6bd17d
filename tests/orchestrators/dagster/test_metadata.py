import dagster as dg
import pytest
from markdown_it import MarkdownIt

from patternops_dagster import load_definitions
from patternops_dagster.metadata import literal

pytestmark = pytest.mark.dagster


def test_assets_have_column_lineage_quarantined_rows_and_decisions(project):
    project.write("in.csv", "id,amount\n1,5\n2,-1\n3,7\n")
    project.code("def same(context): return context.inputs['raw'].table()")
    project.pipeline("""
        raw: {acquire: {object: in.csv}, columns: {amount: {type: integer, min: 0}}}
        total: {transform: select sum(amount) as total from raw}
        coded: {use: same, inputs: [raw]}
        sent: {publish: {dataset: total, object: out.csv}}
    """)

    result = load_definitions(project.root).resolve_job_def("p").execute_in_process()

    events = result.get_asset_materialization_events()
    metadata = {event.asset_key.path[-1]: event.materialization.metadata for event in events}

    def lineage(stage, column):
        origins = metadata[stage]["dagster/column_lineage"].value.deps_by_column[column]
        return [(each.asset_key, each.column_name) for each in origins]

    raw = dg.AssetKey(["p", "raw"])
    assert lineage("total", "total") == [(raw, "amount")]
    assert lineage("coded", "id") == [(raw, "amount"), (raw, "id")]
    assert lineage("sent", "total") == [(dg.AssetKey(["p", "total"]), "total")]
    assert [each.data for each in metadata["raw"]["quarantine_by_reason"].records] == [
        {"reason": "amount.min", "rows": 1}
    ]
    (decision,) = (each.data for each in metadata["raw"]["policy_decisions"].records)
    assert (decision["attempt"], decision["action"]) == (1, "commit")
    assert "1 of 3 rows were quarantined, within the limit" in decision["reason"]


DAILY = """
    schedule: {window: day, start: 2026-01-01}
    parameters: {n: {type: integer, default: 2}}
"""
BY_DAY = "transform: 'select $window_start as day, i from unnest(range($n)) r(i)'"


def materialise(project, day=None, n=None, **arguments):
    """Run the job, and return the metadata's values by stage."""
    config = {"resources": {"p_parameters": {"config": {"n": n}}}} if n else {}
    job = load_definitions(project.root).resolve_job_def("p")
    result = job.execute_in_process(config, partition_key=day, **arguments)
    return {
        event.asset_key.path[-1]: {key: each.value for key, each in event.materialization.metadata.items()}
        for event in result.get_asset_materialization_events()
    }


def checks_alone(project, day=None):
    job = dg.define_asset_job("checks", dg.AssetSelection.all_asset_checks())
    definitions = dg.Definitions.merge(load_definitions(project.root), dg.Definitions(jobs=[job]))
    tags = {"dagster/partition": day} if day else {}
    result = definitions.resolve_job_def("checks").execute_in_process(tags=tags, raise_on_error=False)
    return result.success, {each.check_name: each for each in result.get_asset_check_evaluations()}


def test_a_partition_has_its_own_row_count_beside_the_datasets(project):
    stages = f"""
        by_window: {{{BY_DAY}, write: {{mode: window, column: day}}}}
        appended: {{{BY_DAY}, write: append}}
        merged: {{{BY_DAY}, write: {{mode: merge, key: [day, i]}}}}
        replaced: {{{BY_DAY}}}
    """
    project.pipeline(stages, header=DAILY)
    materialise(project, "2026-01-01", 2)

    metadata = materialise(project, "2026-01-02", 3)

    counts = {
        stage: (each["dagster/partition_row_count"], each["dagster/row_count"])
        for stage, each in metadata.items()
    }
    assert counts == {"by_window": (3, 5), "appended": (3, 5), "merged": (3, 5), "replaced": (3, 3)}
    edges = {(each["window_start"], each["window_end"]) for each in metadata.values()}
    assert edges == {("2026-01-02T00:00:00+00:00", "2026-01-03T00:00:00+00:00")}


def test_a_re_execution_that_wrote_nothing_says_so(project):
    project.pipeline("s: {transform: from unnest(range(2)) r(i), write: append}")
    run_id = "0b1f6f0e-6f54-4d0c-9a57-3f1f4a1d2c11"
    first = materialise(project, run_id=run_id)["s"]
    materialise(project)

    again = materialise(project, run_id=run_id)["s"]

    assert (first["rows_written"], "note" in first) == (2, False)
    assert (again["rows_written"], again["already_committed"], again["dagster/row_count"]) == (0, True, 4)
    assert again["note"].startswith("Nothing was written")
    assert {"window_start", "window_end"} <= again.keys()


def test_a_publish_asset_has_the_columns_that_only_a_run_finds(project):
    project.write("in.csv", "id,name\n1,a\n")
    project.pipeline("raw: {acquire: {object: in.csv}}\nsent: {publish: {dataset: raw, object: out.csv}}")

    sent = materialise(project)["sent"]

    columns = [(each.name, each.type) for each in sent["dagster/column_schema"].columns]
    assert (columns, sent["dagster/row_count"]) == ([("id", "integer"), ("name", "text")], 1)


def test_checks_alone_give_the_verdicts_of_their_partition(project):
    checks = "checks: {small: {expect: i < 2, on_fail: warn}}"
    project.pipeline(f"s: {{{BY_DAY}, write: {{mode: window, column: day}}, {checks}}}", header=DAILY)
    materialise(project, "2026-01-01", 3)
    materialise(project, "2026-01-02", 2)

    def verdict(day):
        success, checks = checks_alone(project, day)
        assert checks["small"].partition == day
        return success, checks["small"].passed

    assert verdict("2026-01-01") == (True, False)
    assert verdict("2026-01-02") == (True, True)
    assert verdict("2026-01-03") == (False, False)


def test_checks_alone_are_not_green_without_data_that_they_judged(project):
    def failure():
        success, checks = checks_alone(project)
        assert not success
        assert {(each.passed, each.severity.value) for each in checks.values()} == {(False, "ERROR")}
        return checks["known"].description

    stage = "s: {{transform: select 1 as n, checks: {{known: n is not null, big: n > {}}}}}"
    project.pipeline(stage.format(5))
    assert "p.s has no data" in failure()
    project.error()
    assert "p.s has no data" in failure()
    project.pipeline(stage.format(0))
    project.complete()
    assert checks_alone(project)[0]
    project.pipeline(stage.format(5))
    assert "p.s has changed since its data was checked" in failure()


def shown(markdown):
    """Return the text that a reader sees, and insist that none of it became markup."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    assert {each.type for each in blocks} == {"paragraph_open", "inline", "paragraph_close"}
    parts = [part for each in blocks for part in each.children or ()]
    assert {each.type for each in parts} <= {"text", "softbreak"}
    return "".join(each.content or "\n" for each in parts)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "in/*/*.csv",
            "**/a_*_b",
            "__raw__ and _x_",
            "a * b * c",
            r"^\d+\.[a-z](x)$",
            "![a](b) <img> &amp;",
        ),
        *("# Title", "1. One", "- item", "* item", "> quote", "`x` ~~y~~", "a\n===", "a | b\n-- | --", "***"),
    ],
)
def test_markdown_shows_escaped_text_as_it_was_written(text):
    assert shown(literal(text)) == text


def test_descriptions_are_not_read_as_markdown(project):
    project.pipeline(
        """
        raw:
          acquire: {object: in/*/*.csv}
          columns: {n: {type: integer, description: a*b*c}}
          checks: {area: n*n*n > 0}
        """,
        header="description: Loads __all__ of order_lines",
    )
    definitions = load_definitions(project.root)
    (asset,) = definitions.assets
    (spec,) = asset.specs

    assert shown(spec.description) == "acquires in/*/*.csv from local"
    assert shown(spec.metadata["dagster/column_schema"].columns[0].description) == "a*b*c"
    assert "n*n*n > 0" in [shown(each.description) for each in asset.check_specs]
    assert definitions.resolve_job_def("p").description == r"Loads \_\_all\_\_ of order_lines"
