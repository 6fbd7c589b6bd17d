"""Finding, validating and loading pipelines."""

from collections.abc import Iterator
from pathlib import Path

from patternops_core.compiler.environment import load_settings
from patternops_core.compiler.project import Compiled, compile_path
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.model_project import ModelProject
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.provider import Site
from patternops_core.definition.discovery import absolute, project_root
from patternops_core.definition.document import Place
from patternops_core.definition.problems import DefinitionError, UsageError, advice, shown_path
from patternops_core.definition.profile import REFERENCE
from patternops_core.definition.reader import read_leniently
from patternops_core.registry import providers
from patternops_core.registry.stage_metadata import confirm_metadata
from patternops_core.registry.stages import load_stage, read_options, unmet_by_machine
from patternops_core.runtime.workspace import Workspace


def load(path: Path, profile: str | None) -> Compiled:
    compiled = compile_path(path, profile)
    if not compiled.plans and not compiled.errors:
        raise UsageError(
            f"no pipelines found in {shown_path(absolute(path))}; a pipeline is a .yaml, .yml or .json file "
            "with a top-level `pipeline` key, and `patternops init` writes one"
        )
    return compiled


def validate(path: Path, profile: str | None) -> Compiled:
    return reviewed(load(path, profile))


def reviewed(compiled: Compiled) -> Compiled:
    """Beyond compiling, this imports each `use` stage to check its options, and looks for each project's
    model. It touches no data.
    """
    for plan in list(compiled.plans):
        try:
            _review_user_stages(plan)
        except DefinitionError as error:
            compiled.plans.remove(plan)
            compiled.errors[plan.file] = error
    return compiled


def open_project(path: Path, profile: str | None) -> Workspace:
    """The project that a file or folder belongs to. Its pipelines need not be valid."""
    place = absolute(path)
    if not place.exists():
        raise UsageError(f"{shown_path(place)} does not exist; give a project's folder")
    return Workspace(
        load_settings(project_root(place if place.is_dir() else place.parent), profile).environment
    )


def valid_plans(path: Path, profile: str | None, stage: str | None) -> list[Plan]:
    """The plans that have this stage, provided that no file is broken."""
    compiled = load(path, profile)
    if compiled.errors:
        raise compiled.error
    return with_stage(compiled.plans, stage)


def only_plan(path: Path, profile: str | None, stage: str) -> Plan:
    plan, *others = valid_plans(path, profile, stage)
    if others:
        raise UsageError(f"both `{plan.name}` and `{others[0].name}` have a stage `{stage}`; give one's file")
    return plan


def with_stage(plans: list[Plan], stage: str | None) -> list[Plan]:
    """The plans that have this stage."""
    chosen = [plan for plan in plans if stage is None or stage in plan.stages]
    if plans and not chosen:
        for plan in plans:
            if reason := plan.left_out.get(stage or ""):
                raise UsageError(
                    f"the profile `{plan.environment.profile}` leaves out `{stage}`, since {reason}; "
                    "use another profile, or change its `leave_out`"
                )
        known = dict.fromkeys(name for plan in plans for name in plan.stages)
        raise UsageError(f"there is no stage `{stage}`; {advice(stage or '', known)}")
    return chosen


def _missing_models(plan: Plan) -> Iterator[tuple[Place, str]]:
    site = Site(plan.environment.root, plan.environment.root)
    for name, stage in plan.stages.items():
        binding, transform = stage.project, stage.definition.transform
        # Validation resolves no reference, so an option that holds one is left to the run.
        if binding and transform and transform.select:
            known = {key: each for key, each in binding.options.items() if not REFERENCE.search(str(each))}
            try:
                project: ModelProject = providers.create("project", binding.type, known, site)
            except StageError:
                continue
            for key, message in project.review(transform.select):
                yield ("stages", name, "transform", key), message


def _review_user_stages(plan: Plan) -> None:
    problems = list(_missing_models(plan))
    for name, stage in plan.stages.items():
        if stage.code is None:
            continue
        place = ("stages", name)
        if unmet := list(unmet_by_machine(stage, plan.environment.root, variables=False)):
            problems += [((*place, "use"), message) for message in unmet]
            continue
        try:
            function = load_stage(stage.code, plan.environment.root)
            confirm_metadata(function, stage.code, stage.metadata)
            _, wrong = read_options(function, stage.definition.with_ | stage.profile_options)
        except StageError as error:
            problems.append(((*place, "use"), str(error)))
            continue
        for key, message in wrong.items():
            unresolved = REFERENCE.search(str(stage.profile_options.get(key, "")))
            if not (unresolved and message.startswith("the option")):
                problems.append(((*place, "with", key), message))
    if problems:
        document = read_leniently(plan.file).document
        for at, message in problems:
            document.report(at, message)
        document.raise_problems()
