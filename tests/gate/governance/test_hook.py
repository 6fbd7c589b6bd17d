"""What the gate tells any policy, and what it makes of the answer."""

import json
import re
from types import SimpleNamespace

import pytest

from patternops_core.contracts.audit import own_identity
from patternops_core.contracts.delivery import TableState
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.governance import Facts
from patternops_core.contracts.provider import ConnectionProvider, PolicyProvider
from patternops_core.definition.model import Model
from patternops_core.intake import slices
from patternops_core.registry import providers
from patternops_core.services.authoring.stage_tests import run_tests
from patternops_core.services.data import quarantine
from tests.support.project import REPOSITORY

PROFILE = """
profiles:
  dev:
    policies: [{type: scripted, name: first}, {type: scripted, name: second, second: true}]
    connections:
      reports: {type: files, path: "${env:REPORTS}", cleared: [pii]}
      warehouse: {type: table}
"""
ACQUIRE = """
    s:
      tags: [approved]
      acquire: {object: in.csv}
      columns: {id: {type: integer, min: %d}, email: {type: text, mask: hash}, city: {type: text, class: pii}}
"""


class Options(Model):
    second: bool = False


class Scripted:
    """Answers as the test says: with reasons, or by raising."""

    def __init__(self, options, site):
        self._second = options.second

    def objections(self, facts):
        if not self._second:
            Scripted.state.asked.append(facts)
        answer = (Scripted.state.second if self._second else Scripted.state.first)(facts)
        if isinstance(answer, Exception):
            raise answer
        return answer


class Table:
    def __init__(self, options, site):
        self.receipts = Scripted.state.receipts

    def receipt(self, table, publisher, key=None, check_deadline=None):
        return next((each for each in reversed(self.receipts) if key in (None, *each.keys)), None)

    def state(self, table, check_deadline=None, *, count=False):
        return TableState(rows=1000 * len(self.receipts))

    def keys(self, table, columns, check_deadline=None):
        raise NotImplementedError

    def deliver(self, delivery):
        self.receipts.append(delivery.receipt)
        return sum(
            len(batch) for rows in (delivery.rows, delivery.deletions) if rows for batch in rows.open()
        )


@pytest.fixture
def policy(project, monkeypatch):
    scripted = PolicyProvider(name="scripted", summary="", factory=f"{__name__}:Scripted", options=Options)
    table = ConnectionProvider(name="table", summary="", factory=f"{__name__}:Table", verbs=("publish",))
    monkeypatch.setattr(providers, "_registered", {"policy.scripted": scripted, "connection.table": table})
    monkeypatch.setenv("REPORTS", "secret-folder")
    project.write("patternops.yaml", PROFILE)
    project.write(
        "in.csv", "id,email,city\n1,ann@x.example,Oslo\n2,bob@x.example,Bern\n3,cy@x.example,Graz\n"
    )
    Scripted.state = SimpleNamespace(asked=[], receipts=[], first=lambda facts: [], second=lambda facts: [])
    return Scripted.state


def test_a_policy_is_told_what_the_runtime_found_and_no_value_or_claim(project, policy):
    project.pipeline(
        ACQUIRE % 2 + "    out: {publish: {dataset: s, to: reports, object: o.csv}}", header="owner: somebody"
    )

    project.complete()

    write, publish = (each.model_dump(mode="json") for each in policy.asked)
    columns = [
        {"name": "id", "type": "integer", "classes": [], "mask": None},
        {"name": "email", "type": "text", "classes": [], "mask": "hash"},
        {"name": "city", "type": "text", "classes": ["pii"], "mask": None},
    ]
    assert write == {
        "format": 1,
        "identity": own_identity().model_dump(),
        "profile": "dev",
        "production": False,
        "pipeline": "p",
        "stage": "s",
        "verb": "acquire",
        "action": "write",
        "write_mode": "replace",
        "full_refresh": False,
        "passed_through": False,
        "rejected": False,
        "source": {"name": "local", "type": "files", "cleared": [], "object": "in.csv"},
        "destination": None,
        "inputs": [],
        "columns": columns,
        "checks": [
            {"name": "id.type", "passed": True, "on_fail": "quarantine", "failed_rows": 0},
            {"name": "id.min", "passed": False, "on_fail": "quarantine", "failed_rows": 1},
        ],
        "counts": {"read": 3, "written": 2, "quarantined": 1, "skipped": 0},
    }
    assert publish == write | {
        "stage": "out",
        "verb": "publish",
        "action": "publish",
        "source": None,
        "destination": {"name": "reports", "type": "files", "cleared": ["pii"], "object": "o.csv"},
        "inputs": [{"dataset": "p.s", "version": 1, "columns": columns}],
        "checks": [],
        "counts": {"read": 2, "written": 2, "quarantined": 0, "skipped": 0},
    }


def test_the_docs_show_every_key_of_the_input():
    (shown,) = re.findall(
        r"```json\n(.*?)```", (REPOSITORY / "docs/reference/policies.md").read_text(), re.DOTALL
    )

    assert Facts.model_validate_json(shown).model_dump(mode="json") == json.loads(shown)


@pytest.mark.parametrize(("least", "rejected"), [(2, False), (9, True)])
def test_a_denied_batch_leaves_no_row_anywhere_and_fails_the_run_at_once(project, policy, least, rejected):
    project.write("patternops.yaml", PROFILE + "    samples: 5\n")
    project.pipeline(ACQUIRE % least, header="policy: {on_failure: continue}")
    policy.second = lambda facts: ["not on a Friday", "nor today"]

    report = project.run(run_id="r")

    (record,) = project.history("r")
    assert (report.status, project.waits, [each.rejected for each in policy.asked]) == (
        "failed",
        [],
        [rejected],
    )
    assert report.stages["s"].error == "the policy `second` denies this: not on a Friday; nor today"
    assert [each.action for each in record.events if each.action] == ["deny", "halt"]
    assert (record.samples, project.files_holding(["Oslo", "Graz"], inputs=["in.csv"])) == ({}, [])


def test_a_denied_load_keeps_no_checkpoint(project, policy, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.write("in2.csv", "id,email,city\n4,di@x.example,Lund\n")
    project.pipeline("s: {acquire: {object: 'in*.csv', incremental: files}, policy: {retry: {max: 0}}}")
    policy.first = lambda facts: TransientError("away")
    project.error()
    assert project.files_holding(["Oslo"], inputs=["in.csv"])

    policy.first = lambda facts: ["no"]
    project.error()

    assert project.files_holding(["Oslo"], inputs=["in.csv"]) == []


def test_a_replay_is_governed(project, policy):
    project.pipeline(ACQUIRE % 2)
    project.complete()
    project.pipeline(ACQUIRE % 0)
    policy.first = lambda facts: [f"no {facts.action} of {facts.counts.written} row"]

    with pytest.raises(TerminalError, match="no replay of 1 row"):
        quarantine.replay(project.plan(), "s")

    assert policy.asked[1].columns == policy.asked[0].columns
    assert project.column("select id from p.s order by 1") == [2, 3]


def test_an_input_that_passes_through_is_governed(project, policy):
    project.pipeline(
        "a: {transform: select 'x' as n}\ns: {transform: select n::int as n from a, policy: {on_failure: pass_through}}"
    )
    policy.first = lambda facts: ["not unprocessed"] * facts.passed_through

    report = project.run()

    assert (report.status, report.stages["s"].version) == ("failed", None)
    assert "not unprocessed" in report.stages["s"].error


@pytest.mark.parametrize("on_failure", ["continue", "pass_through"])
@pytest.mark.parametrize(("error", "waits"), [(TransientError("away"), [2, 4]), (TerminalError("wrong"), [])])
def test_fail_soft_does_not_get_round_a_policy_that_cannot_be_asked(
    project, policy, on_failure, error, waits
):
    project.pipeline(
        f"a: {{transform: select 1 as n}}\ns: {{transform: from a, policy: {{on_failure: {on_failure}, retry: {{max: 2}}}}}}"
    )
    policy.first = lambda facts: error if facts.stage == "s" and not facts.passed_through else []

    report = project.run()

    assert (report.status, report.stages["s"].version, project.waits) == ("failed", None, waits)
    assert report.stages["s"].error == f"the policy `first` cannot be asked: {error}"


def test_a_denial_beats_an_outage(project, policy):
    project.pipeline("s: {transform: select 1 as n}")
    policy.first, policy.second = lambda facts: TransientError("away"), lambda facts: ["no"]

    assert (project.error(), project.waits) == ("the policy `second` denies this: no", [])


def test_a_table_is_asked_about_the_rows_that_it_lacks_before_it_gets_any(project, policy):
    project.pipeline(
        """
        s: {transform: "select unnest([1, 2, 3]) as n", write: append}
        out: {publish: {dataset: s, to: warehouse, object: t, write: append}}
        keyed: {publish: {dataset: s, to: warehouse, object: u, write: {mode: merge, key: n, delete_when: n = 1}}}
        """
    )
    project.complete(stages=["s", "out"])
    policy.first = lambda facts: [f"{facts.counts.written} of {facts.counts.read}"] * bool(facts.destination)

    assert project.error("out", stages=["s", "out"]).endswith("3 of 3")
    assert len(policy.receipts) == 1
    policy.receipts.clear()
    assert project.error("keyed", stages=["keyed"]).endswith("3 of 6")
    assert policy.receipts == []


def test_no_policy_lifts_the_built_in_rule(project, policy):
    project.pipeline(ACQUIRE % 0)
    project.complete()
    project.pipeline("s: {acquire: {object: in.csv}}\nout: {publish: {dataset: s, object: o.csv}}")

    assert "`local` is not cleared" in project.error("out", stages=["out"])
    assert not (project.root / "o.csv").exists()


def test_reasons_are_few_short_printable_and_free_of_secrets(project, policy):
    project.pipeline("a: {transform: select 1 as n}\ns: {publish: {dataset: a, to: reports, object: o.csv}}")
    reasons = ["\x1b[2Jtwo\nlines", "", "secret-folder", "x" * 5000, *map(str, range(20))]
    policy.first = lambda facts: reasons * (facts.stage == "s")

    error = project.error(run_id="r")

    assert f"\\x1b[2Jtwo\\nlines; no reason is given; ${{env:REPORTS}}; {'x' * 299}…; 0" in error
    assert error.endswith("5; and 14 more")
    assert [each.message for each in project.history("r")[0].events if each.action == "deny"] == [error]
    assert not (project.root / "secret-folder/o.csv").exists()


def test_stage_tests_ask_no_policy(project, policy):
    project.pipeline("s: {transform: select 1 as n, tests: {one: {expect: [{n: 1}]}}}")

    assert ([each.failures for each in run_tests([project.plan()])], policy.asked) == ([[]], [])


def test_a_policy_is_asked_before_a_function_gets_its_connection(project, policy):
    project.code("def send(context):\n    context.connection.write('sent', '')", PROFILE)
    project.pipeline(ACQUIRE % 1 + "    out: {use: send, connection: reports, inputs: s}")
    policy.first = lambda facts: ["not there"] if facts.destination else []

    assert "not there" in project.error("out")

    asked = policy.asked[-1]
    assert (asked.action, asked.verb, asked.destination.name, asked.counts.read) == (
        "publish",
        "use",
        "reports",
        3,
    )
    assert [each.classes for each in asked.columns] == [(), (), ("pii",)]
    assert not (project.root / "secret-folder").exists()
