"""Handles the stages that make rows from datasets: by SQL, a Python function or a model project."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.audit import Act
from patternops_core.contracts.clients import Client, ClientSource, Opening
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import ModelProject
from patternops_core.definition.problems import printable, shortened
from patternops_core.gate.governance.enforce import govern_sending
from patternops_core.gate.stage import candidate_of, stage
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.pathway.model_project import project_batch
from patternops_core.pathway.transform import pass_through_batch, transform_batch
from patternops_core.pathway.user_code import stage_context, user_batch
from patternops_core.registry.stages import unmet_by_inputs
from patternops_core.runtime.outcomes import stage_event
from patternops_core.runtime.reuse import SourceState
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_LONGEST_QUOTE = 500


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
    workspace: Workspace
    connection: ClientSource | None
    is_read: bool
    """Whether another stage of the pipeline reads its dataset."""

    def produce(self, attempt: Attempt) -> Candidate:
        plan = attempt.stage
        columns = [each.name for dataset in plan.inputs for each in attempt.inputs[dataset].columns]
        if unmet := list(unmet_by_inputs(str(plan.definition.use), plan.metadata, columns)):
            raise TerminalError(". ".join(unmet))
        secrets = self.workspace.secrets
        with self._client(attempt) as client:
            context = stage_context(attempt, self.upstream_notes(), client)
            with (
                secrets.kept_out_of(context.log),
                user_batch(attempt, partial(self.function, context), is_read=self.is_read) as batch,
            ):
                staged = stage(attempt, batch)
        if secrets.redact(text := json.dumps(context.noted, ensure_ascii=False)) != text:
            raise TerminalError("a note holds a secret from the profile, and notes are stored; leave it out")
        undeclared = not plan.per_window and plan.definition.per_window is None
        increment = Increment(used_window=undeclared and context.used_window)
        return replace(candidate_of(attempt, staged, increment), notes=context.noted)

    @contextmanager
    def _client(self, attempt: Attempt) -> Iterator[Client | None]:
        """Open the connection if governance allows it. A function that outlives the block cannot use it."""
        if not (self.connection and (binding := attempt.stage.connection)):
            yield None
            return
        govern_sending(attempt)
        self._audit(attempt, "publishing")  # First, so that no kill lets rows leave unrecorded.
        ended = threading.Event()

        def check_deadline() -> None:
            attempt.check_deadline()
            if ended.is_set():
                raise TerminalError(f"the attempt has ended, so `{binding.name}` is closed")

        def quote(said: str) -> None:
            if attempt.may_quote_values:
                text = shortened(printable(self.workspace.secrets.redact(said)), _LONGEST_QUOTE)
                log.warning("%s: `%s` said: %s", attempt.stage.dataset, binding.name, text)

        client = self.connection.client(
            Opening(name=binding.name, check_deadline=check_deadline, quote=quote)
        )
        try:
            yield client
        finally:
            ended.set()
            client.close()
        self._audit(attempt, "published")

    def _audit(self, attempt: Attempt, action: Act) -> None:
        """Record each input as published, so that an erasure lists the connection."""
        plan, versions = attempt.stage, {name: each.version for name, each in attempt.inputs.items()}
        event = stage_event(action, plan, attempt.run, attempt.identity, versions)
        place = f"{plan.definition.connection}: whatever `{plan.definition.use}` sent"
        for name in plan.inputs:
            own = {"dataset": name, "version": versions[name], "place": place}
            self.workspace.audit.append([event.model_copy(update=own)])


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
