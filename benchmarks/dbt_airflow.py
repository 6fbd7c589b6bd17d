"""Airflow parses a dbt project of 200 models and runs one model's task, through PatternOps and Cosmos.

Cosmos has its quickest settings: a manifest that was made before, dbt's partial parse, dbt in the task's own
process, and one task for each model with its tests. Every figure is from a new process, after Airflow's own
imports and including the contender's. A task includes the worker's parse of its DAG, and dbt's process.
"""

import resource
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from benchmarks.dbt_build import model_name, write_project
from benchmarks.harness import Bench, Cost, Ratio, agree, process
from benchmarks.many_pipelines import report, reported, timed
from benchmarks.postgres import own_server

_MODEL = model_name(1, 0)
_COSMOS = """\
# An Airflow DAG
from pathlib import Path

from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import InvocationMode, LoadMode, TestBehavior

folder = Path(__file__).parent / "dbt"
manifest = folder / "target/manifest.json"
dag = DbtDag(
    dag_id="many",
    project_config=ProjectConfig(folder, manifest_path=manifest, install_dbt_deps=False),
    profile_config=ProfileConfig("many", "only", profiles_yml_filepath=folder / "profiles.yml"),
    render_config=RenderConfig(
        load_method=LoadMode.DBT_MANIFEST, test_behavior=TestBehavior.BUILD, emit_datasets=False
    ),
    execution_config=ExecutionConfig(invocation_mode=InvocationMode.DBT_RUNNER),
    operator_args={"should_store_compiled_sql": False},
)
"""
_FILES = {"PatternOps": "many.yaml", "Cosmos": "with_cosmos.py"}


def measure(bench: Bench) -> Iterator[Ratio]:
    folder = bench.folder
    env = {
        "AIRFLOW_HOME": str(folder / "home"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
        "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
        "AIRFLOW__COSMOS__CACHE_DIR": str(folder / "cosmos_cache"),
        "OPENLINEAGE_DISABLED": "true",
        "PATTERNOPS_CACHE": str(folder / "cache"),
    }
    built: dict[str, dict[str, object]] = {"parse": {}, "task": {}}

    def run(how: str, name: str) -> Cost:
        cost = reported(process(sys.executable, "-m", __name__, how, folder / _FILES[name], env=env))
        built[how][name] = cost.output
        return cost

    with own_server() as server:
        width = write_project(folder, server, bench.sized(200))
        (folder / _FILES["Cosmos"]).write_text(_COSMOS)
        process("dbt", "run", "--quiet", "--select", f"+{_MODEL}", cwd=folder / "dbt")
        process("patternops", "run", "many.yaml", "--stage", f"+{_MODEL}", cwd=folder, env=env)
        server.execute(f"drop table ours.{_MODEL}, theirs.{_MODEL}")
        seconds = {}
        for how in built:
            contenders = {name: partial(run, how, name) for name in _FILES}
            bench.race(contenders, rounds=1)  # Each fills its own cache.
            seconds[how] = bench.race(contenders)
        digest = f"select count(*), sum(hashtextextended(t::text, 0)) from SCHEMA.{_MODEL} t"
        agree(
            "the table", {each: server.execute(digest.replace("SCHEMA", each)) for each in ("ours", "theirs")}
        )
    agree("the tasks and their edges", built["parse"])
    yield Ratio(f"Airflow parses a DAG of {width * 10} dbt models", *seconds["parse"].items(), at_most=1)
    yield Ratio("One model's task, with its test", *seconds["task"].items(), at_most=1)


def _context(dag: Any, task: Any) -> dict[str, Any]:
    """Give what the two operators read of a task's context."""
    now = datetime.now(UTC)
    dates = {"logical_date": now, "run_after": now, "data_interval_start": None, "data_interval_end": None}
    run = SimpleNamespace(dag_id=dag.dag_id, run_id=f"at_{now:%H%M%S%f}", run_type="manual", conf={}, **dates)
    instance = MagicMock(task=task, try_number=1, max_tries=task.retries)
    known = {"dag": dag, "task": task, "dag_run": run, "run_id": run.run_id, "params": {}}
    return known | {"ti": instance, "task_instance": instance, "outlet_events": MagicMock()}


def _time(how: str, file: Path) -> None:
    from airflow.dag_processing.dagbag import DagBag

    times: dict[str, float] = {}
    with timed(times):
        bag = DagBag(file, safe_mode=False)
        assert not bag.import_errors, bag.import_errors
        dag = bag.dags["many"]
        tasks = {each.task_id[: len(_MODEL)]: each for each in dag.tasks}
        if how == "task":
            tasks[_MODEL].execute(_context(dag, tasks[_MODEL]))
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    times["cpu"] += children.ru_utime + children.ru_stime
    edges = [
        [name, sorted(other[: len(name)] for other in each.upstream_task_ids)] for name, each in tasks.items()
    ]
    report(times, sorted(edges))


if __name__ == "__main__":
    _time(sys.argv[1], Path(sys.argv[2]))
