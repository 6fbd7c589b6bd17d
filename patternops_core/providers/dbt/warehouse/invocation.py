"""Within the dbt process: has `dbt build` set itself up for a project's warehouse."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import dbt.task.build
from dbt.cli.main import dbtRunner
from dbt.contracts.graph.manifest import Manifest
from dbt.parser.manifest import extended_mashumuro_decoder
from dbt_common.events.contextvars import task_contextvars

from patternops_core.providers.dbt.invocation import own_profile, prepare
from patternops_core.providers.dbt.messages import BuildError
from patternops_core.providers.dbt.warehouse.messages import Setup

Outcome = TypeVar("Outcome")

_BuildTask = dbt.task.build.BuildTask


def warehouse_arguments(setup: Setup, scratch: Path) -> list[str]:
    arguments = prepare(setup.project, scratch)
    os.environ.update(setup.environment)
    if setup.output:
        arguments += own_profile(scratch, str(setup.target), setup.output)
    else:
        arguments.append(f"--profiles-dir={setup.profiles_dir}")
    chosen = {"target": setup.target, "threads": setup.threads}
    return [*arguments, *(f"--{flag}={value}" for flag, value in chosen.items() if value)]


def read_manifest(file: Path) -> Any:
    return Manifest.from_msgpack(file.read_bytes(), decoder=extended_mashumuro_decoder)


def within_build(
    work: Callable[[Any], Outcome],
    arguments: Sequence[str],
    manifest: Any = None,
    callbacks: Sequence[Callable[[Any], None]] = (),
) -> Outcome:
    """Have `dbt build` set everything up, and give its task to `work` in place of running it.

    dbt parses the project unless it is given a manifest. Its own interface runs one command at a time, and
    each command links the whole graph, lists the warehouse's tables and runs the project's hooks.
    """
    outcomes = []

    class Task(_BuildTask):  # type: ignore[misc, valid-type]
        def run(self) -> None:
            with task_contextvars(project_root=self.config.project_root):
                outcomes.append(work(self))

    dbt.task.build.BuildTask = Task
    done = dbtRunner(manifest, list(callbacks)).invoke(["build", *arguments])
    if isinstance(done.exception, BuildError):
        raise done.exception
    if not outcomes:
        raise BuildError("dbt cannot read the project", str(done.exception))
    return outcomes[0]
