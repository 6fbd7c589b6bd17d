"""The gate for rows that leave the project."""

from collections.abc import Iterator

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Destination
from patternops_core.contracts.errors import GovernanceDenialError, TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import Action, Counts
from patternops_core.definition.pipeline import Publish
from patternops_core.policy.governance import decide_publication
from patternops_core.sql.build import select


def publish_dataset(attempt: Attempt, publish: Publish, destination: Destination) -> Counts:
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
    rows = attempt.backend.stream(select(types, source.relation))
    read = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal read
        read = 0
        for batch in rows.open():
            attempt.check_deadline()
            attempt.progress(read := read + len(batch))
            yield batch

    written = destination.publish(publish, Rows(rows.schema, counted), types)
    if written != read:
        raise TerminalError(
            f"the connection `{publish.to}` was given {read:,} rows, but reports {written:,} written"
        )
    return Counts(read=read, written=written)
