import signal
import subprocess
import threading
from datetime import timedelta

import pytest
from sqlalchemy import select

from patternops_core.agents import caller
from patternops_core.contracts.agents import MAX_HOPS
from patternops_core.definition.problems import DefinitionError, UsageError
from patternops_core.echo import journal
from patternops_core.echo.feeds import EventFeed
from patternops_core.echo.readers import Bookmark, LeaseLostError
from patternops_core.echo.tables import events
from patternops_core.runtime.request import MAX_RUN_ID_LENGTH
from patternops_core.services.project.definitions import open_project
from patternops_core.services.runs.agents import list_agents, run_agents
from patternops_core.services.setup.doctor import diagnose
from tests.support import processes
from tests.support.agents import catch_up, enlist, found, given, run_once
from tests.support.project import COMMAND, eventually

ONE_ROW = "s: {transform: select 1 as n}"


@pytest.fixture
def ran(project, monkeypatch):
    """Its events are `started` and `completed`."""
    monkeypatch.setattr(caller, "FIRST_PAUSE_SECONDS", 0)
    project.pipeline(ONE_ROW)
    project.complete(run_id="first")
    return project


def test_an_agent_is_given_the_events_that_it_asks_for_once(ran):
    ran.pipeline(
        "s: {transform: select -1 as n, checks: {positive: {expect: n > 0, on_fail: halt}}}", name="q"
    )
    ran.run("q", run_id="r" * MAX_RUN_ID_LENGTH)
    enlist(ran, ends={"events": ["completed", "failed"]}, of_q={"events": "started", "pipelines": ["q"]})

    catch_up(ran)
    again = catch_up(ran)

    completed, failed = given(ran, "ends")
    assert (completed.dataset, completed.run_id, completed.body.outcome.rows.written) == ("p.s", "first", 1)
    assert (failed.body.kind, failed.body.outcome.failed_checks) == ("failed", {"positive": 1})
    assert [(each.pipeline, each.body.kind) for each in given(ran, "of_q")] == [("q", "started")]
    assert [each.handled for each in again.values()] == [0, 0]


def test_an_agent_that_starts_at_the_latest_passes_over_the_past(ran):
    enlist(ran, a={"events": "completed", "start": "latest"})

    catch_up(ran)
    ran.complete(run_id="second")
    catch_up(ran)

    assert [each.run_id for each in given(ran, "a")] == ["second"]


def test_an_agent_that_hangs_holds_up_no_pipeline_and_no_other_agent(ran, monkeypatch):
    entered, freed, stop = threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr(threading, "hang", lambda: entered.set() or freed.wait(), raising=False)
    source = "def hang(message, context): threading.hang()"
    enlist(
        ran,
        source,
        slow={"use": "own:hang", "events": "completed", "timeout": "1h"},
        a={"events": "completed"},
    )
    workspace = open_project(ran.root, None)
    runner = threading.Thread(target=lambda: run_agents(workspace, once=False, stop=stop, every=0.05))
    runner.start()
    try:
        assert entered.wait(60)
        ran.complete(run_id="second")
        eventually(lambda: len(given(ran, "a")) == 2, 60)

        slow, _ = list_agents(workspace)
        assert (slow.running, slow.handled) == (True, 0)
        assert run_once(ran)["slow"].status == "skipped"
    finally:
        stop.set()
        freed.set()
        runner.join()
    assert [each.running for each in list_agents(workspace)] == [False, False]


@pytest.mark.parametrize(
    ("target", "when", "calls"),
    [("agents.caller:Caller.handle", "after", 2), ("agents.reader:Reader._count", "before", 1)],
)
def test_a_kill_loses_no_message_and_doubles_no_finding(ran, target, when, calls):
    enlist(ran, a={"use": "own:answer", "events": "completed"})

    processes.killed(ran.root, f"patternops_core.{target}", when, "agents", "run", "--once")
    catch_up(ran)

    (finding,) = found(ran)
    assert [each.id for each in given(ran, "a")] == [finding.in_reply_to] * calls


def test_a_process_that_lost_its_lease_moves_no_position(ran, monkeypatch):
    state = open_project(ran.root, None).state
    stalled, successor = Bookmark(state, "a"), Bookmark(state, "a")
    monkeypatch.setattr(journal, "LEASE", timedelta(0))
    assert stalled.claim()
    assert successor.claim()

    with pytest.raises(LeaseLostError):
        stalled.advance("events", {"number": 2})


@pytest.mark.postgres
def test_an_event_that_commits_after_a_later_one_is_not_missed(project, postgres_state):
    project.pipeline(ONE_ROW)
    project.complete()
    state = open_project(project.root, None).state
    feed = EventFeed(state)
    with state.transaction() as slow:
        row = dict(slow.execute(select(events).limit(1)).mappings().one())
        del row["id"]
        slow.execute(events.insert(), row | {"message": "slow"})
        with state.transaction() as quick:
            quick.execute(events.insert(), row | {"message": "quick"})
        *_, (last, position) = feed.read({})

    assert [last.body.text, *(each.body.text for each, _ in feed.read(position))] == ["quick", "slow"]


def test_a_failed_message_is_kept_until_the_agent_is_fixed(ran):
    source = """
        def picky(message, context):
            (HERE / "fixed").read_text()
            keep(message, context)
    """
    enlist(ran, source, a={"use": "own:picky", "events": "completed"})

    failed = ran.json("agents", "run", "--once", status=1)["agents"]["a"]
    (held,) = list_agents(open_project(ran.root, None))
    ran.write("fixed", "")
    catch_up(ran)

    assert "it raised FileNotFoundError at own.py:" in failed["error"]
    assert held.error == failed["error"]
    assert [each.run_id for each in given(ran, "a")] == ["first"]
    assert list_agents(open_project(ran.root, None))[0].error is None


def test_whatever_an_agent_does_wrong_is_named_and_only_passing_trouble_is_retried(ran, monkeypatch):
    faults = {
        "flaky": ("raise ConnectionError('down')", "it raised ConnectionError", 3),
        "quits": ("raise SystemExit", "it raised SystemExit", 1),
        "chatty": ("return [Finding(text='a')] * 101", "a message may get 100 findings", 1),
        "wordy": ("return Finding(text='a', details={'a': 'b' * 70_000})", "say less", 1),
        "texts": ("return 'all is well'", "returns nothing, a `Finding`, or several", 1),
        "tells": ("raise TerminalError(key)", "${env:KEY}", 1),
    }
    monkeypatch.setenv("KEY", "a-secret-key")
    source = "".join(
        f"def {name}(message, context, key):\n    keep(message, context)\n    {body}\n"
        for name, (body, _, _) in faults.items()
    )
    common = {"events": "completed", "on_failure": "continue", "with": {"key": "${env:KEY}"}}
    enlist(ran, source, **{name: {"use": f"own:{name}", **common} for name in faults})

    catch_up(ran)

    reports = {each.body.details["agent"]: each.body.text for each in found(ran, sender="patternops")}
    for name, (_, said, calls) in faults.items():
        assert said in reports[name]
        assert len(given(ran, name)) == calls
    assert ran.files_holding(["a-secret-key"]) == []


def test_calls_that_time_out_do_not_pile_up(ran, monkeypatch):
    freed = threading.Event()
    monkeypatch.setattr(threading, "hang", freed.wait, raising=False)
    monkeypatch.setattr(caller, "MAX_HUNG_CALLS", 1)
    agent = {"use": "own:hang", "events": "completed", "timeout": "1s", "on_failure": "continue"}
    enlist(ran, "def hang(message, context): threading.hang()", a=agent)

    done = run_once(ran)["a"]
    freed.set()

    assert (done.handled, "calls that timed out are still running" in done.error) == (0, True)


def test_agents_that_answer_each_other_come_to_an_end(ran):
    ping = {"use": "own:answer", "events": "completed", "findings": ["pong"]}
    enlist(ran, ping=ping, pong={"use": "own:answer", "findings": ["ping"]})

    catch_up(ran)

    assert [each.hops for each in found(ran)] == list(range(1, MAX_HOPS + 1))
    assert [each.sender for each in found(ran)[:3]] == ["ping", "pong", "ping"]


def test_a_signal_stops_it_cleanly(ran):
    enlist(ran, a={"use": "own:answer", "events": "completed"})
    with subprocess.Popen(
        [COMMAND, "agents", "run"], cwd=ran.root, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            eventually(lambda: found(ran), 60)
        finally:
            process.send_signal(signal.SIGTERM)
        assert "a completed 1 1" in " ".join(process.communicate()[0].split())

    assert (process.returncode, list_agents(open_project(ran.root, None))[0].running) == (0, False)


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ({"a": {}}, "`a` subscribes to nothing"),
        ({"a": {"use": "drift"}}, "write `module:function`, or `drift_monitor`"),
        ({"a": {"events": "finished"}}, "completed"),
        ({"a": {"records": "p.s__quarantine"}}, "a quarantine cannot be subscribed to"),
        ({"a": {"findings": ["b"]}}, "unknown agent `b`"),
        ({"a": {"events": "failed", "timeout": "0s"}}, "a timeout of zero"),
        ({"relay": {"events": "failed"}}, "the name `relay` is taken"),
        ({"a": {"records": "p.s", "cleared": ["pii"]}, "b": {"findings": ["a"]}}, "clear `b` for that too"),
    ],
)
def test_a_wrong_subscription_is_refused_with_its_fix(project, listed, said):
    enlist(project, **listed)

    with pytest.raises(DefinitionError, match=said):
        open_project(project.root, None)


def test_a_name_that_is_no_agents_is_refused(project):
    enlist(project, drift={"use": "drift_monitor"})

    with pytest.raises(UsageError, match="did you mean `drift`"):
        run_once(project, "drif")


def test_doctor_finds_what_only_the_code_and_the_pipelines_can_tell(project):
    project.pipeline(ONE_ROW)
    enlist(
        project,
        "def lone(message): ...",
        valid={"records": "p.s"},
        misspelt={"records": "p.ss"},
        elsewhere={"events": "failed", "pipelines": ["q"]},
        lone={"use": "own:lone", "events": "failed"},
        option={"use": "drift_monitor", "with": {"tolerence": 2}},
    )

    said = {each.subject: each.detail for each in diagnose(project.root, None)}

    assert said["agent valid"] == "records of p.s"
    assert "there is no dataset p.ss" in said["agent misspelt"]
    assert "unknown pipeline `q`" in said["agent elsewhere"]
    assert "a message and a context" in said["agent lone"]
    assert "`tolerance`" in said["agent option"]
