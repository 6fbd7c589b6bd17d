"""Writes rows as an xlsx workbook. Text stays text, and a column that Excel would round becomes text too."""

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.definition.placeholders import as_text
from patternops_core.definition.types import family, precision_and_scale

MOST_ROWS = 1_048_575
"""Below the header."""
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_DIGITS = 15
_FIRST_DAY = (1900, 3)
"""Excel has no earlier year, and takes 1900 for a leap year."""
_FORMATS = {
    "integer": "0",
    "float": "General",
    "boolean": "General",
    "date": "yyyy-mm-dd",
    "time": "hh:mm:ss",
    "datetime": "yyyy-mm-dd hh:mm:ss",
    "timestamp": 'yyyy-mm-dd hh:mm:ss "UTC"',
}
_OTHER_FORMAT = "publish it as .csv or .parquet"


def write_workbook(path: Path, rows: Rows, types: Mapping[str, str]) -> int:
    """Write one sheet. Its rows pass through temporary files beside `path`."""
    if not find_spec("xlsxwriter"):
        raise TerminalError("writing xlsx needs the `xlsx` extra; run: pip install 'patternops[xlsx]'")
    import xlsxwriter

    as_texts = _survey(rows, types)
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    sheet, writers = book.add_worksheet(), []
    sheet.freeze_panes(1, 0)
    heading = book.add_format({"bold": True, "num_format": "@"})
    for place, (name, type_) in enumerate(types.items()):
        number_format = "@" if name in as_texts else _number_format(type_)
        # A number or a date in too narrow a column shows as ####.
        sheet.set_column(place, place, min(max(len(name) + 2, len(number_format), 18), 60))
        _write_text(sheet, 0, place, name, heading)
        style = book.add_format({"num_format": number_format})
        writers.append((_cell_writer(sheet, "text" if name in as_texts else family(type_)), style))
    written = 0
    for written, values in enumerate(_records(rows), 1):
        for place, (value, (write, style)) in enumerate(zip(values, writers, strict=True)):
            if value is not None and write(written, place, value, style):
                raise TerminalError(f"row {written:,} does not fit in a sheet; {_OTHER_FORMAT}")
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    return written


def _survey(rows: Rows, types: Mapping[str, str]) -> set[str]:
    """Refuse what a sheet cannot hold, and find the columns that it holds exactly only as text."""
    if len(types) > _MOST_COLUMNS:
        raise TerminalError(f"a sheet holds at most {_MOST_COLUMNS:,} columns; {_OTHER_FORMAT}")
    texts = {name for name, type_ in types.items() if family(type_) not in (*_FORMATS, "decimal")}
    count = 0
    for batch in rows.open():
        count += len(batch)
        if count > MOST_ROWS:
            fix = f"divide it with `split_by`, or {_OTHER_FORMAT}"
            raise TerminalError(f"a sheet holds at most {MOST_ROWS:,} rows below its header; {fix}")
        for name in types:
            values = batch[name].drop_null().to_pylist()
            if name not in texts and not all(map(_is_exact, values)):
                texts.add(name)
            # Excel counts in UTF-16, where an emoji is two.
            if name in texts and any(
                len(_text(each).encode("utf-16-le")) > 2 * _LONGEST_TEXT for each in values
            ):
                raise TerminalError(
                    f"a value of `{name}` is longer than the {_LONGEST_TEXT:,} characters that a cell holds; "
                    f"shorten it in a transform, or {_OTHER_FORMAT}"
                )
    return texts


def _is_exact(value: Any) -> bool:
    if isinstance(value, int | Decimal):
        whole, _, places = format(Decimal(value).copy_abs(), "f").partition(".")
        return len((whole + places.rstrip("0")).lstrip("0")) <= _DIGITS
    if isinstance(value, date) and (value.year, value.month) < _FIRST_DAY:
        return False
    return not (isinstance(value, datetime | time) and value.microsecond % 1000)


def _number_format(type_: str) -> str:
    if family(type_) == "decimal":
        return f"0.{'0' * min(precision_and_scale(type_)[1], 30)}".rstrip(".")
    return _FORMATS[type_]


def _cell_writer(sheet: Any, kind: str) -> Callable[[int, int, Any, Any], int]:
    """Pick a method by type. The library's own `write` would take `=1+1` for a formula."""

    def number(row: int, place: int, value: Any, style: Any) -> int:
        if not math.isfinite(value):
            return _write_text(sheet, row, place, value, style)
        return int(sheet.write_number(row, place, value, style))

    def instant(row: int, place: int, value: datetime, style: Any) -> int:
        return int(sheet.write_datetime(row, place, value.astimezone(UTC).replace(tzinfo=None), style))

    writers: dict[str, Callable[[int, int, Any, Any], int]] = {
        "text": partial(_write_text, sheet),
        "boolean": sheet.write_boolean,
        "timestamp": instant,
        **dict.fromkeys(("date", "time", "datetime"), sheet.write_datetime),
    }
    return writers.get(kind, number)


def _write_text(sheet: Any, row: int, place: int, value: Any, style: Any) -> int:
    return int(sheet.write_string(row, place, _text(value), style))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return format(value, "f") if isinstance(value, Decimal) else as_text(value)


def _records(rows: Rows) -> Iterator[tuple[Any, ...]]:
    for batch in rows.open():
        for start in range(0, len(batch), 4096):
            yield from zip(*(each.to_pylist() for each in batch.slice(start, 4096).columns), strict=True)
