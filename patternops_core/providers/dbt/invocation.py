"""Starts dbt within its process, so that it writes nothing into the project and follows no stray flag."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import dbt.task.build
import yaml
from dbt.cli.main import cli, dbtRunner
from dbt.contracts.graph.manifest import Manifest
from dbt.contracts.graph.nodes import ParsedNode
from dbt.parser.manifest import extended_mashumuro_decoder
from dbt_common.events.contextvars import task_contextvars

from patternops_core.contracts.results import CheckResult
from patternops_core.providers.dbt.messages import BuildError, Setup

Outcome = TypeVar("Outcome")

TOOL = f"dbt {version('dbt-core')}"

_PROFILE = "patternops"
_QUIET = (
    "--no-send-anonymous-usage-stats",
    "--no-version-check",
    "--no-partial-parse",
    "--no-write-json",
    "--no-use-colors",
    "--log-level=none",
    "--log-level-file=none",
)
_BuildTask = dbt.task.build.BuildTask


def prepare(project: Path, scratch: Path) -> list[str]:
    """Set this process up, and give the arguments that every command takes."""
    _drop_flags_from_the_environment()
    # Compiled SQL holds whatever values a macro has read, and no flag keeps it off the disk.
    ParsedNode.write_node = lambda *arguments, **keywords: None
    paths = {"project-dir": project, "target-path": scratch / "target", "log-path": scratch / "logs"}
    return [*_QUIET, *(f"--{flag}={path}" for flag, path in paths.items())]


def own_profile(scratch: Path, target: str, output: Mapping[str, Any]) -> list[str]:
    """Write a profile with one target, and give the arguments that choose it."""
    profiles = {_PROFILE: {"target": target, "outputs": {target: dict(output)}}}
    (scratch / "profiles.yml").write_text(yaml.safe_dump(profiles))
    return [f"--profiles-dir={scratch}", f"--profile={_PROFILE}"]


def with_variables(variables: Mapping[str, object]) -> str:
    return f"--vars={yaml.safe_dump(dict(variables))}"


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


def test_verdict(name: str, result: Any, *, protected: bool) -> CheckResult:
    config, passed = result.node.config, result.status == "pass"
    if result.node.resource_type == "unit_test":  # Its rows are part of the project's code.
        detail = "the unit test passes" if passed else " ".join((result.message or "").split())[:500]
        return CheckResult(name=name, passed=passed, on_fail="halt", detail=detail)
    # With `error_if`, a test of the severity `error` may only warn.
    halts = config.severity.lower() == "error" if passed else result.status == "fail"
    # Any other `fail_calc` gives a figure that is made of values.
    shown = config.fail_calc == "count(*)" or not protected
    detail = f"the dbt test counts {result.failures or 0:,}" if shown else "the dbt test's figure is withheld"
    return CheckResult(
        name=name,
        passed=passed,
        on_fail="halt" if halts else "warn",
        detail="the dbt test passes" if passed else detail,
    )


def _drop_flags_from_the_environment() -> None:
    """Unset dbt's flags, since some, like DBT_EMPTY, change rows. Other variables stay for `env_var`."""
    flags: set[str] = set()
    for command in (cli, cli.commands["build"]):
        for option in command.params:
            flags.update([option.envvar] if isinstance(option.envvar, str) else option.envvar or ())
    for name in list(os.environ):
        if name in flags or name.startswith(("DBT_ENGINE_", "DBT_RECORDER_")):
            del os.environ[name]
