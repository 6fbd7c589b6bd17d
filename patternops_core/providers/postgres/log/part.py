"""A table's changes, and then its snapshot if there is one, as one part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import pyarrow as pa

from patternops_core.contracts.change_log import DELETION, SOURCE_TIME, Omitted
from patternops_core.contracts.relation import SOURCE
from patternops_core.providers.postgres.log.events import Event, Events
from patternops_core.providers.postgres.log.long_values import Replacements, with_long_values
from patternops_core.providers.postgres.log.pgoutput import Missing
from patternops_core.providers.postgres.log.values import as_arrow, generate, inputs_of
from patternops_core.toolkit.database.database import Fetched
from patternops_core.toolkit.database.source import TableRows


def time_at(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


@lru_cache(maxsize=16)
def _second_text(second: int) -> str:
    return time_at(second * 10**6).strftime(SOURCE_TIME)[:-6]


def _time_text(microseconds: int) -> str:
    second, fraction = divmod(microseconds, 10**6)
    return f"{_second_text(second)}{fraction:06d}"


@dataclass(frozen=True)
class ChangedRows:
    rows: TableRows
    generated: Mapping[str, str]
    events: Events | None
    replacements: Replacements | None
    """Set if every version is wanted."""
    snapshot_at: int | None
    omitted: dict[str, Omitted[int]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.rows.name

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        return self.rows.columns

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        if self.events:
            yield from self.rows.batches(self._changes(self.events, list(wanted)), wanted, warn)
        if self.snapshot_at:
            source = f"{self.name}:{_time_text(self.snapshot_at)}"
            for batch in self.rows.read(wanted, warn):
                yield batch.set_column(len(wanted), SOURCE, pa.repeat(source, len(batch)))

    def _changes(self, events: Events, wanted: list[int]) -> Iterator[tuple[Fetched, pa.Array]]:
        database, table = self.rows.database, self.rows.table
        computed = [at for at in wanted if table.columns[at].name in self.generated]
        inputs = {at: frozenset(inputs_of(table, self.generated, at)) for at in computed}
        logged = sorted(set(wanted).union(*inputs.values()).difference(computed))
        replacements = self.replacements and self.replacements.afresh()
        for batch in events.batches():
            if events.truncations:
                batch = [each for each in batch if each.number > events.truncations.get(each.microseconds, 0)]
            endings = (
                {each.number: self._resolve(each, replacements, inputs) for each in batch}
                if replacements
                else {}
            )
            for some in with_long_values(database, table, batch, events.key_at, logged):
                for at in computed:
                    generate(database, table, self.generated, [e.values for e in some if not e.deletes], at)
                sources = [
                    f"{self.name}:{_time_text(each.microseconds)}-{each.number:012d}"
                    f"{DELETION if each.deletes else endings.get(each.number, '')}"
                    for each in some
                ]
                yield as_arrow(database, table, [each.values for each in some], wanted), pa.array(sources)

    def _resolve(self, event: Event, replacements: Replacements, inputs: Mapping[int, frozenset[int]]) -> str:
        """Fill in what can be, and give the ending of `_source` that stands for the rest."""
        stored = replacements.resolve(event)
        if Missing.UNKNOWN not in event.values:
            return ""
        unknown = frozenset(at for at, each in enumerate(event.values) if each is Missing.UNKNOWN)
        # A generated column cannot be computed without its inputs, but stays as it was if they all do.
        unknown |= {at for at, own in inputs.items() if own & unknown}
        stored |= {at for at, own in inputs.items() if own and own <= stored}
        omitted = Omitted(stored, unknown - stored)
        ending = next(
            (end for end, each in self.omitted.items() if each == omitted), f"-b{len(self.omitted)}"
        )
        self.omitted[ending] = omitted
        return ending
