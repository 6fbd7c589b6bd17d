"""The gate for rows that leave the project."""

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Destination
from patternops_core.contracts.delivery import TableDestination
from patternops_core.contracts.errors import GovernanceDenialError, TerminalError
from patternops_core.contracts.results import Action, Counts
from patternops_core.definition.pipeline import Publish
from patternops_core.gate.deliveries import TablePublisher
from patternops_core.gate.outgoing import Outgoing
from patternops_core.policy.governance import decide_publication
from patternops_core.sql.build import select


def publish_dataset(
    attempt: Attempt, publish: Publish, destination: Destination | TableDestination
) -> Counts | None:
    """None if this batch was delivered before."""
    ((dataset, source),) = attempt.inputs.items()
    assert attempt.stage.connection
    decision = decide_publication(
        {each.name: each.classes for each in source.columns}, attempt.stage.connection
    )
    attempt.record(decision)
    if decision.action is Action.DENY:
        raise GovernanceDenialError(decision.reason)
    types = {each.name: each.type for each in source.columns}
    if not types:
        raise TerminalError(f"{dataset} has no columns to publish; declare its `columns`")
    if isinstance(destination, TableDestination):
        return TablePublisher(attempt, publish, source, destination).deliver()
    outgoing = Outgoing(attempt, select(types, source.relation))
    written = destination.publish(publish, outgoing.rows, types)
    outgoing.confirm(written)
    return Counts(read=written, written=written)
