"""Tells whether a pipeline is still the one that Dagster had loaded when it launched a run.

A run's processes read the files again, while the UI goes on showing what it loaded. So each op is tagged with
its pipeline's version, which Dagster stores with every run in the job's snapshot.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from patternops_core.contracts.plan import Plan
from patternops_dagster.internals import launched_op_tags
from patternops_dagster.partitions import stage_partitions

PIPELINE_TAG = "patternops/pipeline"
_FILE, _VERSION = "patternops/file", "patternops/version"
_BROKEN = "broken"
_NO_EFFECT = {"description": True, "stages": {"__all__": {"description", "tests"}}}


@dataclass(frozen=True)
class Version:
    pipeline: str
    file: Path = field(compare=False)
    structure: str = _BROKEN
    """A digest of what Dagster plans a run from: assets, checks, partitions and the config schema."""
    content: str = _BROKEN
    """A digest of the definition and its SQL, without descriptions and tests."""

    @property
    def op_tags(self) -> dict[str, str]:
        version = f"{self.structure}.{self.content}"
        return {PIPELINE_TAG: self.pipeline, _FILE: str(self.file), _VERSION: version}

    @property
    def reload_advice(self) -> str:
        return (
            f"the pipeline `{self.pipeline}` has changed since Dagster loaded it for this run; "
            "reload the code location, then re-execute the run"
        )


def version_of(plan: Plan, partitions: dg.TimeWindowPartitionsDefinition | None) -> Version:
    stages, definition = plan.stages.values(), plan.definition
    assets = [
        (each.name, [check.name for check in each.checks], stage_partitions(each, partitions) is None)
        for each in stages
    ]
    config = [(name, each.type, each.default is None) for name, each in definition.parameters.items()]
    structure = _digest(assets, config, plan.sees_window, plan.windows)
    written = definition.model_dump_json(exclude=_NO_EFFECT, exclude_unset=True)  # type: ignore[arg-type]
    return Version(plan.name, plan.file, structure, _digest(written, [each.fingerprint for each in stages]))


def launched_versions(run: dg.DagsterRun, instance: dg.DagsterInstance) -> dict[str, Version]:
    """Return the version of each pipeline in a run's job as it was at launch, by the name of each op."""
    return {
        op: Version(tags[PIPELINE_TAG], Path(tags[_FILE]), *tags[_VERSION].split("."))
        for op, tags in launched_op_tags(run, instance).items()
        if _VERSION in tags
    }


def is_stale(version: Version, context: dg.AssetExecutionContext) -> bool:
    launched = launched_versions(context.run, context.instance).values()
    return any(each.pipeline == version.pipeline and each != version for each in launched)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
