"""Fills in an endpoint's `query` and `body`: the run's parameters, a parent's values and the cursor."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.placeholders import as_text
from patternops_core.definition.requests import Body, Query, as_json_value, query_key, substituted, with_value
from patternops_core.definition.types import Value
from patternops_core.intake.pushdown import cursor_floor, known_type


def query_and_body(
    attempt: Attempt, acquire: Acquire, values: Mapping[str, Value]
) -> tuple[Query, Body | None]:
    try:
        query = substituted(acquire.query, values, attempt.zone, in_json=False)
        body = substituted(acquire.body, values, attempt.zone, in_json=True)
    except ValueError as error:
        raise TerminalError(f"in `query` or `body`, {error}; declare that column as a date") from None
    incremental = acquire.incremental
    if incremental and incremental.cursor and incremental.parameter:
        type_ = known_type(attempt, incremental.cursor)
        floor = cursor_floor(attempt, type_) if type_ else incremental.start
        if floor is not None and (key := query_key(incremental.parameter, body)):
            query[key] = as_text(_just_before(floor))
        elif floor is not None:
            body = with_value(body, incremental.parameter, as_json_value(_just_before(floor)))
    return query, body


def _just_before(floor: Value) -> Value:
    """An endpoint may take "since" to mean "after". Rows that tie with the cursor must come all the same."""
    if isinstance(floor, datetime):
        return floor.replace(microsecond=0) - timedelta(seconds=1) if floor.year > 1 else floor
    if isinstance(floor, date):
        return floor - timedelta(days=1) if floor.year > 1 else floor
    return floor - 1 if type(floor) is int and floor > 0 else floor
