"""What a source can leave unsent. The gate applies the cursor and `where` all the same."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Bound, TablePart
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.types import TEMPORAL, Value, family, parse_value
from patternops_core.intake.acquire import known_names
from patternops_core.sql.binding import fix_clock
from patternops_core.sql.build import fill, named, select_values, try_cast
from patternops_core.sql.conversion import as_text
from patternops_core.sql.filters import Comparison, comparisons
from patternops_core.sql.naming import locate_columns

# More than any clock change, by which the order of zoneless times can differ from that of their instants.
_CLOCK_CHANGE = timedelta(hours=3)
_SAMPLE_ROWS = 1000
_ZONELESS = ("datetime", "timestamp")


@dataclass(frozen=True)
class Comparable:
    """A column that the source compares as the stage would."""

    source_name: str
    native: str
    type: str


def narrowed(attempt: Attempt, acquire: Acquire, table: TablePart) -> TablePart:
    columns, cursor = comparable_columns(attempt, table), attempt.stage.definition.cursor
    wanted = [
        bound for each in comparisons(acquire.where or "true") for bound in _of_where(attempt, each, columns)
    ]
    if cursor and cursor in columns:
        wanted += _of_cursor(attempt, cursor, columns[cursor].type)
    bounds = (_in_source_terms(bound, columns[bound.column], acquire.read.timezone) for bound in wanted)
    return table.narrowed([bound for bound in bounds if bound])


def oldest_rows(attempt: Attempt, acquire: Acquire, table: TablePart) -> TablePart:
    """About a thousand of the first rows that an integer cursor has passed, or would have."""
    assert acquire.incremental
    cursor = comparable_columns(attempt, table).get(acquire.incremental.cursor or "")
    if cursor is None or (floor := cursor_floor(attempt, cursor.type)) is None:
        return table
    bounds = [Bound(cursor.source_name, "<", (floor,))]
    if start := acquire.incremental.start:
        bounds.append(Bound(cursor.source_name, ">=", (parse_value(start, cursor.type),)))
    passed = table.narrowed(bounds)
    edges = passed.every_nth(cursor.source_name, _SAMPLE_ROWS)
    return passed.narrowed([Bound(cursor.source_name, "<=", (edges[0],))]) if edges else passed


def up_to_now(attempt: Attempt, acquire: Acquire, cursor: Comparable) -> list[Bound]:
    """Bound a cursor so that rows dated in the future, which do not move it, are left out."""
    if cursor.type not in TEMPORAL:
        return []
    now = _around(attempt.run.now, cursor.type, attempt.zone, timedelta())
    bound = _in_source_terms(Bound(cursor.source_name, "<=", (now,)), cursor, acquire.read.timezone)
    return [bound] if bound else []


def comparable_columns(attempt: Attempt, table: TablePart) -> dict[str, Comparable]:
    names = [name for name, _ in table.columns]
    origins = locate_columns(attempt.stage.definition, names, f"`{table.name}`", known=known_names(attempt))
    found = {}
    for name, origin in origins.items():
        native = None if origin.steps else _neutral(table.columns[origin.index][1])
        type_ = known_type(attempt, name) or native
        if native and type_ and (family(native) == family(type_) or (native, type_) == _ZONELESS):
            found[name] = Comparable(names[origin.index], native, type_)
    return found


def known_type(attempt: Attempt, name: str) -> str | None:
    if declared := attempt.stage.definition.columns.get(name):
        return declared.type
    return next(
        (each.type for each in attempt.head.state.columns if each.name == name and each.settled), None
    )


def cursor_floor(attempt: Attempt, type_: str) -> Value | None:
    """No row below this is wanted."""
    acquire = attempt.stage.definition.acquire
    assert acquire
    assert acquire.incremental
    if attempt.backfill and type_ in TEMPORAL:
        return _around(attempt.run.window.start, type_, attempt.zone, -_CLOCK_CHANGE)
    texts = filter(None, [attempt.head.state.progress.floor, acquire.incremental.start])
    try:
        return max((parse_value(text, type_, attempt.zone) for text in texts), default=None)
    except ValueError:  # The gate says what is wrong.
        return None


def _of_cursor(attempt: Attempt, name: str, type_: str) -> Iterator[Bound]:
    if (floor := cursor_floor(attempt, type_)) is not None:
        yield Bound(name, ">=", (floor,), or_null=not attempt.backfill)
    if attempt.backfill and type_ in TEMPORAL:
        yield Bound(name, "<=", (_around(attempt.run.window.end, type_, attempt.zone, _CLOCK_CHANGE),))


def _around(instant: datetime, type_: str, zone: str, margin: timedelta) -> datetime | date:
    wall = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    return instant if type_ == "timestamp" else wall.date() if type_ == "date" else wall + margin


def _of_where(attempt: Attempt, comparison: Comparison, columns: Mapping[str, Comparable]) -> Iterator[Bound]:
    """Only constants that the column's type holds exactly: `id > 1.5` is not `id > 2`."""
    if comparison.column not in columns:
        return
    type_, constants = columns[comparison.column].type, [fix_clock(each) for each in comparison.constants]
    exact = (
        fill("case when $typed = $given then $text end", typed=typed, given=given, text=as_text(typed, type_))
        for given in constants
        for typed in [try_cast(given, type_)]
    )
    with suppress(TerminalError, ValueError):  # The gate says what is wrong.
        given = attempt.backend.describe(select_values(named(each, "c") for each in constants))
        texts = attempt.backend.fetch(select_values(exact))
        # Beside a number, text is compared as one, and 007 equals 7.
        if None not in texts and (type_ != "text" or all(kind == "text" for _, kind in given)):
            yield Bound(
                comparison.column, comparison.operator, tuple(parse_value(text, type_) for text in texts)
            )


def _in_source_terms(bound: Bound, column: Comparable, zone: str) -> Bound | None:
    if column.native in ("text", "boolean") and bound.operator != "in":  # Collations order text as they like.
        return None
    values = bound.values
    if (column.native, column.type) == _ZONELESS:
        margin = timedelta() if zone == "UTC" else _CLOCK_CHANGE * (1 if "<" in bound.operator else -1)
        if margin and bound.operator == "in":
            return None
        try:
            values = tuple(
                _around(each, column.native, zone, margin) for each in values if isinstance(each, datetime)
            )
        except OverflowError:
            return None
    return Bound(column.source_name, bound.operator, values, bound.or_null)


def _neutral(kind: "pa.DataType | str") -> str | None:
    if isinstance(kind, str):
        return None
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "datetime"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    tests = {
        "integer": pa.types.is_integer(kind),
        "date": pa.types.is_date(kind),
        "boolean": pa.types.is_boolean(kind),
        "text": pa.types.is_string(kind) or pa.types.is_large_string(kind),
    }
    return next((type_ for type_, holds in tests.items() if holds), None)
