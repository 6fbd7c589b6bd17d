"""Calls dbt, set up so that it writes only into the scratch folder, and no row even there."""

import os
from typing import Any

import yaml
from dbt.cli.main import cli, dbtRunner
from dbt.contracts.graph.nodes import ParsedNode
from dbt.task.build import BuildTask

from patternops_core.providers.dbt import database
from patternops_core.providers.dbt.messages import BuildError, Job
from patternops_core.providers.dbt.selection import Selection

_OURS = "patternops_selected"
_QUIET = (
    "--no-send-anonymous-usage-stats",
    "--no-version-check",
    "--no-partial-parse",
    "--no-write-json",
    "--no-use-colors",
    "--log-level=none",
    "--log-level-file=none",
)


class Dbt:
    def __init__(self, job: Job) -> None:
        _drop_flags_from_the_environment()
        # Compiled SQL holds whatever values a macro has read, and no flag keeps it off the disk.
        ParsedNode.write_node = lambda *arguments, **keywords: None
        # The gate rejects a batch for a failed test, and then reports every other check with it.
        BuildTask.MARK_DEPENDENT_ERRORS_STATUSES = [
            status for status in BuildTask.MARK_DEPENDENT_ERRORS_STATUSES if status != "fail"
        ]
        output = {
            "type": "duckdb",
            "path": ":memory:",
            "threads": 1,  # DuckDB uses every core for each model.
            "config_options": {"autoinstall_known_extensions": False},
            "plugins": [{"module": database.__name__}],
        }
        profiles = {_OURS: {"target": job.target, "outputs": {job.target: output}}}
        (job.scratch / "profiles.yml").write_text(yaml.safe_dump(profiles))
        self._arguments = [
            *_QUIET,
            f"--project-dir={job.project}",
            f"--profiles-dir={job.scratch}",
            f"--profile={_OURS}",
            f"--target-path={job.scratch / 'target'}",
            f"--log-path={job.scratch / 'logs'}",
            f"--vars={yaml.safe_dump(job.variables)}",
        ]

    def parse(self) -> Any:
        """The project's manifest."""
        done = dbtRunner().invoke(["parse", *self._arguments])
        if not done.success:
            raise BuildError("dbt cannot read the project", str(done.exception))
        return done.result

    def build(self, manifest: Any, selection: Selection) -> list[Any]:
        """A result for each node and hook."""
        for node in selection.nodes:
            node.tags = [*node.tags, _OURS]  # No other selector matches exactly these.
        if selection.model.config.materialized in ("view", "ephemeral"):
            selection.model.config.materialized = "table"  # The rows that are tested are those that leave.
        chosen = [f"--select=tag:{_OURS}", "--indirect-selection=empty", "--no-fail-fast"]
        done = dbtRunner(manifest).invoke(["build", *chosen, *self._arguments])
        if done.exception or done.result is None:
            raise BuildError("dbt failed", str(done.exception), saw_rows=True)
        return list(done.result.results)


def _drop_flags_from_the_environment() -> None:
    """Some, such as DBT_EMPTY, change the rows. Other variables stay, for `env_var`."""
    flags: set[str] = set()
    for command in (cli, cli.commands["build"]):
        for option in command.params:
            flags.update([option.envvar] if isinstance(option.envvar, str) else option.envvar or ())
    for name in list(os.environ):
        if name in flags or name.startswith(("DBT_ENGINE_", "DBT_RECORDER_")):
            del os.environ[name]
