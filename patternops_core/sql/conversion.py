"""Types as expressions. An engine's own casts round and guess, so text is matched before it is cast."""

from sqlglot import exp

from patternops_core.definition import types
from patternops_core.definition.types import family, precision_and_scale
from patternops_core.sql.build import cast, cast_matched, fill, try_cast

_WHEN_MATCHING = "case when regexp_full_match($text, $pattern) then $value end"
_MIDNIGHT = r"([T ]00:00(:00(\.0+)?)?)?"


def as_text(value: exp.Expr, type_: str) -> exp.Expr:
    """A value's one canonical text, whatever the session's time zone."""
    match type_:
        case "text":
            return value.copy()
        case "timestamp":
            return fill("replace(cast($value at time zone 'UTC' as text), ' ', 'T') || 'Z'", value=value)
        case "datetime":
            return fill("replace(cast($value as text), ' ', 'T')", value=value)
        case "binary":
            return fill("lower(hex($value))", value=value)
    return cast(value, "text")


def text_to_convert(value: exp.Expr, source: str, target: str, zone: str) -> exp.Expr:
    """The text from which a value of one type becomes another."""
    if source == "timestamp" and target in ("date", "datetime"):
        return as_text(fill("$value at time zone $zone", value=value, zone=zone), "datetime")
    text = fill("try(decode($value))", value=value) if source == "binary" else as_text(value, source)
    return text if target in ("text", "binary") else trimmed(text)


def trimmed(text: exp.Expr) -> exp.Expr:
    return fill("nullif(trim($text), '')", text=text)


def from_text(text: exp.Expr, type_: str, zone: str) -> exp.Expr:
    """The value that trimmed text stands for, or NULL if it stands for none exactly."""
    match family(type_):
        case "text":
            return text.copy()
        case "binary":
            return fill("encode($text)", text=text)
        case "decimal":
            return _decimal(text, type_)
        case "float":
            finite = fill("case when isfinite($value) then $value end", value=cast_matched(text, type_))
            return fill(_WHEN_MATCHING, text=text, pattern=types.NUMBER, value=finite)
        case "boolean":
            words = {"yes": types.TRUE_WORDS, "no": types.FALSE_WORDS}
            tests = {key: fill("lower($text)", text=text).isin(*values) for key, values in words.items()}
            return fill("case when $yes then true when $no then false end", **tests)
        case "timestamp":
            return _timestamp(text, zone)
        case "json":
            return try_cast(text, type_)
    patterns = {
        "integer": types.INTEGER,
        "date": types.DATE + _MIDNIGHT,
        "time": types.TIME,
        "datetime": types.DATETIME,
    }
    value = cast_matched(text, type_)
    return fill(_WHEN_MATCHING, text=text, pattern=patterns[type_], value=_from_year_one(text, value, type_))


def _from_year_one(text: exp.Expr, value: exp.Expr, type_: str) -> exp.Expr:
    """Engines read the year 0000, a common placeholder, as 1 BC, which few of their clients can hold."""
    if type_ in ("integer", "time"):
        return value
    return fill("case when $text >= '0001' then $value end", text=text, value=value)


def _decimal(text: exp.Expr, type_: str) -> exp.Expr:
    _, scale = precision_and_scale(type_)
    return fill(
        """case when regexp_full_match($text, $plain) then $value
                when regexp_full_match($text, $scientific)
                 and cast($value as double) = $float then $value end""",
        text=text,
        plain=rf"[+-]?([0-9]+(\.[0-9]{{0,{scale}}}0*)?|\.[0-9]{{0,{scale}}}0*)",
        # With more digits than this, comparing as floats would not prove that nothing was rounded.
        scientific=r"[+-]?[0-9](\.[0-9]{0,14})?[eE][+-]?[0-9]{1,3}",
        value=cast_matched(text, type_),
        float=cast_matched(text, "float"),
    )


def _timestamp(text: exp.Expr, zone: str) -> exp.Expr:
    value = fill(
        """case when not ends_with($text, 'Z') and regexp_full_match($text, $zoneless)
                then $local at time zone $zone
                when regexp_full_match($text, $instant) then coalesce($zoned, $tidied) end""",
        local=cast_matched(text, "datetime"),
        zoned=cast_matched(text, "timestamp"),
        tidied=cast_matched(fill(r"regexp_replace($text, ' ([Z+-])', '\1')", text=text), "timestamp"),
        text=text,
        zoneless=types.DATETIME,
        instant=types.INSTANT,
        zone=zone,
    )
    return _from_year_one(text, value, "timestamp")
