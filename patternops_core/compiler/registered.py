"""What a `use` stage takes over from the metadata of its function, and the connection that it is given."""

from dataclasses import replace

from patternops_core.compiler.environment import Settings, local_connection
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.plan import StageMetadata
from patternops_core.contracts.results import Action
from patternops_core.definition.pipeline import LOCAL_CONNECTION, Stage
from patternops_core.definition.problems import advice
from patternops_core.definition.reader import Reading
from patternops_core.policy.governance import decide_publication
from patternops_core.registry import providers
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


def bound_connection(scope: Scope, name: str, inputs: list[str]) -> Binding | None:
    """Find the stage's `connection`. Nothing tells what its function sends, so all its inputs count."""
    stage, place = scope.pipeline.stages[name], ("stages", name, "connection")
    if not (stage.use and stage.connection):
        return None
    local = local_connection(scope.document.source.path)
    known = {LOCAL_CONNECTION: local, **scope.settings.environment.connections}
    if not (binding := known.get(stage.connection)):
        fix = advice(stage.connection, known, "add it under `connections` in the profile (patternops.yaml)")
        scope.document.report(place, f"unknown connection `{stage.connection}`; {fix}")
        return None
    if "client" not in providers.resolve("connection", binding.type).can:
        message = f"a `{binding.type}` connection has no client for a function; use `acquire` or `publish`"
        scope.document.report(place, message)
    for source in filter(None, map(scope.planned.get, inputs)):
        decision = decide_publication({each.name: each.classes for each in source.columns}, binding)
        if decision.action is Action.DENY:
            scope.document.report(
                place, f"the function could send all of {source.dataset}, and {decision.reason}"
            )
    if stage.tests:
        message = (
            f"a test would act on the real `{binding.name}`; remove `tests`, and give the function a "
            "stand-in with `try_stage`"
        )
        scope.document.report(("stages", name, "tests"), message, at_key=True)
    return binding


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
