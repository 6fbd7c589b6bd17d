"""Each call is decided, and audited before it is acted on."""

import json
import re

import pytest

from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.governance import CallFacts
from patternops_core.echo.audit import AuditLog
from patternops_core.policy.governance import decide_call
from patternops_core.services.privacy import audit
from patternops_core.services.project.definitions import open_project
from tests.support.mcp import Agent, entries
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.mcp

PAGE = (REPOSITORY / "docs/reference/mcp.md").read_text()
CHANGES = {
    "run_pipeline": {"pipeline": "p"},
    "backfill_pipeline": {"pipeline": "p", "first": "2026-03-01", "last": "2026-03-01"},
    "replay_quarantine": {"pipeline": "p", "stage": "s"},
    "erase_subject": {"column": "n", "values": ["1"], "dry_run": False},
}


@pytest.fixture(autouse=True)
def _pipeline(project):
    project.pipeline("s: {transform: select 1 as n}")


def test_a_class_is_allowed_up_to_the_flag_and_a_policy_can_only_deny():
    classes = ("read", "write", "destructive")

    def allowed(*answers):
        return [
            (a, b) for a in classes for b in classes if decide_call("t", a, b, *answers).action == "allow"
        ]

    assert allowed() == allowed({"opa": []}) == [
        ("read", "read"), ("read", "write"), ("read", "destructive"),
        ("write", "write"), ("write", "destructive"), ("destructive", "destructive"),
    ]  # fmt: skip
    assert allowed({"opa": ["no"]}) == allowed({"first": []}, {"second": "it is down"}) == []


def test_nothing_is_changed_by_default(project):
    agent = Agent(project)

    refusals = [agent.error(tool, **arguments) for tool, arguments in CHANGES.items()]

    assert [re.fullmatch(r"denied: .* `--allow (\w+)`", each)[1] for each in refusals] == ["write"] * 3 + [
        "destructive"
    ]
    assert [(each.action, each.dataset) for each in entries(project)] == [
        ("refusal", name) for name in ("p.*", "p.*", "p.s", "*")
    ]
    assert project.history() == []


def test_write_does_not_reach_erasure_and_the_class_is_told_before_the_arguments(project):
    assert "`--allow destructive`" in Agent(project, "write").error("erase_subject", values=3)
    assert [each.action for each in entries(project)] == ["refusal"]


def test_a_change_lies_between_its_call_and_its_answer_in_a_whole_chain(project):
    agent = Agent(project, "write")

    run_id = agent.call("run_pipeline", pipeline="p")["run_id"]
    agent.call("get_run", pipeline="p", run_id=run_id)
    agent.error("run_pipeline", pipeline="p", window="soon")

    call, commit, answer, read, _, failure = entries(project)
    mark = re.fullmatch(r"(run_pipeline \(write\) #\w+): the server allows write tools", call.detail)[1]
    assert (commit.action, answer.detail) == ("commit", f"{mark}: the run {run_id} is completed")
    assert (read.action, read.run_id) == ("call", run_id)
    assert (failure.action, failure.detail.rpartition(": ")[2]) == ("answer", "failed")
    assert not audit.verify(open_project(project.root, None), 1, None).faults


def test_a_call_that_cannot_be_audited_is_not_carried_out(project, monkeypatch):
    def down(*_):
        raise TransientError("the state database cannot be used")

    monkeypatch.setattr(AuditLog, "append", down)
    agent = Agent(project, "write")

    assert (
        agent.error("list_pipelines")
        == agent.error("run_pipeline", pipeline="p")
        == "failed: the state database cannot be used"
    )
    assert project.history() == []


def test_the_documented_policy_denies_calls_from_the_moment_it_is_added(project, opa):
    project.write("patternops.yaml", "profiles: {dev: {}}")
    agent, span = Agent(project, "destructive"), {"pipeline": "p", "first": "2026-01-01"}
    project.write("policies/agents.rego", re.search(r"```rego\n(.*?)```", PAGE, re.DOTALL)[1])
    project.write("patternops.yaml", "profiles: {dev: {policies: [{type: opa, files: policies}]}}")

    too_long = agent.error("backfill_pipeline", **span, last="2026-02-01")
    erasure = agent.error("erase_subject", **CHANGES["erase_subject"])
    allowed = agent.call("backfill_pipeline", **span, last="2026-01-01")

    assert too_long == "denied: the policy `opa` denies this: an agent may backfill 31 windows, not 32"
    assert "only count" in erasure
    assert allowed["status"] == "completed"
    assert [each.action for each in entries(project)] == ["refusal", "refusal", "call", "commit", "answer"]
    assert entries(project, "call")[0].detail.endswith("the policy `opa` has no objection")


def test_a_policy_is_told_what_the_page_says_and_no_value(project, opa):
    project.pipeline("s: {transform: select $who as n}", header="parameters: {who: text}")
    project.write(
        "echo.rego", 'package patternops\n\ndeny contains json.marshal(object.remove(input, ["identity"]))\n'
    )
    project.write("patternops.yaml", "profiles: {dev: {policies: [{type: opa, files: echo.rego}]}}")
    documented = json.loads(re.search(r'```json\n(\{\n  "format".*?)```', PAGE, re.DOTALL)[1])

    told = json.loads(
        Agent(project, "write")
        .error("run_pipeline", pipeline="p", parameters={"who": "Ada"})
        .partition("this: ")[2]
    )

    assert documented.keys() == CallFacts.model_fields.keys() == {*told, "identity"}
    assert {key: value for key, value in told.items() if value} == {
        "format": 1, "profile": "dev", "action": "call", "tool": "run_pipeline", "safety": "write", "pipeline": "p", "parameters": ["who"],
    }  # fmt: skip


def test_a_wrong_call_tells_nothing_of_what_a_policy_hides(project, opa):
    project.pipeline("salaries: {transform: select 1 as n}", name="payroll")
    project.write(
        "hide.rego", 'package patternops\n\ndeny contains "no" if input.pipeline in {"payroll", null}\n'
    )
    project.write("patternops.yaml", "profiles: {dev: {policies: [{type: opa, files: hide.rego}]}}")
    agent = Agent(project)

    assert (
        agent.error("explain_pipeline", pipeline="payrol")
        == agent.error("explain_pipeline", pipeline="payroll", stage="salary")
        == "denied: the policy `opa` denies this: no"
    )
    assert agent.error("explain_pipeline", pipeline="p", stage="x").startswith("invalid: there is no stage")
    assert [(each.action, each.dataset) for each in entries(project)] == [
        ("refusal", name) for name in ("*", "payroll.*", "p.*")
    ]


def test_a_policy_that_cannot_be_asked_denies(project):
    project.write(
        "patternops.yaml", "profiles: {dev: {policies: [{type: opa, files: p.yaml, binary: ./absent}]}}"
    )

    assert Agent(project).error("list_pipelines").startswith("denied: the policy `opa` cannot be asked: ")
    assert [each.action for each in entries(project)] == ["refusal"]


def test_the_profile_stays_the_one_that_the_server_started_with(project):
    profiles = "profiles: {dev: {}, live: {home: live}}"
    project.write("patternops.yaml", f"default: dev\n{profiles}")
    agent = Agent(project, "write")
    project.write("patternops.yaml", f"default: live\n{profiles}")

    assert agent.call("run_pipeline", pipeline="p")["status"] == "completed"
    assert not (project.root / "live").exists()


def test_only_the_projects_own_files_are_reached(project, tmp_path):
    (tmp_path / "theirs.yaml").write_text(
        "pipeline: theirs\ndescription: outside_text\nstages: {s: {transform: select 1 as n}}"
    )
    (tmp_path / "theirs.sql").write_text("select 'outside_text' as n")
    (project.root / "theirs.yaml").symlink_to(tmp_path / "theirs.yaml")
    (project.root / "linked.sql").symlink_to(tmp_path / "theirs.sql")
    project.pipeline("s: {transform: {sql_file: linked.sql}}", name="linked")
    project.write("patternops.yaml", "profiles: {dev: {}}")
    project.write("inner/patternops.yaml", "profiles: {dev: {}}")
    project.write("inner/own.yaml", "pipeline: inner\nstages: {s: {transform: select 1 as n}}")
    agent = Agent(project, "write")

    assert {each["pipeline"]: each["valid"] for each in agent.items("list_pipelines")} == {
        "linked": False,
        "p": True,
        "theirs": False,
    }
    assert "there is no pipeline `inner`" in agent.error("run_pipeline", pipeline="inner")
    assert "outside the project" in agent.error("run_pipeline", pipeline="theirs")
    assert "outside the project" in agent.error("explain_pipeline", pipeline="linked")
    assert "should match pattern" in agent.error("explain_pipeline", pipeline="../theirs.yaml")
    assert "outside_text" not in str(agent.heard)
