"""What Dagster shows in place of a broken pipeline, since raising would take the whole code location down.

The job, schedule and sensors keep their names, and with them their history, cursors and running state.
"""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from pydantic import ValidationError

from patternops_core.definition.discovery import pipeline_name
from patternops_core.definition.document import read_source
from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.problems import DefinitionError
from patternops_core.definition.reader import read_leniently
from patternops_core.definition.scalars import NAME_PATTERN
from patternops_core.policy.ticks import Ticks
from patternops_dagster import names
from patternops_dagster.metadata import code_block
from patternops_dagster.versions import Version

log = logging.getLogger("patternops")

BROKEN = "broken_pipelines"
_MISSED_TICK_TAG = "patternops/missed_tick"
_HOURLY = "0 * * * *"
_VALUE = r"""["']?[ \t]*:[ \t]*["']?"""


@dataclass(frozen=True)
class BrokenPipeline:
    name: str
    file: Path
    error: str

    @property
    def version(self) -> Version:
        return Version(self.name, self.file)


def broken_pipelines(errors: Mapping[Path, DefinitionError], taken: Collection[str]) -> list[BrokenPipeline]:
    """Name each broken pipeline as it names itself or, failing that, after its file."""
    by_name: dict[str, list[Path]] = {}
    for file in errors:
        name = pipeline_name(file) or ""
        if not re.fullmatch(NAME_PATTERN, name):
            name = file.stem if re.fullmatch(NAME_PATTERN, file.stem) else f"broken_{_plain(file.stem)}"
        while name in taken:
            name += "_broken"
        by_name.setdefault(name, []).append(file)
    return [
        BrokenPipeline(name, files[0], "\n".join(str(errors[file]) for file in files))
        for name, files in by_name.items()
    ]


def broken_assets(errors: Mapping[Path, DefinitionError], folder: Path) -> list[dg.AssetSpec]:
    specs: dict[str, dg.AssetSpec] = {}
    for file, error in errors.items():
        log.error("PatternOps cannot load %s:\n%s", file, error)
        name = _plain(str(file.relative_to(folder)))
        while name in specs:
            name += "_"
        specs[name] = dg.AssetSpec(
            [BROKEN, name],
            group_name=BROKEN,
            description=_description(str(error)),
            metadata={"file": dg.MetadataValue.path(file), "problems": len(error.problems)},
            kinds={"yaml"},
        )
    return list(specs.values())


def broken_jobs(pipeline: BrokenPipeline) -> Iterator[dg.JobDefinition]:
    """Make a job that fails with the error, and a copy whose name stands out in the list of jobs."""

    @dg.op(name=f"{pipeline.name}__definition", tags=pipeline.version.op_tags)
    def report() -> None:
        raise dg.Failure(pipeline.error, allow_retries=False)

    # Without the pipeline's tag a run loads every file, as it must to find a clash between two of them.
    for name in (names.definition_name(pipeline.name), f"{pipeline.name}_IS_BROKEN"):
        yield dg.GraphDefinition(name, node_defs=[report]).to_job(
            description=_description(pipeline.error),
            executor_def=dg.in_process_executor,
            # A re-execution, or a user's own schedule, brings the config that the pipeline used to take.
            config=dg.ConfigMapping(lambda config: {}, dg.Permissive()),  # type: ignore[no-untyped-call]
        )


def broken_schedules(
    pipeline: BrokenPipeline, schedule: Schedule, running: bool
) -> list[dg.ScheduleDefinition]:
    """Start a failing run at each tick. It covers no window, so `catch_up` still finds that window missed."""
    if not schedule.cron:
        return []
    return [
        dg.ScheduleDefinition(
            name=f"{pipeline.name}_schedule",
            job_name=names.definition_name(pipeline.name),
            cron_schedule=Ticks(schedule.cron, schedule.timezone).plain_cron,
            execution_timezone=schedule.timezone,
            tags={_MISSED_TICK_TAG: "true"},
            description=_description(pipeline.error),
            default_status=dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED,
        )
    ]


def missed_tick_refusal(run: dg.DagsterRun) -> str | None:
    """Refuse to re-execute such a run after the fix, since it would load the latest window instead."""
    if not (run.parent_run_id and _MISSED_TICK_TAG in run.tags):
        return None
    return (
        "this re-executes a run that was scheduled while the pipeline was broken, and has no window; "
        "launch a new run, or a backfill of the windows that were missed"
    )


def broken_sensors(
    pipeline: BrokenPipeline, schedule: Schedule, running: bool
) -> Iterator[dg.SensorDefinition]:
    """Fail each tick. That leaves the cursor alone, so what happens meanwhile starts a run after the fix."""

    def fail(context: dg.SensorEvaluationContext) -> None:
        raise dg.Failure(pipeline.error)

    for kind in ("after", "on_arrival"):
        if getattr(schedule, kind):
            yield dg.SensorDefinition(
                name=f"{pipeline.name}_{kind}",
                job_name=names.definition_name(pipeline.name),
                evaluation_fn=fail,
                description=_description(pipeline.error),
                default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
            )


def intended_schedule(file: Path) -> Schedule:
    """Read as much of a broken file's `schedule` as tells what used to start the pipeline."""
    damaged: Collection[str] = ()
    with suppress(DefinitionError):
        reading = read_leniently(file)
        if not (damaged := reading.damaged_keys):
            return reading.pipeline.schedule
    try:
        text = re.sub(r"(?m)(^|\s)#.*", "", read_source(file).text)
    except DefinitionError:
        return Schedule()
    # A stage's `after` names stages, which have no dot.
    after = re.findall(rf"""\bafter{_VALUE}[\s\["'-]*({NAME_PATTERN}\.{NAME_PATTERN})""", text)
    on_arrival = re.search(rf"\bon_arrival{_VALUE}(?i:true)", text) is not None
    cron = re.search(rf"""\bcron{_VALUE}((?:[^\s"'}}]+[ \t]*){{0,5}})""", text)
    zone = re.search(rf"\btimezone{_VALUE}([\w/+-]+)", text)
    # Where the times cannot be read, a failure every hour is better than none.
    timed = cron is not None or ("schedule" in damaged and not (after or on_arrival))
    return Schedule.model_construct(
        cron=_valid("cron", cron and cron[1].strip(" \t,")) or (_HOURLY if timed else None),
        timezone=_valid("timezone", zone and zone[1]) or "UTC",
        after=tuple(after),
        on_arrival=on_arrival,
    )


def _valid(key: str, value: str | None) -> str | None:
    try:
        return value and str(getattr(Schedule.model_validate({key: value}), key))
    except ValidationError:
        return None


def _description(error: str) -> str:
    return f"This pipeline file is broken. Fix it, then reload.\n\n{code_block(error)}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text)
