"""The gate for rows that leave the project."""

from contextlib import nullcontext

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Destination, Split, SplitDestination
from patternops_core.contracts.delivery import TableDestination
from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.contracts.messaging import Marks, TopicDestination
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import Counts
from patternops_core.definition.pipeline import Publish
from patternops_core.gate.governance.enforce import Proposal, govern
from patternops_core.gate.publish.late_batches import is_outdated, refuse_rewriting_the_past
from patternops_core.gate.publish.outgoing import Outgoing
from patternops_core.gate.publish.receipts import refuse_rivals
from patternops_core.gate.publish.split import refuse_unfit_columns, split_rows
from patternops_core.gate.publish.table import TablePublisher
from patternops_core.gate.publish.topic import TopicPublisher
from patternops_core.sql.build import select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import is_superseded


def publish_dataset(
    attempt: Attempt,
    publish: Publish,
    destination: Destination | TableDestination | TopicDestination,
    marks: Marks,
) -> Counts | None:
    """None if this batch, or a newer one that takes its place, was delivered before."""
    ((dataset, source),) = attempt.inputs.items()
    types = {each.name: each.type for each in source.columns}
    if not types:
        raise TerminalError(f"{dataset} has no columns to publish; declare its `columns`")
    if isinstance(destination, TopicDestination):
        return TopicPublisher(attempt, publish, source, destination, marks).deliver()
    if isinstance(destination, TableDestination):
        return TablePublisher(attempt, publish, source, destination).deliver()
    if not hasattr(destination, "publish"):
        raise TerminalError(
            f"the provider of `{publish.to}` lacks a method of `TableDestination`; upgrade it"
        )
    refuse_unfit_columns(publish, source)
    mark = f"published {publish.to}: {attempt.object_name()}"
    # Looking for a rival compiles every pipeline, so it is left until another stage has been seen to write.
    if marks.get(mark) not in (None, attempt.stage.dataset):
        refuse_rivals(attempt)
    if is_outdated(attempt, source):
        return None

    def count() -> Counts:
        rows = count_rows(attempt.backend, source.relation)
        return Counts(read=rows, written=rows)

    govern(attempt, Proposal("publish", source.columns, count))
    begun = f"{mark} version"
    refuse_rewriting_the_past(attempt, source, int(marks.get(begun) or 0) if marks.get(mark) else 0)
    if int(marks.get(begun) or 0) < source.version:
        marks.set(begun, str(source.version))
    outgoing = Outgoing(attempt, select(types, source.relation))
    written = _write(attempt, publish, destination, outgoing.rows, types)
    outgoing.confirm(written)
    marks.set(mark, attempt.stage.dataset)
    # A file cannot be fenced, so whoever may have overwritten a newer version writes again.
    if source.version < int(marks.get(begun) or 0) and is_superseded(attempt, dataset):
        raise CommitConflictError(f"another run has published a later version of {dataset} meanwhile")
    return Counts(read=written, written=written)


def _write(
    attempt: Attempt, publish: Publish, destination: Destination, rows: Rows, types: dict[str, str]
) -> int:
    named = publish.model_copy(update={"object": attempt.object_name()})
    if not isinstance(destination, SplitDestination):
        if publish.split_by:
            raise TerminalError(f"the provider of `{publish.to}` cannot split a dataset; remove `split_by`")
        return destination.publish(named, rows, types)
    stage = attempt.stage
    if not (publish.split_by or destination.has_split(named, (stage.dataset, *stage.former_names))):
        return destination.publish(named, rows, types)
    # One file that follows split ones takes their place by the same rules.
    with (
        split_rows(attempt, publish, rows) if publish.split_by else nullcontext({named.object: rows}) as files
    ):
        split = Split(
            files=files,
            stage=stage.dataset,
            former_stages=stage.former_names,
            template=publish.object,
            full_refresh=attempt.full_refresh,
        )
        return destination.publish_split(named, split, types)
