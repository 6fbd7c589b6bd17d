"""What each tool does and says."""

import pytest

from tests.support.mcp import Agent, entries
from tests.support.project import Project

pytestmark = pytest.mark.mcp

ORDERS = """
    received:
      acquire: {object: orders.csv}
      columns: {id: integer, amount: {type: integer, min: %d}, city: text}
    total:
      transform: select sum(amount) as amount from received where amount < $most
    report:
      publish: {dataset: total, object: out/total.csv}
"""


def shop(project, least=0):
    project.write("orders.csv", "id,amount,city\n1,20,Leeds\n2,-5,York\n3,15,\n4,15,Bath\n")
    project.pipeline(
        ORDERS % least, name="shop", header="owner: sales\nparameters: {most: {type: integer, default: 99}}"
    )
    return project


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    project = shop(Project(tmp_path_factory.mktemp("read")))
    project.pipeline(
        "s: {acquire: {object: missing.csv}, policy: {on_failure: continue}}\nt: {transform: select 1 as n}",
        name="soft",
    )
    project.write("deep/broken.yaml", "pipeline: broken\nstages:\n  s: {transform: select * from nowhere}\n")
    project.write("patternops.yaml", "profiles: {dev: {}}")
    project.complete("shop", run_id="monday")
    project.run("soft", run_id="tuesday")
    return Agent(project)


def test_pipelines_are_listed_with_the_broken_ones(reader):
    found = [
        (each["pipeline"], each["file"], each["valid"], each["stages"])
        for each in reader.items("list_pipelines")
    ]

    assert found == [
        ("broken", "deep/broken.yaml", False, []),
        ("shop", "shop.yaml", True, ["received", "total", "report"]),
        ("soft", "soft.yaml", True, ["s", "t"]),
    ]


def test_validation_gives_each_problem_its_place(reader):
    reply = reader.call("validate_pipelines")

    assert (reply["status"], reply["valid_pipelines"], reply["problems"]) == ("invalid", 2, 1)
    assert [(each["file"], each["line"]) for each in reply["items"]] == [("deep/broken.yaml", 3)]
    assert "nowhere" in reply["items"][0]["message"]
    assert reader.call("validate_pipelines", pipeline="shop")["status"] == "valid"
    assert reader.error("explain_pipeline", pipeline="broken").startswith("invalid: deep/broken.yaml:3:")


def test_a_pipeline_is_explained(reader):
    reply = reader.call("explain_pipeline", pipeline="shop", stage="total")

    assert reply["parameters"] == [
        {"name": "most", "type": "integer", "required": False, "description": None}
    ]
    assert [(each["stage"], each["reads"]) for each in reply["items"]] == [("total", ["shop.received"])]
    assert "sum(amount)" in reply["items"][0]["sql"]


def test_lineage_is_walked_both_ways(reader):
    def ends(end, **arguments):
        links = reader.items("trace_lineage", pipeline="shop", stage="total", **arguments)
        return [(each[end]["holder"], each[end]["column"], each["how"]) for each in links]

    assert ends("origin", column="amount") == [
        ("shop.received", "amount", "derived"),
        ("local: orders.csv", "amount", "acquired"),
    ]
    assert ends("target", direction="downstream") == [("local: out/total.csv", "", "published")]


def test_runs_are_paged_newest_first(reader):
    first = reader.call("list_runs", limit=1)
    second = reader.call("list_runs", limit=1, offset=first["next_offset"])

    assert [(each["run_id"], each["failed_stages"]) for each in first["items"] + second["items"]] == [
        ("tuesday", ["s"]),
        ("monday", []),
    ]
    assert second["next_offset"] is None


def test_a_run_is_shown_with_its_checks_and_decisions(reader):
    received = reader.items("get_run", pipeline="shop", run_id="monday")[0]

    assert received["counts"] == {"read": 4, "written": 3, "quarantined": 1, "skipped": 0}
    assert [(each["name"], each["failed_rows"]) for each in received["failed_checks"]] == [("amount.min", 1)]
    assert "commit" in [each["action"] for each in received["events"]]


def test_a_soft_failure_is_among_the_failures(reader):
    (failure,) = reader.items("list_failures")

    assert (failure["pipeline"], failure["stage"], failure["run_id"], failure["decision"]["action"]) == (
        "soft",
        "s",
        "tuesday",
        "continue",
    )
    assert "missing.csv" in failure["error"]
    assert reader.items("list_failures", pipeline="shop") == []


def test_a_profile_has_figures(reader):
    reply = reader.call("get_profile", pipeline="shop", stage="received")

    assert (reply["run_id"], reply["rows"], reply["estimated"]) == ("monday", 3, False)
    assert reply["items"][2] == {
        "name": "city",
        "type": "text",
        "nulls": 1,
        "distinct": 2,
        "shortest": 4,
        "longest": 5,
    }
    assert "has no profile" in reader.error("get_profile", pipeline="soft", stage="s")


def test_the_quarantine_is_counted(reader):
    (held,) = reader.items("summarise_quarantine", pipeline="shop")

    assert (held["stage"], held["rows"], held["replayable_rows"]) == ("received", 1, 1)
    assert held["reasons"] == [{"reason": "amount.min", "rows": 1}]
    assert [each["run_id"] for each in held["newest_batches"]] == ["monday"]


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("explain_pipeline", {"pipeline": "shoop"}, "did you mean `shop`?"),
        ("explain_pipeline", {"pipeline": "shop", "stage": "totl"}, "did you mean `total`?"),
        ("explain_pipeline", {}, "`pipeline`: Field required"),
        ("get_run", {"pipeline": "shop", "run_id": "tuesday"}, "has no run of that id"),
        ("list_runs", {"limit": 201}, "less than or equal to 200"),
        ("list_runs", {"page": 2}, "it takes only `offset`, `limit`, `pipeline`"),
        ("summarise_quarantine", {"pipeline": "shop", "stage": "report"}, "it has no quarantine"),
    ],
)
def test_a_wrong_call_is_told_its_fix(reader, tool, arguments, said):
    message = reader.error(tool, **arguments)

    assert message.startswith("invalid: ")
    assert said in message


def test_a_run_is_made_and_made_again_with_its_own_parameters(project):
    agent = Agent(shop(project), "write")

    first = agent.call("run_pipeline", pipeline="shop", window="2026-03-01", parameters={"most": "16"})
    again = agent.call("run_pipeline", pipeline="shop", stage="total", run_id=first["run_id"])

    assert (first["status"], again["window"]["start"]) == ("completed", "2026-03-01T00:00:00Z")
    assert project.column("select amount from shop.total") == [30]
    assert "shop.report has started" in agent.heard
    assert {each.identity.triggered_by for each in entries(project)} == {"mcp"}


def test_quarantined_rows_are_replayed_under_todays_definition(project):
    shop(project).complete("shop", stages=["received"])
    agent = Agent(project, "write")
    shop(project, least=-9)

    reply = agent.call("replay_quarantine", pipeline="shop", stage="received")

    assert (reply["released"], reply["held"]) == (1, 0)
    assert project.column("select count(*) from shop.received") == [4]
    assert [each.identity.triggered_by for each in entries(project, "commit", "replay")] == [None, "mcp"]


def test_a_backfill_goes_on_after_a_window_fails_and_lists_that_first(project):
    project.pipeline(
        """
        s:
          transform: select cast($window_start as date) as day
          checks: {open: {expect: "day <> date '2026-03-02'", on_fail: halt}}
          write: {mode: window, column: day}
        """
    )

    reply = Agent(project, "write").call(
        "backfill_pipeline", pipeline="p", first="2026-03-01", last="2026-03-03"
    )

    assert (reply["status"], reply["windows"], reply["failed_windows"]) == ("failed", 3, 1)
    assert [each["window"]["start"][:10] for each in reply["runs"]] == [
        "2026-03-02",
        "2026-03-01",
        "2026-03-03",
    ]
    assert project.column("select count(*) from p.s") == [2]


def test_an_erasure_only_counts_until_told_otherwise(project):
    shop(project).complete("shop", stages=["received"])
    agent, subject = Agent(project, "destructive"), {"column": "city", "values": ["Leeds"]}

    assert agent.call("erase_subject", **subject)["datasets"][0]["rows"] == 1
    assert project.column("select count(*) from shop.received") == [3]
    agent.call("erase_subject", **subject, dry_run=False, reason="request 17")

    assert project.column("select id from shop.received order by id") == [3, 4]
    assert [each.identity.triggered_by for each in entries(project, "erasure")] == ["mcp", "mcp"]


def test_an_agent_is_told_what_a_run_would_refuse(project):
    project.write("a.csv", "id\n1\n")
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.complete()
    project.pipeline("s: {acquire: {object: a.csv}}\nt: {transform: select idd from s}")

    found = Agent(project, "read").call("plan_pipelines")

    assert found["status"] == "refused"
    assert [(each["dataset"], each["change"]) for each in found["items"]] == [
        ("p.s", "none"),
        ("p.t", "refused"),
    ]
    assert "did you mean `id`" in found["items"][1]["fix"]


def test_versions_are_listed_and_compared(project):
    shop(project).complete("shop", run_id="monday")
    project.write("orders.csv", "id,amount,city\n1,21,Leeds\n9,5,York\n")
    project.complete("shop", run_id="tuesday")
    agent, dataset = Agent(project), {"pipeline": "shop", "stage": "received"}

    assert [each["run_id"] for each in agent.items("list_versions", **dataset)] == ["tuesday", "monday"]
    found = agent.call("diff_dataset", **dataset, as_of="monday", key=["id"])
    assert [found[each] for each in ("added", "removed", "changed", "same")] == [1, 2, 1, 0]
    assert [(each["column"], each["changed_cells"]) for each in found["items"]] == [("amount", 1)]
