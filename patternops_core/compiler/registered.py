"""What a `use` stage takes over from the metadata of its function."""

from dataclasses import replace

from patternops_core.compiler.environment import Settings
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import StageMetadata
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.reader import Reading
from patternops_core.registry.stages import unmet_by_inputs


def metadata_of(settings: Settings, stage: Stage) -> StageMetadata | None:
    found = settings.stage_metadata.get(stage.use or "")
    return found if isinstance(found, StageMetadata) else None


def with_metadata(reading: Reading, settings: Settings) -> Reading:
    """Its tags are added, and its description and failure mode fill in for those that the file lacks."""
    pipeline, changed = reading.pipeline, {}
    for name, stage in pipeline.stages.items():
        if metadata := metadata_of(settings, stage):
            stated = stage.policy.on_failure or pipeline.policy.on_failure
            default = {} if stated or not metadata.on_failure else {"on_failure": metadata.on_failure}
            changed[name] = stage.model_copy(
                update={
                    "description": stage.description or metadata.description,
                    "tags": (*stage.tags, *(tag for tag in metadata.tags if tag not in stage.tags)),
                    "policy": stage.policy.model_copy(update=default),
                }
            )
    if not changed:
        return reading
    return replace(reading, pipeline=pipeline.model_copy(update={"stages": pipeline.stages | changed}))


def review_metadata(scope: Scope, name: str, inputs: list[str]) -> None:
    stage, place = scope.pipeline.stages[name], ("stages", name, "use")
    found = scope.settings.stage_metadata.get(stage.use or "")
    if isinstance(found, str):
        code = scope.settings.stage_code[str(stage.use)]
        scope.document.report(place, f"fix the `@stage` of `{code}`: {found}")
        return
    plans = [scope.planned.get(dataset) for dataset in inputs]
    if len(inputs) == len(set(stage.inputs)) and all(plan and plan.columns_complete for plan in plans):
        columns = [each.name for plan in plans if plan for each in plan.columns]
        for message in unmet_by_inputs(str(stage.use), found, columns):
            scope.document.report(place, message)
