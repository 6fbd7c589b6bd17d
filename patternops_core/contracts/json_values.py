"""Row values as JSON, written the same for a terminal and for an agent."""

import base64
import math
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FOUR_CENTURIES = timedelta(days=146_097) // _MICROSECOND


def iso_text(microseconds: int) -> str:
    """Format a time since 1970, in any year and with no zone. The calendar repeats after four centuries."""
    cycles, rest = divmod(microseconds, _FOUR_CENTURIES)
    instant = (_EPOCH + rest * _MICROSECOND).replace(tzinfo=None)
    year = instant.year + 400 * cycles
    return f"{'-' * (year < 0)}{abs(year):04}{instant.isoformat()[4:]}"


def json_value(value: Any) -> Any:
    """Decimals as strings, instants in ISO 8601 UTC, bytes in base64."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case datetime() if value.tzinfo:
            return f"{iso_text((value - _EPOCH) // _MICROSECOND)}Z"
        case date() | time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
        case dict():
            return {str(key): json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [json_value(item) for item in value]
    return format(value, "f") if hasattr(value, "as_tuple") else str(value)
