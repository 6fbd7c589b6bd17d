"""Replies, errors and audit entries hold no protected value, and replies are bounded."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.mcp import replies
from patternops_core.mcp.calls import TOOLS
from patternops_core.mcp.replies import MAX_REPLY_BYTES, Page, Part, as_text, bounded
from tests.support.mcp import Agent, entries
from tests.support.project import MASK_KEY, hashed

pytestmark = pytest.mark.mcp

ADA, PASSWORD, NAME = "ada@example.com", "hunter2-x9", "Zuleika"
VALUES = (ADA, "bob@example.com", hashed(ADA), PASSWORD, NAME, "Leeds", "York", "731905", "-640213", MASK_KEY)


def leaked(agent, project):
    said = f"{agent.heard} {entries(project, 'call', 'refusal', 'answer', 'erasure')}".lower()
    return [each for each in VALUES if each.lower() in said]


def test_no_tool_gives_a_row_value_a_parameter_or_a_secret(project, monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)
    project.write(f"{ADA}.csv", f"email,city,pay\n{ADA},Leeds,731905\nbob@example.com,York,-640213\n")
    project.code(
        """
        def notify(context, token):
            raise ValueError(f"{token} was refused for {context.parameters['who']}")
        """,
        "profiles: {dev: {samples: 5, with: {notify: {token: '${env:TOKEN}'}}}}",
    )
    project.pipeline(
        """
        s:
          acquire: {object: "*.csv"}
          columns: {email: {type: text, mask: hash}, city: {type: text, class: pii}, pay: {type: integer, min: 0}}
        t: {use: notify, after: [s]}
        """,
        header="parameters: {who: text}",
    )
    agent, stage = Agent(project, "destructive"), {"pipeline": "p", "stage": "s"}
    run = {"pipeline": "p", "parameters": {"who": NAME}}
    run_id = agent.call("run_pipeline", **run)["run_id"]
    assert "-640213" in str(project.history(run_id)[0].samples)  # A person is shown what an agent is not.
    calls = {
        **{name: {} for name in ("list_pipelines", "validate_pipelines", "list_runs", "list_failures")},
        **dict.fromkeys(("trace_lineage", "get_profile", "summarise_quarantine", "replay_quarantine"), stage),
        "list_versions": stage,
        "diff_dataset": {**stage, "as_of": run_id},
        **{name: {"pipeline": "p"} for name in ("explain_pipeline", "plan_pipelines")},
        "get_run": {"pipeline": "p", "run_id": run_id},
        "backfill_pipeline": {**run, "stage": "t", "first": "2026-03-01", "last": "2026-03-01"},
        "erase_subject": {"column": "email", "values": [ADA], "dry_run": False},
    }

    for tool, arguments in calls.items():
        agent.call(tool, **arguments)

    assert {*calls, "run_pipeline"} == TOOLS.keys()
    assert "${env:TOKEN} was refused for $who" in str(agent.heard)
    assert leaked(agent, project) == []


def test_what_was_wrongly_given_does_not_come_back(project):
    project.write("people.csv", "id,name\n1,x\n")
    project.pipeline(
        f"s: {{acquire: {{object: people.csv}}}}\nt: {{publish: {{dataset: s, object: {NAME}.csv}}}}",
        header="parameters: {n: {type: integer, default: 1}}",
    )
    project.complete()
    agent = Agent(project, "destructive")

    assert "`[value]` is not of type integer" in agent.error(
        "run_pipeline", pipeline="p", parameters={"n": "Al"}
    )
    agent.error("run_pipeline", pipeline="p", parameters={ADA: "1"})
    agent.error("run_pipeline", pipeline="p", run_id=ADA)
    agent.error("list_runs", pipeline=ADA)
    agent.error(ADA)
    agent.error("erase_subject", column=ADA, values=["email"])
    agent.error("erase_subject", column="name", values=ADA)
    agent.error("erase_subject", column="name", values=[ADA], **{ADA: True})
    agent.error("erase_subject", column="id", values=[ADA])
    agent.error("erase_subject", column="name", values=[ADA], reason=f"{ADA} asked", dry_run=False)
    places = [
        each["place"] for each in agent.call("erase_subject", column="name", values=[NAME])["unreached"]
    ]

    assert "local: [value].csv" in places
    assert leaked(agent, project) == []


def test_a_name_that_the_project_lacks_is_not_audited(project):
    project.pipeline("s: {transform: select 1 as n}")
    agent = Agent(project)

    agent.error("list_runs", pipeline="zuleika")
    agent.error("run_pipeline", pipeline="p", stage="zuleika")

    assert [each.action for each in entries(project)] == ["refusal"] * 2
    assert "zuleika" not in str(entries(project))


def test_a_module_that_quotes_a_secret_as_it_fails_to_load_does_not_pass_it_on(project, monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)
    project.code(
        "import os\nraise ValueError(os.environ['TOKEN'] + ' ' + os.environ['PATTERNOPS_MASK_KEY'])\ndef f(context): ...",
        "profiles: {dev: {with: {f: {token: '${env:TOKEN}'}}}}",
    )
    project.pipeline("s: {use: f}")
    agent = Agent(project, "write")

    assert "${env:TOKEN} [mask key]" in agent.items("validate_pipelines")[0]["message"]
    assert "${env:TOKEN} [mask key]" in agent.error("run_pipeline", pipeline="p")


def test_a_broken_profile_refuses_every_call_and_is_not_quoted(project):
    project.pipeline("s: {transform: select 1 as n}")
    valid = project.write("patternops.yaml", "profiles: {dev: {}}").read_text()
    agent = Agent(project, "write")
    project.write("patternops.yaml", f"profiles:\n  dev:\n    engine: {{type: {PASSWORD}}}\n")

    assert agent.error("run_pipeline", pipeline="p").startswith("invalid: patternops.yaml:3:")
    project.write("patternops.yaml", valid)
    assert [each.action for each in entries(project)] == ["refusal"]
    assert leaked(agent, project) == []


def test_long_stages_are_paged_and_one_too_long_says_how_it_was_cut(project):
    project.pipeline(
        "\n".join(
            f"s{n}: {{transform: \"select '{'é' * size}' as n\"}}"
            for n, size in enumerate((9000, 9000, 9000, 30_000))
        )
    )
    agent = Agent(project)

    pages = [agent.call("explain_pipeline", pipeline="p", offset=offset) for offset in (0, 2, 3)]

    assert [(len(each["items"]), each["next_offset"]) for each in pages] == [(2, 2), (1, 3), (1, None)]
    assert [each["cut"] for each in pages] == [
        [],
        [],
        ["/items/0/sql: the first 16,000 of 30,014 characters"],
    ]


class Item(Part):
    number: int
    text: str
    words: list[str]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([0, 300, 9000, 60_000]), st.sampled_from([0, 3, 700])), max_size=8),
    st.integers(1, 5),
)
def test_pages_stay_within_the_bound_and_lose_no_item(sizes, limit):
    items = [
        Item(number=n, text='"𝄞' * (length // 2), words=["w" * 200] * words)
        for n, (length, words) in enumerate(sizes)
    ]
    seen, offset = [], 0
    while offset is not None:
        page = bounded(Page[Item](items=items[offset : offset + limit + 1]), offset, limit)
        whole = [items[each["number"]].model_dump() for each in page["items"]]
        assert len(as_text(page).encode()) <= MAX_REPLY_BYTES
        assert len(page["items"]) <= limit
        assert bool(page["cut"]) == (page["items"] != whole)
        seen, offset = seen + [each["number"] for each in page["items"]], page["next_offset"]

    assert seen == list(range(len(items)))


def test_a_reply_that_is_cut_still_fits_its_schema(project, monkeypatch):
    monkeypatch.setattr(replies, "MAX_REPLY_BYTES", 900)
    project.pipeline("\n".join(f"s{n}: {{transform: select 1 as n}}" for n in range(4)))

    reply = Agent(project, "write").call("run_pipeline", pipeline="p")

    assert (reply["status"], reply["cut"]) == (
        "completed",
        [f"/stages: the first {len(reply['stages'])} of 4 items"],
    )
