"""The local runner runs independent stages at once."""

import os
import signal
import threading

import pytest
from sqlglot import parse_one

from patternops_core.runtime import local
from patternops_core.runtime.lifecycle import Lifecycle
from patternops_core.runtime.request import RunRequest

ENDLESS = "with recursive r(n) as (select 0 union all select n + 1 from r) select max(n) as n from r"


def run(project, jobs, **keywords):
    return local.run_locally(project.plan(), RunRequest(run_id="r"), jobs=jobs, **keywords).stages


@pytest.fixture
def company(monkeypatch):
    """For each stage, those that ran while it did."""
    running, met, original = set(), {}, local.run_stage

    def watched(plan, stage, *rest):
        running.add(stage)
        for each in list(running):
            met.setdefault(each, set()).update(running - {each})
        try:
            return original(plan, stage, *rest)
        finally:
            running.remove(stage)

    monkeypatch.setattr(local, "run_stage", watched)
    return met


def test_independent_stages_overlap_and_each_waits_for_its_inputs(project, company):
    project.pipeline("""
        a: {transform: select 1 as n}
        b: {transform: select n + 1 as n from a}
        c: {transform: select n + 2 as n from a}
        d: {transform: select b.n * c.n as n from b cross join c}
    """)
    both = threading.Barrier(2, timeout=60)
    run(project, 4, on_start=lambda dataset: dataset in ("p.b", "p.c") and both.wait())
    assert company == {"a": set(), "b": {"c"}, "c": {"b"}, "d": set()}
    assert project.column("select n from p.d") == [6]
    project.cli("audit", "verify")


def test_user_code_runs_alone_and_a_connection_keeps_its_limit(project, company):
    project.write("in.csv", "n\n1\n")
    project.code(
        """
        def own(context):
            return [{"n": 1}]
        """,
        "profiles: {dev: {connections: {slow: {type: files, path: ., max_concurrent: 1}}}}",
    )
    project.pipeline("""
        a: {acquire: {from: slow, object: in.csv}}
        b: {acquire: {from: slow, object: in.csv}}
        c: {transform: select 1 as n}
        d: {use: own}
        e: {transform: select 1 as n}
    """)
    assert {each.status for each in run(project, 4).values()} == {"completed"}
    assert "b" not in company["a"]
    assert company["d"] == set()


def test_a_failure_skips_what_follows_it_and_leaves_its_neighbours_alone(project):
    project.pipeline("""
        a: {transform: "select cast('x' || n as integer) as n from (select 1 as n)"}
        b: {transform: select 1 as n}
        c: {transform: select * from a cross join (select n as m from b)}
        d: {transform: select * from b}
    """)
    statuses = {name: each.status for name, each in run(project, 2).items()}
    assert statuses == {"a": "failed", "b": "completed", "c": "skipped", "d": "completed"}


def test_running_out_of_memory_is_final_only_for_a_stage_that_had_it_to_itself(project, monkeypatch):
    project.write("patternops.yaml", "profiles: {a: {engine: {type: duckdb, memory_limit: 100MB}}}")
    project.pipeline("a: {transform: select 1 as n}\nb: {transform: select 1 as n}")
    both, original = threading.Barrier(2, timeout=60), Lifecycle._write

    def starved(lifecycle, attempt, *others):
        if attempt.number == 1:
            both.wait()
        if lifecycle.stage.name == "a":
            attempt.backend.fetch(parse_one("select len(list(range)) from range(1000000000)", "duckdb"))
        return original(lifecycle, attempt, *others)

    monkeypatch.setattr(Lifecycle, "_write", starved)
    stages = run(project, 2, sleep=lambda seconds: None)
    assert (stages["a"].attempts, stages["a"].error_kind, stages["b"].status) == (2, "terminal", "completed")
    assert "raise `engine.memory_limit`" in stages["a"].error


def test_an_interrupt_stops_every_thread_and_is_recorded(project, monkeypatch, request):
    # Polars does this when it is imported, so that a signal no longer ends a wait.
    signal.siginterrupt(signal.SIGINT, False)
    request.addfinalizer(lambda: signal.siginterrupt(signal.SIGINT, True))
    project.pipeline(f"a: {{transform: {ENDLESS}}}\nb: {{transform: {ENDLESS}}}")
    both = threading.Barrier(2, lambda: os.kill(os.getpid(), signal.SIGINT), timeout=60)
    original = Lifecycle._write
    monkeypatch.setattr(Lifecycle, "_write", lambda *arguments: (both.wait(), original(*arguments))[1])
    with pytest.raises(KeyboardInterrupt):
        run(project, 2)
    (record,) = project.history()
    assert {each.error for each in record.stages.values()} == {"the attempt was interrupted"}
