"""Which alerts are told, to whom, and how often."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Schedule
from patternops_core.pathway.raised import without_message
from patternops_core.policy.lateness import check_cron, deadlines
from patternops_core.providers.dbt.messages import Failure
from patternops_core.runtime.lateness import Watched, check
from patternops_core.runtime.telemetry import Dispatcher
from patternops_core.runtime.workspace import Workspace
from tests.support import processes, telemetry

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def only_webhooks(backend, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")


def declare(project, backend, **routes):
    sinks = ", ".join(
        f"{{type: webhook, url: '{backend.url}/{name}', {each}}}" for name, each in routes.items()
    )
    project.write("patternops.yaml", f"profiles: {{a: {{telemetry: [{sinks}]}}}}")


def heard(backend, name):
    return [(each["event"], each["stage"]) for each in backend.messages_at(f"/{name}")]


def checked(project, now=None):
    plan = project.plan()
    return check(Workspace(plan.environment), Watched.of(plan), now=now)


def test_each_event_is_told_once_to_those_whom_it_is_routed_to(project, backend):
    declare(
        project,
        backend,
        owner="owners: finance",
        other="owners: [sales]",
        tag="owners: sales, tags: gold",
        some="events: [denial, recovered]",
    )
    project.pipeline(
        "s: {acquire: {object: in.csv}, columns: {n: integer}, tags: gold}\nt: {acquire: {object: in.csv}, after: s}",
        header="owner: finance",
    )
    project.run()
    project.write("in.csv", "n\n1\n2\nrow-value\n")

    project.complete(run_id="r")
    project.complete(run_id="r")
    assert project.complete()["s"].reused
    project.cli("quarantine", "replay", "p.yaml", "--stage", "s")

    assert (
        heard(backend, "owner")
        == heard(backend, "tag")
        == [("failure", "s"), ("recovered", "s"), ("quarantine", "s")]
    )
    assert heard(backend, "other") == heard(backend, "some") == []
    _, recovered, quarantine = backend.messages_at("/owner")
    assert recovered["resolves"] == "failure"
    assert "`p.s` quarantined 1 of 3 rows" in quarantine["text"]
    assert "row-value" not in backend.everything


def test_a_recovery_reaches_each_sink_that_heard_of_any_open_problem_once(project, backend):
    declare(project, backend, all="", breaches="events: [breach, recovered]")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {n: integer}}")
    project.write("in.csv", "n\nx\n")
    project.error()
    (project.root / "in.csv").unlink()
    project.error()
    project.write("in.csv", "n\n1\n")

    project.complete()

    assert heard(backend, "breaches") == [("breach", "s"), ("recovered", "s")]
    assert [each["resolves"] for each in backend.messages_at("/all")] == [None, None, "failure"]


def test_a_killed_attempt_is_routed_by_its_owner_whoever_finds_it(project, backend):
    declare(project, backend, owner="owners: finance", other="owners: sales")
    project.pipeline("s: {transform: select 1 as n}", header="owner: finance")
    processes.killed(project.root, "patternops_core.runtime.lifecycle:commit", "before", "run", ".")

    project.history()

    assert (heard(backend, "owner"), heard(backend, "other")) == ([("failure", "s")], [])


def test_an_exceptions_own_message_stays_in_the_log(project, backend):
    project.code(
        "def parse(context):\n    int('row-value')",
        "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}",
    )
    project.pipeline("s: {use: parse}")

    assert "row-value" in project.error()

    assert "raised ValueError at own_stages.py:2" in backend.messages[0]["text"]
    assert "row-value" not in backend.everything


def test_so_do_the_names_of_split_files_and_a_functions_words_on_protected_values(
    project, backend, monkeypatch
):
    project.code(
        """
        from patternops_core.sdk import TerminalError
        def refuse(context):
            raise TerminalError("no row-value")
        """,
        "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}",
    )
    project.pipeline(
        """
        s: {transform: "select unnest(['row-value', 'ROW-value']) as k, 'row-value' as one"}
        clash: {publish: {dataset: s, object: "a/{k}.csv", split_by: k}}
        unmoved: {publish: {dataset: s, object: "b/{one}.csv", split_by: one}}
        own: {use: refuse, columns: {k: {type: text, mask: hash}}}
        """,
        header="policy: {on_failure: continue}",
    )

    def refuse_to_move(self, entry, name):
        raise TerminalError(f"the server refuses `{name}`")

    monkeypatch.setattr("patternops_core.toolkit.storage.local.LocalFolder.move", refuse_to_move)

    results = project.run().stages

    assert all("-value" in results[each].error for each in ("clash", "unmoved", "own"))
    assert len(backend.messages) == 3
    assert "-value" not in backend.everything


def test_so_does_what_dbt_says_of_rows():
    error = Failure(what="dbt failed in `a`", said='bad integer:\n"row-value"', saw_rows=True).as_error()

    assert "row-value" in str(error)
    assert without_message(str(error)) == "dbt failed in `a` (its message is in the run's log)"


def test_lateness_is_told_once_without_any_run_until_its_window_has_succeeded(project, backend):
    telemetry.late_project(project)
    backend.statuses = [503, 503]
    assert checked(project).undelivered == ("webhook_1",)
    backend.bodies.clear()

    with ThreadPoolExecutor(4) as threads:
        assert all(each.late for each in threads.map(checked, [project] * 4))
    project.complete(window="2021-03-04")
    assert project.json("alerts", "check", status=1)["pipelines"][0]["late"]
    (late,) = backend.messages
    assert "`p` is late" in late["text"]
    assert "No run has started" in late["text"]

    project.complete()
    assert [(each["event"], each["resolves"]) for each in backend.messages[1:]] == [("recovered", "late")]
    # Neither a new stage nor a new name makes it late.
    text = (project.root / "p.yaml").read_text().replace("pipeline: p", "pipeline: q\nwas: p")
    project.write("p.yaml", text + "  t: {transform: from s}\n")
    assert "q: next due at" in project.cli("alerts", "check").stdout
    assert checked(project, datetime.now(UTC) + 26 * HOUR).told == ("webhook_1",)


@pytest.mark.parametrize("cron", ["", "cron: '0 * * * *', start: 2020-01-01, "])
def test_a_new_stage_is_not_late_for_a_deadline_before_its_first_run(project, cron):
    header, stage = f"schedule: {{{cron}late_after: 2h}}", "s: {transform: select 1 as n}"
    project.pipeline(stage, header=header)
    checked(project, datetime.now(UTC) - 5 * HOUR)
    project.complete()
    project.pipeline(f"{stage}\nnew: {{acquire: {{object: absent.csv}}}}", header=header)

    project.error("new")

    assert not checked(project).late
    assert checked(project, datetime.now(UTC) + 4 * HOUR).late


def test_a_renamed_stage_keeps_its_successes(project):
    telemetry.late_project(project)
    project.complete()

    project.write("p.yaml", (project.root / "p.yaml").read_text().replace("  s: {", "  t: {was: s, "))

    assert not checked(project).late


def test_an_alert_outlives_an_outage_and_a_recovery_does_not_overtake_it(project, backend):
    declare(project, backend, all="")
    project.pipeline("s: {acquire: {object: in.csv}}")
    backend.statuses = [503] * 6
    project.error()
    project.write("in.csv", "n\n1\n")
    project.complete()
    assert "could not be told" in project.cli("alerts", "check", status=1).stderr
    assert heard(backend, "all") == [("failure", "s")] * 6
    backend.bodies.clear()

    for _ in range(2):
        project.cli("alerts", "check")

    assert heard(backend, "all") == [("failure", "s"), ("recovered", "s")]


def test_a_sink_keeps_its_own_alerts_when_others_come_and_go(project, backend):
    telemetry.late_project(project)
    declare(project, backend, down="", up="")
    project.pipeline("s: {acquire: {object: in.csv}}", name="other")
    checked(project)
    declare(project, backend, down="")
    backend.statuses = [503] * 2
    project.error(name="other")
    backend.bodies.clear()

    declare(project, backend, new="", up="")
    checked(project)
    declare(project, backend, up="", new="", down="")
    checked(project)

    assert [heard(backend, each) for each in ("up", "new", "down")] == [
        [],
        [("late", None)],
        [("failure", "s")],
    ]


def test_a_kill_while_lateness_is_sent_leaves_it_to_the_next_attempt_of_any_pipeline(
    project, backend, monkeypatch
):
    telemetry.late_project(project)
    project.pipeline("s: {transform: select 1 as n}", name="other")
    with monkeypatch.context() as killed:
        killed.setattr("patternops_core.echo.outbox._CLAIM", timedelta(0))
        killed.setattr(Dispatcher, "take_outbox", lambda self, outbox: outbox.claim())
        checked(project)
    assert backend.messages == []

    project.complete("other")

    assert [each["event"] for each in backend.messages] == ["late"]


def test_an_alert_is_awaited_though_its_sink_has_just_timed_out(project, backend, monkeypatch, caplog):
    declare(project, backend, all="")
    project.pipeline(
        "s: {acquire: {object: a.csv}}\nt: {acquire: {object: b.csv}}", header="policy: {retry: {max: 0}}"
    )
    monkeypatch.setenv("PATTERNOPS_TELEMETRY_TIMEOUT", "0")
    backend.answering.clear()

    for stage in "st":
        project.error(stage, stages=[stage])

    assert caplog.text.count("did not answer in time") == 2


def test_with_no_cron_it_is_late_after_so_long_without_a_success(project):
    project.pipeline(
        "s: {transform: select 1 as n}\nsoft: {acquire: {object: absent.csv}, policy: {on_failure: continue}}",
        header="schedule: {late_after: 2h}",
    )
    now = datetime.now(UTC)
    assert [checked(project, now - each * HOUR).late for each in (5, 4, 2)] == [False, False, True]

    project.run()

    assert [checked(project, now + each * HOUR).late for each in (1, 3)] == [False, True]


def test_a_new_pipeline_has_missed_only_the_deadlines_since_its_first_check():
    schedule, noon = Schedule(cron="0 6 * * *", late_after="2h"), datetime(2026, 5, 1, 12, tzinfo=UTC)
    due = noon + 20 * HOUR
    soon_after = due + timedelta(minutes=1)

    assert deadlines(schedule, schedule, noon, None, noon) == (None, due)
    assert deadlines(schedule, schedule, soon_after, None, soon_after)[0].at == due
    assert check_cron(Schedule(cron="0,40 6 * * *", late_after="20m 1s")) == "1,21 * * * *"


def test_what_cannot_be_checked_is_refused_with_the_fix(project):
    project.pipeline("s: {transform: select 1}")
    assert "add `late_after`" in project.cli("alerts", "check", status=2).stderr
    project.pipeline("s: {transform: select 1}", header="schedule: {late_after: 0s}")
    assert "every run would be late" in project.problems()[0]
