"""Chooses the handler for a stage. A task's process imports only the code for its own kind of stage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Destination
from patternops_core.contracts.delivery import TableDestination
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.messaging import Marks, MessageSource, TopicDestination
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import Counts
from patternops_core.definition.pipeline import Publish
from patternops_core.echo.journal import Journal
from patternops_core.echo.marks import EchoMarks
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.registry import providers
from patternops_core.registry.stage_metadata import confirm_metadata
from patternops_core.registry.stages import load_stage, read_options, unmet_by_machine
from patternops_core.runtime.handlers.derive import BuildModel, CallFunction, Transform
from patternops_core.runtime.log_slots import LogSlots
from patternops_core.runtime.workspace import Workspace


class Producer(Protocol):
    """Handles a stage that yields a dataset."""

    def produce(self, attempt: Attempt) -> Candidate:
        """Take the stage's rows through `gate.stage`. The lifecycle commits them."""


@dataclass(frozen=True)
class Publisher:
    publish: Publish
    destination: Destination | TableDestination | TopicDestination
    marks: Marks

    def deliver(self, attempt: Attempt) -> Counts | None:
        """None if the rows had been delivered before."""
        from patternops_core.gate.publish.dataset import publish_dataset

        return publish_dataset(attempt, self.publish, self.destination, self.marks)


def handler_for(plan: Plan, stage: StagePlan, workspace: Workspace, journal: Journal) -> Producer | Publisher:
    """Open the connection or load the code, so that a fault in either shows before an engine starts."""
    definition = stage.definition
    if stage.connection and not stage.code:
        connect, marks = partial(workspace.create, "connection", stage.connection), EchoMarks(workspace.state)
        if definition.publish:
            return Publisher(definition.publish, connect(), marks)
        assert definition.acquire
        from patternops_core.runtime.handlers.acquire import AcquireMessages, AcquireRows
        from patternops_core.runtime.handlers.change_log import AcquireChanges

        if definition.reads_log:
            return AcquireChanges(definition.acquire, connect(), LogSlots(workspace, plan))
        if isinstance(source := connect(), MessageSource):
            can_rewind = "rewind" in providers.described("connection", stage.connection.type).can
            return AcquireMessages(definition.acquire, source, marks, can_rewind)
        return AcquireRows(definition.acquire, source, connect, workspace.whereabouts(stage.connection))
    if stage.project:
        return BuildModel(workspace.create("project", stage.project))
    if stage.sql:
        as_frames = stage.strategy and stage.strategy.kind == "dataframe"
        return Transform(
            stage.sql, load_stage(str(definition.dataframe), plan.environment.root) if as_frames else None
        )

    def upstream_notes() -> dict[str, dict[str, Any]]:
        noted = journal.notes()
        return {name: noted.get(name, {}) for name in plan.ancestors(stage.name)}

    connection = workspace.create("connection", stage.connection) if stage.connection else None
    is_read = any(stage.dataset in each.reads for each in plan.stages.values())
    return CallFunction(_function(plan, stage, workspace), upstream_notes, workspace, connection, is_read)


def _function(plan: Plan, stage: StagePlan, workspace: Workspace) -> Callable[..., Any]:
    assert stage.code
    if unmet := list(unmet_by_machine(stage, plan.environment.root)):
        raise TerminalError(". ".join(unmet))
    function = load_stage(stage.code, plan.environment.root)
    confirm_metadata(function, stage.code, stage.metadata)
    given = stage.definition.with_ | workspace.secrets.resolve(stage.profile_options)
    options, wrong = read_options(function, given)
    if wrong:
        raise TerminalError(f"`{stage.definition.use}` cannot start: {'; '.join(wrong.values())}")
    return partial(function, **options)
