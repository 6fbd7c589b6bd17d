"""Remembers the classes in a warehouse's tables, so that they follow a column out of the store and back.

A `publish` records what it sends to a table, and a model what each of its columns is made from. The readers
of a table may be in any pipeline.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from patternops_core.contracts.data import Data
from patternops_core.contracts.plan import Table
from patternops_core.echo.database import Database
from patternops_core.echo.marks import EchoMarks, LockedMarks

ANY = "*"


@dataclass(frozen=True)
class Protection:
    classes: frozenset[str] = frozenset()
    detected: frozenset[str] = frozenset()
    """The undeclared columns whose personal data it may hold."""

    def __or__(self, other: "Protection") -> "Protection":
        return Protection(self.classes | other.classes, self.detected | other.detected)

    def __bool__(self) -> bool:
        return bool(self.classes or self.detected)


class ColumnRecord(Data):
    classes: tuple[str, ...] = ()
    detected: tuple[str, ...] = ()
    origins: tuple[tuple[Table, str], ...] = ()

    @classmethod
    def of(cls, protection: Protection, origins: Iterable[tuple[Table, str]] = ()) -> "ColumnRecord":
        classes, detected = (tuple(sorted(each)) for each in (protection.classes, protection.detected))
        ordered = sorted(set(origins), key=lambda each: (each[0].key, each[1]))
        return cls(classes=classes, detected=detected, origins=tuple(ordered))

    @property
    def protection(self) -> Protection:
        return Protection(frozenset(self.classes), frozenset(self.detected))


class TableRecord(Data):
    """What one stage has put into a table."""

    writer: str
    """As `pipeline.stage`."""
    table: Table
    server: str | None = None
    """None if no connection tells."""
    is_model: bool = False
    is_view: bool = False
    is_never_refreshed: bool = False
    """A full refresh keeps its rows, as it does a snapshot's."""
    is_dropped: bool = False
    """Its model has gone, and `drop` has left the table to others. Its classes stay."""
    is_pending: bool = False
    """It stands beside the others while a write is under way, whose columns are not traced yet."""
    columns: dict[str, ColumnRecord]
    """By name in lower case. `*` stands for all that are not listed."""

    @cached_property
    def reads(self) -> set[str]:
        return {table.key for each in self.columns.values() for table, _ in each.origins}

    def matching(self, column: str) -> list[ColumnRecord]:
        if column == ANY:
            return list(self.columns.values())
        found = self.columns.get(column.lower()) or self.columns.get(ANY)
        return [found] if found else []


class _Stored(Data):
    format: int = 1
    records: tuple[TableRecord, ...] = ()


class TableColumns:
    """The records, within one transaction."""

    def __init__(self, marks: LockedMarks) -> None:
        self._marks = marks
        self._read: dict[str, tuple[TableRecord, ...]] = {}

    def of(self, table: Table) -> list[TableRecord]:
        return [each for each in self.named(table) if each.table.may_be(table)]

    def named(self, table: Table) -> tuple[TableRecord, ...]:
        """Give the records of the tables of this name, in whichever database."""
        if table.key not in self._read:
            text = self._marks.get(f"table {table.key}")
            self._read[table.key] = _Stored.model_validate_json(text).records if text else ()
        return self._read[table.key]

    def every(self) -> list[TableRecord]:
        stored = map(_Stored.model_validate_json, self._marks.starting_with("table "))
        return [record for each in stored for record in each.records]

    def built_from(self, publishers: Collection[str]) -> list[TableRecord]:
        """Give the models that hold values which these stages have published, however far downstream."""
        records = self.every()
        found = [each for each in records if each.writer in publishers]
        for earlier in found:
            found += [each for each in records if earlier.table.key in each.reads and each not in found]
        return [each for each in found if each.is_model]

    def protection(self, table: Table, column: str, follow: Callable[[TableRecord], bool]) -> Protection:
        """Give a column's classes, and those that its origins have now in the records that `follow` picks."""
        found, seen, pending = Protection(), set(), [(table, column)]
        while pending:
            if (origin := pending.pop()) not in seen:
                seen.add(origin)
                for record in self.of(origin[0]):
                    for each in record.matching(origin[1]):
                        found |= each.protection
                        pending += each.origins if follow(record) else ()
        return found

    def mark_dropped(self, record: TableRecord) -> None:
        self.of(record.table)
        dropped = record.model_copy(update={"is_dropped": True})
        self._store(
            record.table, [dropped if each == record else each for each in self._read[record.table.key]]
        )

    def keep(self, record: TableRecord, *, replaces: bool) -> None:
        """Record a write. Unless it replaces the table's rows, the classes of earlier writes stay."""
        # A table of the same name on another server keeps its rows, and so their classes.
        earlier = [
            each
            for each in self.of(record.table)
            if each.writer == record.writer
            or each.server == record.server
            or None in (each.server, record.server)
        ]
        own = [
            each for each in earlier if each.writer == record.writer or (each.is_model and record.is_model)
        ]
        if record.is_pending:
            own = [each for each in own if each.is_pending]
        elif not replaces:
            record = _merged(record, [each for each in own if not each.is_pending])
        before = self._read[record.table.key]
        others = (each for each in before if each not in (earlier if replaces else own))
        self._store(record.table, [*others, record])

    def _store(self, table: Table, given: Iterable[TableRecord]) -> None:
        records = tuple(sorted(given, key=lambda each: (each.writer, each.is_pending)))
        if records != self._read[table.key]:
            self._read[table.key] = records
            self._marks.set(f"table {table.key}", _Stored(records=records).model_dump_json())


def _merged(record: TableRecord, earlier: list[TableRecord]) -> TableRecord:
    columns = dict(record.columns)
    for name, old in (item for each in earlier for item in each.columns.items()):
        new = columns.get(name, old)  # A column that is no longer filled keeps its values and its origins.
        # A `publish` is refused while its table has values in the clear that are masked now.
        columns[name] = (
            ColumnRecord.of(new.protection | old.protection, new.origins) if record.is_model else new
        )
    return record.model_copy(update={"columns": columns})


@contextmanager
def table_columns(database: Database) -> Iterator[TableColumns]:
    with EchoMarks(database).locked("tables") as marks:
        yield TableColumns(marks)
