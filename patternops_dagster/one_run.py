"""Loads only the pipelines that a run's process needs, and refuses a run whose pipeline has changed too much.

Dagster loads the whole code location anew for each run and step. It would fail such a run itself, with an
error about a missing job, asset or config key.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.names import NameIndex
from patternops_core.compiler.project import Compiled, Projects
from patternops_core.contracts.plan import Plan
from patternops_core.definition.scalars import NAME_PATTERN
from patternops_dagster import names
from patternops_dagster.internals import RunProcess
from patternops_dagster.versions import PIPELINE_TAG, Version, launched_versions

_ANY_ASSETS_JOB = "__ASSET_JOB"


def compile_for_run(
    run: dg.DagsterRun, folder: Path, profile: str | None
) -> tuple[Compiled, set[str]] | None:
    """Compile the run's pipelines and those that they read, and name the others. None if all are needed."""
    if not folder.is_dir() or not (wanted := _pipelines_of(run)):
        return None
    cache = CacheFolder.configured()
    index, projects = NameIndex(folder, cache), Projects(profile, cache, accepted=True)
    if run.job_name == _ANY_ASSETS_JOB and not all(map(index.find, wanted)):
        return None  # A user's own asset may need any of ours.
    files = [file for name in sorted(wanted) for file in index.find(name)]
    plans = projects.compile_all(files).plans
    read = {
        each.partition(".")[0] for plan in plans for stage in plan.stages.values() for each in stage.reads
    }
    compiled = projects.compile_all([*files, *(file for name in read - wanted for file in index.find(name))])
    known = {name for name in index.last_seen or index.files if re.fullmatch(NAME_PATTERN, name)}
    return compiled, known - {plan.name for plan in compiled.plans}


def _pipelines_of(run: dg.DagsterRun) -> set[str]:
    if run.job_name != _ANY_ASSETS_JOB:
        # A tag can be copied to a run of any job.
        name = run.tags.get(PIPELINE_TAG, "")
        return {name} if run.job_name == names.definition_name(name) else set()
    keys = [*(run.asset_selection or ()), *(each.asset_key for each in run.asset_check_selection or ())]
    if not keys:
        return set()
    # Config for a resource or an op that is not loaded would be refused.
    config: Mapping[str, Any] = run.run_config
    resources, ops = (config.get(part) or () for part in ("resources", "ops"))
    return {
        *(key.path[0] for key in keys),
        *(key.removesuffix("_parameters") for key in resources if key.endswith("_parameters")),
        *(key.rpartition("__")[0] for key in ops),
    }


def refuse_unloadable_run(
    process: RunProcess, place: Path, profile: str | None, compiled: Compiled, versions: Mapping[str, Version]
) -> None:
    """Fail the process's run with the real reason. `versions` has every pipeline that has a job now."""
    plans = {plan.name: plan for plan in compiled.plans}
    by_op = launched_versions(process.run, process.instance)
    reasons = {}
    for launched in dict.fromkeys(by_op.values()):
        now = versions.get(launched.pipeline)
        if now.structure == launched.structure if now else not launched.file.is_relative_to(place):
            continue  # Its steps will find out, or it belongs to another call of `load_definitions`.
        file = now.file if now else launched.file
        errors = (
            compiled.errors if now or not file.is_file() else Projects(profile).compile_all([file]).errors
        )
        reasons[launched.pipeline] = str(errors[file]) if file in errors else launched.reload_advice
    if not reasons:
        return
    message = "\n".join(dict.fromkeys(reasons.values()))
    if not process.is_for_a_step:
        steps = process.run.step_keys_to_execute or list(by_op)
        for name in reasons.keys() & plans.keys():
            _record(process.run, plans[name], steps, reasons[name])
        # Dagster's own last event would say only that the run failed "outside the execution context".
        process.instance.report_run_failed(process.run, message)
    raise dg.DagsterInvalidDefinitionError(message)


def _record(run: dg.DagsterRun, plan: Plan, steps: Collection[str], refusal: str) -> None:
    """Let the core record the ending, as the first of the run's steps would have."""
    from patternops_core.runtime.request import RunRequest
    from patternops_core.runtime.stage import run_stage

    stages = [name for name, stage in plan.stages.items() if names.op_name(stage.dataset) in steps]
    request = RunRequest(
        run_id=run.root_run_id or run.run_id,
        orchestrator="dagster",
        stages=stages,
        refusal=refusal,
    )
    if stages:
        run_stage(plan, stages[0], request)
