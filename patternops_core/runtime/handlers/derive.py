"""Handles the stages that make rows from datasets: by SQL, a Python function or a model project."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import ModelProject
from patternops_core.gate.stage import candidate_of, stage
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.pathway.model_project import project_batch
from patternops_core.pathway.transform import pass_through_batch, transform_batch
from patternops_core.pathway.user_code import stage_context, user_batch
from patternops_core.registry.stages import unmet_by_inputs
from patternops_core.runtime.reuse import SourceState
from patternops_core.runtime.secrets import Secrets


@dataclass(frozen=True)
class Transform:
    sql: str
    dataframe: Callable[..., Any] | None
    """The function that stands in for the SQL, on an engine that runs DataFrames."""

    def source_state(self, attempt: Attempt) -> SourceState | None:
        return None if self.dataframe else SourceState()

    def produce(self, attempt: Attempt) -> Candidate:
        batch, increment = transform_batch(attempt, self.sql, self.dataframe)
        return candidate_of(attempt, stage(attempt, batch), increment)


class PassThrough:
    """Commits the input of a stage that has failed, in place of its output."""

    def produce(self, attempt: Attempt) -> Candidate:
        return replace(
            candidate_of(attempt, stage(attempt, pass_through_batch(attempt))), passed_through=True
        )


@dataclass(frozen=True)
class CallFunction:
    """Runs a `use` stage."""

    function: Callable[..., Any]
    """With its options bound."""
    upstream_notes: Callable[[], Mapping[str, dict[str, Any]]]
    secrets: Secrets

    def produce(self, attempt: Attempt) -> Candidate:
        plan = attempt.stage
        columns = [each.name for dataset in plan.inputs for each in attempt.inputs[dataset].columns]
        if unmet := list(unmet_by_inputs(str(plan.definition.use), plan.metadata, columns)):
            raise TerminalError(". ".join(unmet))
        context = stage_context(attempt, self.upstream_notes())
        with (
            self.secrets.kept_out_of(context.log),
            user_batch(attempt, partial(self.function, context)) as batch,
        ):
            staged = stage(attempt, batch)
        if self.secrets.redact(text := json.dumps(context.noted, ensure_ascii=False)) != text:
            raise TerminalError("a note holds a secret from the profile, and notes are stored; leave it out")
        undeclared = not plan.per_window and plan.definition.per_window is None
        increment = Increment(used_window=undeclared and context.used_window)
        return replace(candidate_of(attempt, staged, increment), notes=context.noted)


@dataclass(frozen=True)
class BuildModel:
    """Builds one model of an outside project, such as dbt's. The project's tests become checks."""

    project: ModelProject

    def produce(self, attempt: Attempt) -> Candidate:
        with project_batch(attempt, self.project) as (batch, built):
            staged = stage(attempt, batch)
        candidate = candidate_of(attempt, staged)
        measured = replace(candidate.measured, checks=candidate.measured.checks + built.checks)
        return replace(candidate, measured=measured, build=built.build)
