"""Columns whose values are in a file's path: its partition's date, and folders like `country=DE`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa

from patternops_core.contracts.relation import UNTYPED, SeeksHeader
from patternops_core.definition.partitions import date_in_path
from patternops_core.definition.pipeline import Stage
from patternops_core.intake.added_columns import WithAddedColumns
from patternops_core.sql.local_formats import is_number
from patternops_core.sql.naming import loose_name

_KEY_AND_VALUE = re.compile(r"([^\W\d][\w.-]*)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_PADDED_KEYS = ("month", "day", "hour", "minute", "week")


def folder_keys(stage: Stage, path: str) -> dict[str, str | None]:
    """The `key=value` folders that become columns. Those that spell the partition's date need declaring."""
    partition = stage.acquire.partition if stage.acquire else None
    declared = {loose_name(each.source or name) for name, each in stage.columns.items()}
    found = {}
    for step in path.split("/")[:-1] if "=" in path else ():
        if not (match := _KEY_AND_VALUE.fullmatch(step)):
            continue
        key, value = match[1], None if match[2] in (_NULL, "") else unquote(match[2])
        if partition and loose_name(key) == loose_name(partition.column):
            continue
        if loose_name(key) not in declared:
            is_date = partition and (f"{key}=%" in partition.format or date_in_path(step, partition.format))
            if is_date or stage.other_columns != "keep":
                continue
            # Such a column is to be an integer, whether its first value is 12 or 01.
            if value and key.lower() in _PADDED_KEYS and value.isdecimal():
                value = str(int(value))
        found[key] = value
    return found


@dataclass(frozen=True)
class WithPathColumns(WithAddedColumns):
    """A part with the partition's date before its columns, and its folders' keys after them."""

    dates: Mapping[str, pa.Scalar]
    keys: Mapping[str, str | None]

    def expect(self, is_header: Callable[[Sequence[str]], bool]) -> None:
        if isinstance(self.part, SeeksHeader):
            self.part.expect(lambda names: is_header([*self.dates, *names, *self.keys]))

    @cached_property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        own = self.part.columns
        names = {loose_name(name) for name, _ in own}
        keys = [(key, UNTYPED) for key in self.keys if loose_name(key) not in names]
        return [*((name, value.type) for name, value in self.dates.items()), *own, *keys] if own else []

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        own = range(len(self.dates), len(self.dates) + len(self.part.columns))
        values = {index: self._value(index, type_) for index, type_ in wanted.items() if index not in own}

        def added(rows: int) -> dict[int, pa.Array]:
            return {index: pa.repeat(value, rows) for index, value in values.items()}

        return self._read_with(wanted, warn, added, before=own.start)

    def _value(self, index: int, type_: str | None) -> pa.Scalar:
        if (name := self.columns[index][0]) in self.dates:
            return self.dates[name]
        text = self.keys[name]
        # Folders' numbers are padded so that they sort.
        return pa.scalar(
            str(int(text)) if text and text.isdecimal() and is_number(type_) else text, pa.string()
        )
