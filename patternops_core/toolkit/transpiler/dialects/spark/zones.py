"""Between instants and local datetimes. Of a repeated hour, DuckDB takes the later and Spark the earlier."""

from patternops_core.toolkit.transpiler.dialects.spark import sessionless
from patternops_core.toolkit.transpiler.dialects.spark.syntax import once, quoted

_EPOCH = "timestamp_ntz'1970-01-01 00:00:00'"
_BEYOND_A_CHANGE = "interval 3 hours"


def own_zone() -> str:
    named = sessionless.zone()
    return quoted(named) if named else "current_timezone()"


def local(instant: str) -> str:
    """For a function that would read it in the session's zone."""
    return to_local(instant, own_zone()) if sessionless.is_on() else instant


def days_later(instant: str, step: str) -> str:
    """Applies a step such as `+ interval …` in local time. In a repeated hour, DuckDB keeps the offset."""

    def moved(start: str) -> str:
        def resolved(naive: str) -> str:
            kept = f"timestamp_micros(unix_micros({start}) + {micros_of(naive)} - {micros_of(local(start))})"
            return f"if({local(kept)} = {naive}, {kept}, {to_instant(naive)})"

        return once(resolved, f"({local(start)} {step})")

    return once(moved, instant)


def micros_of(naive: str) -> str:
    """`timestampdiff` would go through the session's zone."""
    return f"bigint(cast(cast({naive} - {_EPOCH} as interval second) as decimal(20,6)) * 1000000)"


def datetime_at(micros: str) -> str:
    return f"({_EPOCH} + interval '0.000001' second * ({micros}))"


def to_local(instant: str, zone: str) -> str:
    in_utc = datetime_at(f"unix_micros({instant})")
    return in_utc if zone == "'UTC'" else f"convert_timezone('UTC', {zone}, {in_utc})"


def to_instant(naive: str, zone: str | None = None) -> str:
    zone = zone or own_zone()

    def in_utc(naive: str) -> str:
        later = f"(convert_timezone({zone}, 'UTC', {naive} + {_BEYOND_A_CHANGE}) - {_BEYOND_A_CHANGE})"
        return (
            f"case when convert_timezone('UTC', {zone}, {later}) = {naive} then {later} "
            f"else convert_timezone({zone}, 'UTC', {naive}) end"
        )

    return f"timestamp_micros({micros_of(naive if zone == repr('UTC') else once(in_utc, naive))})"
