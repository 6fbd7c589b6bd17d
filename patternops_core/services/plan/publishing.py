"""Takes a `publish` stage through a run's own steps, against a destination that is only looked at."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.audit import AuditEvent
from patternops_core.contracts.delivery import (
    Alterations,
    Delivery,
    PreviewsDeliveries,
    Receipt,
    TableDestination,
    TableState,
)
from patternops_core.contracts.errors import GovernanceDenialError, StageError, TerminalError, TransientError
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import Counts, StoredColumn
from patternops_core.definition.problems import listed
from patternops_core.definition.types import widens
from patternops_core.echo.audit import AuditFilter
from patternops_core.echo.marks import EchoMarks
from patternops_core.gate.governance.enforce import Proposal, as_governed, govern
from patternops_core.gate.publish.outgoing import renamed_columns
from patternops_core.gate.publish.receipts import refuse_rivals
from patternops_core.gate.publish.table import TablePublisher
from patternops_core.gate.validate.rules import require_columns
from patternops_core.policy.governance import DETECTED_CLASS
from patternops_core.registry import providers
from patternops_core.services.plan.dry_run import DryWorkspace
from patternops_core.services.plan.report import Findings, Publication
from patternops_core.sql.analysis import columns_in
from patternops_core.versions.commits import commits


def publications(workspace: DryWorkspace, stage: StagePlan | None = None) -> Iterator[AuditEvent]:
    """Give a stage's deliveries, or all, from the audit log, newest first."""
    with suppress(StageError):
        for entry in workspace.audit.entries(AuditFilter(actions=["published"])):
            if stage is None or entry.event.stage in (stage.dataset, *stage.former_names):
                yield entry.event


def published_columns(attempt: Attempt, last: AuditEvent | None) -> list[StoredColumn] | None:
    """Give the columns that the place was last sent, under today's names."""
    if last is None or last.dataset is None:
        return None
    ((_, source),) = attempt.inputs.items()
    ledger, names = attempt.backend.ledger, renamed_columns(attempt, source)
    new_names = {old: new for new, earlier in names.items() for old in earlier}
    for manifest in commits(ledger, ledger.head(last.dataset).manifest):
        if manifest.version == last.version:
            return [
                each.model_copy(update={"name": new_names.get(each.name, each.name), "source": each.name})
                for each in manifest.state.columns
            ]
    return None


class _DryTable:
    """A table that answers as the real one does, if that can be asked, and takes no delivery."""

    def __init__(self, real: PreviewsDeliveries | None, state: TableState) -> None:
        self._real, self._state, self._was_asked = real, state, False
        self.alterations: Alterations | None = None

    def state(
        self, table: str, check_deadline: Callable[[], None] = lambda: None, *, count: bool = False
    ) -> TableState:
        # The first count only chooses the rows to send. A later one goes into a refusal.
        counts, self._was_asked = count and self._was_asked, True
        return self._real.peek(table, count=True) if self._real and counts else self._state

    def receipt(
        self,
        table: str,
        publisher: str,
        key: str | None = None,
        check_deadline: Callable[[], None] = lambda: None,
    ) -> Receipt | None:
        return None if key else self._state.receipts.get(publisher)

    @contextmanager
    def keys(
        self, table: str, columns: Sequence[str], check_deadline: Callable[[], None] = lambda: None
    ) -> Iterator[Rows]:
        yield Rows(pa.schema(dict.fromkeys(columns, pa.string())), list)

    def deliver(self, delivery: Delivery) -> int:
        self.alterations = self._real.preview(delivery) if self._real else None
        return 0


@dataclass(frozen=True)
class PublishRun:
    workspace: DryWorkspace
    attempt: Attempt
    findings: Findings
    sent: Sequence[StoredColumn] | None
    """The columns that this place was last sent. None if it has been sent nothing."""
    is_complete: bool
    """Whether all of the dataset's columns are known."""

    def carry_out(self) -> None:
        stage, findings = self.attempt.stage, self.findings
        alterations = None
        try:
            if table := self._table():
                alterations = self._to_table(table)
            else:
                self._to_file_or_topic()
        except TransientError as error:
            findings.unknown.append(f"what the destination would say: {error}")
        except (TerminalError, GovernanceDenialError) as error:
            findings.refuse(error)
        findings.publication = Publication(
            place=stage.place or "", alterations=alterations, new_classes=self._new_classes()
        )

    def _table(self) -> _DryTable | None:
        stage, unknown = self.attempt.stage, self.findings.unknown
        assert stage.connection
        assert stage.definition.publish
        if stage.to_topic or "files" in providers.described("connection", stage.connection.type).can:
            return None
        try:
            real = self.workspace.create("connection", stage.connection)
            if not isinstance(real, TableDestination):
                return None
            if isinstance(real, PreviewsDeliveries):
                return _DryTable(real, real.peek(stage.definition.publish.object))
            why = f"a connection of the type `{stage.connection.type}` cannot be looked at without writing"
        except StageError as error:
            why = str(error)
        unknown.append(f"what the table's columns and receipts allow: {why}")
        return _DryTable(None, TableState())

    def _to_table(self, table: _DryTable) -> Alterations:
        attempt, publish = self.attempt, self.attempt.stage.definition.publish
        assert publish
        (source,) = attempt.inputs.values()
        TablePublisher(attempt, publish, self._with_named_columns(source), table).deliver()
        if publish.write.mode == "merge" and self.sent is not None:
            if table.alterations and table.alterations.dropped_indexes:
                self.findings.unknown.append("whether the table's rows fit the new key, or it is refused")
            masks = {each.name: each.mask for each in self.sent}
            if masked := [
                each.name for each in source.columns if masks.get(each.name, each.mask) != each.mask
            ]:
                self.findings.unknown.append(
                    f"whether the table has keys that the dataset lacks; {listed(masked)} would stay "
                    "unmasked in those rows, which is refused"
                )
            is_open = source.snapshot.state.batch and not (
                publish.write.missing or attempt.stage.window_batches
            )
            if is_open and self.findings.effect.rows:
                self.findings.unknown.append(
                    "whether a published key has gone, which is refused until `write.missing` is stated"
                )
        return table.alterations or self._by_the_dataset(source.columns)

    def _with_named_columns(self, source: Input) -> Input:
        """Take it that a dataset whose columns are not all known has those that the stage names."""
        publish, manifest = self.attempt.stage.definition.publish, source.snapshot.manifest
        assert publish
        assert manifest
        write, known = publish.write, {each.name for each in source.columns}
        named = {
            *publish.key,
            *write.key,
            *filter(None, (write.order_by, write.column)),
            *columns_in(write.delete_when),
        }
        lacking = sorted(named - known) if not self.is_complete else []
        if lacking:
            self.findings.unknown.append(f"whether {manifest.dataset} will have {listed(lacking)}")
        elif known:
            return source
        more = [StoredColumn(name=name, type="timestamp", settled=False) for name in lacking or ["any"]]
        state = manifest.state.model_copy(update={"columns": (*source.columns, *more)})
        snapshot = replace(source.snapshot, manifest=manifest.model_copy(update={"state": state}))
        untyped = frozenset(each.name for each in state.columns if not each.settled)
        return replace(
            source, snapshot=snapshot, relation=replace(self.attempt.backend.read(snapshot), untyped=untyped)
        )

    def _by_the_dataset(self, columns: Sequence[StoredColumn]) -> Alterations:
        """Tell what a table that cannot be asked would need, if it is as it was last published."""
        if self.sent is None:
            return Alterations()
        sent = {each.name: each for each in self.sent if each.settled}
        typed = [each for each in columns if each.settled]
        return Alterations(
            added={each.name: each.type for each in typed if each.name not in sent},
            renamed={each.source: name for name, each in sent.items() if each.source and each.source != name},
            widened={
                each.name: each.type
                for each in typed
                if each.name in sent and widens(sent[each.name].type, each.type)
            },
        )

    def _to_file_or_topic(self) -> None:
        attempt, stage = self.attempt, self.attempt.stage
        assert stage.definition.publish
        (source,) = attempt.inputs.values()
        require_columns(stage.definition.publish.key, list(self._with_named_columns(source).relation.columns))
        last_writer = None
        if stage.to_topic:
            self.findings.unknown.append("what the topic's receipts allow, since no broker is asked")
        else:
            with suppress(StageError):
                last_writer = EchoMarks(self.workspace.state).get(f"published {stage.place}")
        if last_writer not in (None, stage.dataset):
            refuse_rivals(attempt)
        govern(attempt, Proposal("publish", source.columns, Counts))

    def _new_classes(self) -> dict[str, tuple[str, ...]]:
        def classes(column: StoredColumn) -> set[str]:
            return {*column.classes, *([DETECTED_CLASS] if column.detected else [])}

        before = {each.name: classes(each) for each in self.sent or ()}
        (source,) = self.attempt.inputs.values()
        found = {
            each.name: classes(each) - before.get(each.name, set())
            for each in as_governed(self.attempt, source)
        }
        return {name: tuple(sorted(each)) for name, each in found.items() if each}
