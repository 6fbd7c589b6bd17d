"""The LangGraph example. Only the last test starts the command; the others reach a server in this process."""

import io
import json
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp import Client

from examples import triage
from patternops_core.echo.feeds import EventFeed
from patternops_core.mcp.server import build_server
from patternops_core.services.project.definitions import open_project
from tests.support.mcp import entries, offer
from tests.support.project import REPOSITORY

pytestmark = [pytest.mark.mcp, pytest.mark.anyio]

THREAD = {"configurable": {"thread_id": "1"}}
ORDERS = """
    received:
      acquire: {object: orders.csv}
      columns: {id: integer, amount: {type: integer, min: %d}}
    complete:
      transform: select * from received
      checks: {all_there: {row_count: {min: 3}}}
"""


def event_of(project, kind="failed"):
    """As an agent that subscribes to events is given it."""
    messages = EventFeed(open_project(project.root, None).state).read({})
    return next(each for each, _ in messages if each.body.kind == kind).model_dump_json()


def graph_on(project, allowed, **settings):
    def connect(allow):
        allowed.append(allow)
        return Client(build_server(offer(project, allow)))

    return triage.build_graph(connect, InMemorySaver(), **settings)


async def test_rows_quarantined_upstream_are_replayed_only_once_that_is_approved(project):
    project.write("orders.csv", "id,amount\n1,20\n2,-5\n3,15\n")
    project.pipeline(ORDERS % 0)
    project.run()
    message, allowed = event_of(project), []
    project.pipeline(ORDERS % -9)
    graph = graph_on(project, allowed)

    waiting = await graph.ainvoke({"message": message}, THREAD)
    assert waiting["__interrupt__"][0].value["steps"] == [
        {"tool": "replay_quarantine", "pipeline": "p", "stage": "received"}
    ]
    assert (allowed, project.column("select count(*) from p.received")) == (["read"], [2])
    done = await graph.ainvoke(Command(resume="approve"), THREAD)

    assert (done["outcome"], done["replies"][0]["released"], allowed) == ("replayed", 1, ["read", "write"])
    assert project.column("select count(*) from p.received") == [3]


async def test_a_lasting_cause_gets_no_proposal_and_another_event_no_look(project):
    project.write("orders.csv", "id\n1\n")
    project.pipeline("s: {acquire: {object: orders.csv}, columns: {amount: integer}}")
    project.run()
    allowed = []
    graph = graph_on(project, allowed)

    done = await graph.ainvoke({"message": event_of(project)}, THREAD)
    with pytest.raises(triage.ToolError, match="not the event of a failure"):
        await graph.ainvoke({"message": event_of(project, "started")}, THREAD)

    assert (done["outcome"], allowed) == ("nothing_to_replay", ["read"])
    assert "`amount`" in done["proposal"]["reason"]


@pytest.mark.parametrize(
    ("answer", "outcome", "servers"), [("do not approve", "refused", []), ("approve", "failed", ["write"])]
)
async def test_another_advisors_steps_end_at_a_refusal_or_the_first_failure(
    project, answer, outcome, servers
):
    async def advise(_):
        steps = [triage.Step(tool="run_pipeline", pipeline=name) for name in ("made_up", "p")]
        return triage.Proposal(reason="A hunch.", steps=steps)

    project.pipeline("s: {transform: select 1 as n}")
    allowed = []
    graph = graph_on(project, allowed, advise=advise)
    await graph.aupdate_state(THREAD, {"findings": {}}, as_node="investigate")
    await graph.ainvoke(None, THREAD)

    done = await graph.ainvoke(Command(resume=answer), THREAD)

    assert (done["outcome"], allowed, project.history()) == (outcome, servers, [])


def test_the_script_makes_the_documented_run_again_over_stdio(project, monkeypatch, capfd):
    project.code(
        """
        import pathlib
        from patternops_core import TransientError

        def rates(context):
            if not pathlib.Path(__file__).with_name("back").exists():
                raise TransientError("the rates service is down")
            return [{"rate": 2}]
        """
    )
    project.pipeline("rates: {use: rates, policy: {retry: {max: 0}}}", name="payments")
    page = (REPOSITORY / "docs/reference/mcp.md").read_text()
    event = project.write("../event.json", re.search(r'```json\n(\{\n  "id".*?)```', page, re.DOTALL)[1])
    assert project.run("payments", run_id=json.loads(event.read_text())["run_id"]).status == "failed"
    project.write("back", "")
    monkeypatch.setattr("sys.argv", ["triage.py", str(project.root), str(event)])
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))

    with pytest.raises(SystemExit) as ended:
        triage.main()

    assert not ended.value.code
    assert re.search(r"service is down.*Go ahead\? \[y/N]\nreplayed\n", capfd.readouterr().out, re.DOTALL)
    assert [each.status for each in project.history()] == ["completed"]
    assert [each.identity.triggered_by for each in entries(project, "commit")] == ["mcp"]
