"""A failure is heard of at least once, and is over only when what it missed is there."""

from datetime import UTC, datetime, timedelta

import pytest

from patternops_core.contracts.alerts import Alert, Route
from patternops_core.echo import outbox
from patternops_core.echo.marks import EchoMarks
from patternops_core.echo.tables import stages
from patternops_core.runtime.workspace import Workspace
from tests.runtime.telemetry.test_alerts import checked, declare, heard, only_webhooks  # noqa: F401
from tests.runtime.telemetry.test_counters import started
from tests.support import processes, telemetry

DATED = "s: {acquire: {object: '{window_start:%d}.csv'}}"
PLAIN = "s: {acquire: {object: in.csv}}"
FAILED, RECOVERED = ("failure", "s"), ("recovered", "s")


@pytest.fixture(autouse=True)
def sink(project, backend):
    declare(project, backend, all="")


def load(project, day, **arguments):
    project.write(f"{day:02}.csv", "n\n1\n")
    project.complete(window=f"2024-05-{day:02}", **arguments)


def edit(project, old, new):
    project.write("p.yaml", (project.root / "p.yaml").read_text().replace(old, new))


@pytest.mark.parametrize(
    "target",
    ["patternops_core.runtime.telemetry:Telemetry._tell_people", "patternops_core.runtime.stage:_attempt"],
)
def test_a_kill_before_or_after_an_attempts_end_loses_no_alert(project, backend, target):
    project.pipeline(PLAIN, header="policy: {retry: {max: 0}}")
    processes.killed(project.root, target, "before", "run", ".")
    assert backend.messages_at("/all") == []

    for _ in range(2):
        project.cli("alerts", "check")

    assert heard(backend, "all") == [FAILED]


def test_only_alerts_that_are_repeated_are_dropped_from_an_outbox(project, monkeypatch):
    project.pipeline(PLAIN)
    state = Workspace(project.plan().environment).state
    alerts = [Alert(event="failure", pipeline=name, headline=str(n)) for n, name in enumerate("abb")]
    with EchoMarks(state).locked(outbox.LOCK) as marks:
        outbox.add(marks, "sink", alerts)
    monkeypatch.setattr(outbox, "_KEPT_FOR", timedelta(0))

    claim = outbox.Outbox(state, "sink", Route()).claim
    assert [each.alert.headline for each in iter(claim, None)] == ["0", "2"]


def test_an_alert_is_sent_though_it_cannot_be_kept(project, backend):
    project.pipeline(PLAIN)
    EchoMarks(Workspace(project.plan().environment).state).set("incidents", "damaged")

    assert "in.csv" in project.error()

    assert heard(backend, "all") == [FAILED]


@pytest.mark.parametrize("state", [None, pytest.param("postgres_state", marks=pytest.mark.postgres)])
def test_a_failure_is_over_when_every_window_that_failed_is_there(project, backend, request, state):
    if state:
        request.getfixturevalue(state)
        profile = (project.root / "patternops.yaml").read_text()
        hook = f"telemetry: [{{type: webhook, url: '{backend.url}/all'}}], state:"
        project.write("patternops.yaml", profile.replace("state:", hook))
    project.pipeline(DATED)
    project.error(window="2024-05-02")
    project.error(window="2024-05-03")
    assert "Missing: `2024-05-02 00:00 to 2024-05-03 00:00 UTC`" in backend.messages_at("/all")[1]["text"]

    for day in (4, 1, 3):
        load(project, day)
    assert heard(backend, "all") == [FAILED, FAILED]

    for _ in range(2):
        load(project, 2)
    assert heard(backend, "all") == [FAILED, FAILED, RECOVERED]


def test_a_later_run_that_looks_back_over_the_window_ends_its_failure(project, backend):
    stage = "t: {transform: 'select n, $window_start as day from s'}"
    project.pipeline(f"{PLAIN}\n{stage}", header="schedule: {window: day, lookback: 1d}")
    project.error(window="2024-05-03")
    project.write("in.csv", "n\n1\n")

    project.complete(window="2024-05-04")

    assert heard(backend, "all") == [FAILED, RECOVERED]


def test_a_window_that_a_failure_kept_from_a_later_stage_is_missing_too(project, backend):
    project.pipeline(f"{PLAIN}\nt: {{transform: 'select n, $window_start as day from s'}}")
    project.error(window="2024-05-01")
    project.write("in.csv", "n\n1\n")
    project.complete(window="2024-05-02")
    assert heard(backend, "all") == [FAILED]
    assert "`patternops alerts resolve p.s`" in backend.messages_at("/all")[0]["text"]

    project.complete(window="2024-05-01", stages=["t"])

    assert heard(backend, "all") == [FAILED, RECOVERED]


def test_under_a_cursor_a_backfill_and_a_usual_run_do_not_make_up_for_each_other(project, backend):
    project.pipeline("s: {acquire: {object: in.csv, incremental: {cursor: at}}, columns: {at: date}}")
    backfill = ("backfill", "p.yaml", "--from", "2024-05-01", "--to", "2024-05-01")
    rows = "at\n2024-05-01\n"
    project.write("in.csv", "other\n1\n")
    project.error()
    project.write("in.csv", rows)
    project.cli(*backfill)
    assert heard(backend, "all") == [FAILED]
    project.complete()

    project.write("in.csv", "other\n1\n")
    project.cli(*backfill, status=1)
    project.write("in.csv", rows)
    project.complete()
    assert heard(backend, "all") == [FAILED, RECOVERED, FAILED]
    project.cli(*backfill)
    assert heard(backend, "all") == [FAILED, RECOVERED] * 2


def test_a_kill_that_is_found_after_its_window_was_run_again_is_over_at_once(project, backend):
    project.pipeline("s: {transform: select $window_start as day}")
    started(project)
    state = Workspace(project.plan().environment).state

    def lease_until(instant):
        with state.transaction() as connection:
            connection.execute(stages.update().filter_by(run_id="r"), {"lease_until": instant})

    lease_until(datetime(9000, 1, 1, tzinfo=UTC))
    project.complete(window=f"{project.history()[0].window.start:%Y-%m-%d}")
    lease_until(datetime(2020, 1, 1, tzinfo=UTC))

    project.cli("alerts", "check")

    assert heard(backend, "all") == [FAILED, RECOVERED]


def test_a_replay_ends_no_failure(project, backend):
    declare(project, backend, all="events: [failure, recovered]")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {n: integer}}")
    project.write("in.csv", "n\n1\n2\nx\n")
    project.complete()
    (project.root / "in.csv").unlink()
    project.error()

    project.cli("quarantine", "replay", "p.yaml", "--stage", "s")

    assert heard(backend, "all") == [FAILED]


def test_a_window_that_will_never_come_can_be_given_up(project, backend):
    project.pipeline(DATED)
    project.error(window="2024-05-01")
    assert "those that have are `p.s`" in project.cli("alerts", "resolve", "s", status=2).stderr

    project.cli("alerts", "resolve", "p.s")
    project.error(window="2024-05-02")
    load(project, 2)

    assert heard(backend, "all") == [FAILED, RECOVERED] * 2


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("  s: {", "  t: {was: s, ", "has recovered"),
        ("pipeline: p", "pipeline: q\nwas: p", "has recovered"),
        ("  s: {", "  t: {", "was removed"),
        ("owner: finance", "owner: sales", "has recovered"),
    ],
)
def test_a_failure_ends_for_those_who_heard_of_it_under_the_name_that_they_know(
    project, backend, old, new, said
):
    declare(project, backend, all="owners: finance", other="owners: sales")
    project.pipeline(DATED, header="owner: finance")
    project.error(window="2024-05-01")
    edit(project, old, new)
    declare(project, backend, all="owners: support", other="owners: sales")

    load(project, 1)

    assert (heard(backend, "all"), heard(backend, "other")) == ([FAILED, RECOVERED], [])
    assert backend.messages_at("/all")[1]["text"].startswith(f"`p.s` {said}")


def test_a_stage_that_fails_under_two_names_has_one_failure_which_ends_under_both(project, backend):
    project.pipeline(DATED)
    project.error(window="2024-05-01")
    edit(project, "  s: {", "  t: {was: s, ")
    project.error("t", window="2024-05-02")
    load(project, 2)
    assert heard(backend, "all") == [FAILED, ("failure", "t")]

    project.cli("alerts", "resolve", "p.t")

    assert heard(backend, "all")[2:] == [RECOVERED, ("recovered", "t")]


@pytest.mark.parametrize(
    ("old", "new"),
    [("pipeline: p", "pipeline: q\nwas: p"), (", late_after: 90m", ""), ("owner: finance", "owner: sales")],
)
def test_lateness_ends_for_those_who_heard_of_it_after_an_edit(project, backend, old, new):
    telemetry.late_project(project)
    declare(project, backend, all="owners: finance")
    edit(project, "pipeline: p", "pipeline: p\nowner: finance")
    checked(project)
    edit(project, old, new)

    for _ in range(2):
        project.complete()

    told = [(each["event"], each["pipeline"]) for each in backend.messages_at("/all")]
    assert told == [("late", "p"), ("recovered", "p")]
