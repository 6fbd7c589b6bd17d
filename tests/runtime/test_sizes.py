"""Sized stages on the real DuckDB."""

import pytest
from sqlalchemy import select

from patternops_core.contracts.scaling import Size
from patternops_core.echo import tables
from patternops_core.echo.usage import UsageLog
from patternops_core.registry import providers
from patternops_core.runtime.workspace import Workspace
from tests.support import processes

# A list cannot spill.
HUNGRY = (
    "s: {transform: 'select len(list(a * b)) as n from unnest(range(2000)) t(a), unnest(range(2000)) u(b)'}"
)


def profile(project, scaling, engine="duckdb"):
    project.write("patternops.yaml", f"profiles: {{a: {{engine: {engine}, scaling: {scaling}}}}}")


def usage(project, dataset="p.s"):
    return UsageLog(Workspace(project.plan().environment).state, dataset, "duckdb").history()


def test_a_stage_that_runs_out_of_memory_is_retried_larger_and_starts_there_next_time(project):
    profile(project, "{memory: {min: 32MB, max: 1GB}, threads: {max: 2}}")
    project.pipeline(HUNGRY)
    assert "32MB, 1 thread: a stage with no history" in project.cli("explain").stdout
    assert not (project.root / ".patternops").exists()

    attempts = project.complete()["s"].attempts

    *failed, done = usage(project)
    assert [(each.size.megabytes, each.ending) for each in failed] == [
        (32 << step, "out_of_memory") for step in range(attempts - 1)
    ]
    assert (attempts > 1, done.ending, project.column("select n from p.s")) == (
        True,
        "completed",
        [4_000_000],
    )
    status = project.cli("status").stdout
    assert "it may fit into 64MB, 1 thread; retry 1 of 3" in status
    assert "64MB, 1 thread (was 32MB, 1 thread): it ran out of memory" in status
    assert "memory 32MB to 1GB, threads 1 to 2" in project.cli("explain").stdout
    assert project.complete()["s"].attempts == 1


def test_at_its_upper_bound_it_fails_at_once_and_says_what_to_raise(project):
    profile(project, "{memory: {min: 16MB, max: 20MB}}")
    project.pipeline(HUNGRY)

    result = project.run().stages["s"]

    assert (result.status, result.attempts) == ("failed", 2)
    assert result.error == "the engine ran out of memory with 20MB; raise `scaling.memory.max` in the profile"


def test_what_spills_is_measured_and_gets_more_memory_next_time(project):
    profile(project, "{tagged: {heavy: {memory: {min: 64MB, max: 1GB}}}}")
    project.pipeline("""
        s: {tags: [heavy], transform: "select repeat('x', 4000) || (100 * a + b) as text from unnest(range(100)) t(a), unnest(range(150)) u(b)"}
        light: {transform: select 1 as n}
        later: {tags: [heavy], transform: select count(*) as n from s}
    """)
    project.complete()

    sizes = project.json("sizes")["sizes"]

    assert {name: each["size"]["megabytes"] > 64 for name, each in sizes.items()} == {
        "p.s": True,
        "p.later": False,
    }
    assert [each.backlog for each in usage(project, "p.later")] == [15_000]


def test_the_backlog_of_an_incremental_transform_is_what_it_has_not_read(project):
    profile(project, "{tagged: {sized: {threads: {max: 2}}}}")
    project.pipeline("""
        feed: {transform: from unnest(range(10)) t(n), write: append}
        s: {tags: [sized], transform: {sql: from feed, incremental: {changes: feed}}, write: append}
    """)
    project.complete()
    project.complete(stages=["feed"])
    project.complete()

    assert [each.backlog for each in usage(project)] == [10, 20]


def test_a_stages_own_tests_are_not_held_to_its_bounds(project):
    profile(project, "{memory: {min: 16MB, max: 20MB}}")
    project.pipeline(HUNGRY.removesuffix("}") + ", tests: {all: {expect: [{n: 4000000}]}}}")

    project.cli("test")


def test_the_retry_of_a_killed_attempt_knows_of_the_kill(project):
    profile(project, "{memory: {min: 32MB, max: 1GB}}")
    project.pipeline("s: {transform: select 1 as n, write: append}")
    processes.killed(
        project.root, "patternops_core.runtime.lifecycle:commit", "before", "run", "p.yaml", "--run-id", "r"
    )

    project.complete(run_id="r")
    project.complete(run_id="r")  # It finds its commit, which says nothing of its needs.

    assert [each.ending for each in usage(project)] == ["killed", "completed"]
    assert any("it was killed" in each.message for each in project.history("r")[0].events)


def test_without_bounds_nothing_is_decided_or_kept(project):
    project.pipeline("s: {transform: select 1 as n}")
    project.complete()

    assert {each.action for each in project.history()[0].events}.isdisjoint({"scale", "keep_size"})
    with Workspace(project.plan().environment).state.transaction() as connection:
        assert connection.execute(select(tables.usage)).all() == []


@pytest.mark.parametrize(
    ("scaling", "engine", "problem"),
    [
        ("{memory: {min: 2GB, max: 1GB}}", "duckdb", "`min` is above `max`"),
        ("{memory: {min: lots, max: 1GB}}", "duckdb", "like 512MB"),
        ("{threads: {max: 2}, target: 0}", "duckdb", "above zero"),
        ("{target: 1m}", "duckdb", "there are no bounds"),
        ("{memory: {min: 1GB, max: 2GB}, target: 1m}", "duckdb", "can meet a `target`"),
        ("{tagged: {a: {executors: {max: 2}}}}", "duckdb", "has no `executors`"),
        ("{threads: {max: 2}}", "{type: postgres, url: 'postgresql://127.0.0.1/a'}", "sized on its server"),
    ],
)
def test_bounds_that_cannot_be_followed_are_refused(project, scaling, engine, problem):
    profile(project, scaling, engine)
    project.pipeline("s: {transform: select 1 as n}")

    assert any(problem in each for each in project.problems())


def test_a_size_becomes_sparks_settings():
    sizing = providers.described("engine", "spark").sizing

    def applied(master, **size):
        options = {"master": master, "config": {"spark.executor.memory": "9g"}}
        return sizing(options).apply(options, Size(**size))

    assert applied("local[*, 3]", threads=2)["master"] == "local[2, 3]"
    assert applied("spark://127.0.0.1:1", megabytes=1074, threads=2, executors=3)["config"] == {
        "spark.executor.memory": "1024m",
        "spark.executor.cores": "2",
        "spark.cores.max": "6",
    }
    assert applied("yarn", executors=3)["config"] == {
        "spark.executor.memory": "9g",
        "spark.executor.instances": "3",
        "spark.dynamicAllocation.maxExecutors": "3",
    }
    assert sizing({"remote": "sc://127.0.0.1:1"}) is None
