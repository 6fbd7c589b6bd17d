"""Starts dbt within its process, so that it writes nothing into the project and follows no stray flag."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dbt.cli.flags
import yaml
from dbt.cli.main import cli
from dbt.contracts.graph.nodes import ParsedNode

from patternops_core.contracts.results import CheckResult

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
# These are new in dbt 1.12. Its other parser is a program of its own, whose reads of vars cannot be seen.
_QUIET_IF_KNOWN = ("--no-use-v2-parser", "--no-hints-enabled", "--no-snowflake-projects-otel")


def prepare(project: Path, scratch: Path) -> list[str]:
    """Set this process up, and give the arguments that every command takes."""
    _drop_flags_from_the_environment()
    dbt.cli.flags.get_user_setting_flags = dict  # A file in the home folder could set any flag too.
    # Compiled SQL holds whatever values a macro has read, and no flag keeps it off the disk.
    ParsedNode.write_node = lambda *arguments, **keywords: None
    paths = {"project-dir": project, "target-path": scratch / "target", "log-path": scratch / "logs"}
    known = [flag for option in cli.params for flag in option.secondary_opts if flag in _QUIET_IF_KNOWN]
    return [*_QUIET, *known, *(f"--{flag}={path}" for flag, path in paths.items())]


def own_profile(scratch: Path, target: str, output: Mapping[str, Any]) -> list[str]:
    """Write a profile with one target, and give the arguments that choose it."""
    profiles = {_PROFILE: {"target": target, "outputs": {target: dict(output)}}}
    (scratch / "profiles.yml").write_text(yaml.safe_dump(profiles))
    return [f"--profiles-dir={scratch}", f"--profile={_PROFILE}"]


def with_variables(variables: Mapping[str, object]) -> str:
    return f"--vars={yaml.safe_dump(dict(variables))}"


def label(node: Any) -> str:
    """Name a node as `model.package.name` or `source.package.source.table`, and a test without its hash."""
    return str(f"test.{node.package_name}.{node.name}" if node.resource_type == "test" else node.unique_id)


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
