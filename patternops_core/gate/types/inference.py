"""Infers the types of undeclared text columns, from all of their values and without loss."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag, auto

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, StacksColumns
from patternops_core.contracts.relation import MALFORMED, QUOTED, Batch
from patternops_core.definition import types
from patternops_core.sql import local_formats
from patternops_core.sql.build import cast_matched, column, fill, named, select
from patternops_core.sql.conversion import from_text, trimmed

MIN_SCALE = 2  # So that a first batch of 1.5 does not shut out 1.25.
_MAX_WRITTEN_SCALE = 9  # More digits than this were printed from a float.
_FLOAT_DIGITS = 15
_FEW_COLUMNS = 12

_Cleaner = Callable[[exp.Expr], exp.Expr]


class _Seen(IntFlag):
    INTEGER = auto()
    DECIMAL = auto()
    LONG_DECIMAL = auto()
    """More digits than a float holds."""
    SCIENTIFIC = auto()
    BOOLEAN = auto()
    DATE = auto()
    DATETIME = auto()
    TIMESTAMP = auto()
    TEXT = auto()
    LOCAL_NUMBER = auto()
    LOCAL_DATE = auto()
    CODE = auto()


_NUMBERS = _Seen.INTEGER | _Seen.DECIMAL | _Seen.LONG_DECIMAL | _Seen.SCIENTIFIC
_DATES = _Seen.DATE | _Seen.DATETIME | _Seen.TIMESTAMP
_LOCAL_FORMATS = {
    _Seen.CODE: local_formats.LOOKS_LIKE_CODE,
    _Seen.LOCAL_DATE: local_formats.LOOKS_LIKE_DATE,
    _Seen.LOCAL_NUMBER: local_formats.LOOKS_LIKE_NUMBER,
}
_FRACTION = r"-?(0|[1-9][0-9]*)?\.[0-9]+"
# Stricter than the declared types: a form that would be lost, as in 007 or +1, makes the column text.
_FORMATS = {
    _Seen.INTEGER: ("0|-?[1-9][0-9]*", "integer"),
    _Seen.SCIENTIFIC: (r"-?[0-9](\.[0-9]{1,16}[eE][+-]?|[eE][+-])[0-9]{1,3}", "float"),
    _Seen.BOOLEAN: ("(?i)true|false", "boolean"),
    _Seen.DATE: (types.DATE, "date"),
    _Seen.DATETIME: (types.DATETIME, "datetime"),
    _Seen.TIMESTAMP: (types.INSTANT, "timestamp"),
}


@dataclass(frozen=True)
class Inferred:
    type: str
    candidate: str | None = None
    """For text whose values all look like numbers or dates in a local format: `float` or `timestamp`."""


def infer_types(
    attempt: Attempt, batch: Batch, kinds: Mapping[str, str], mark: str | None
) -> dict[str, Inferred]:
    """One scan of the source, for new columns only. Those that show no value are left out."""

    def cleaned(text: exp.Expr) -> exp.Expr:
        return trimmed(_with_point(text) if mark == "," else text)

    rows = select(kinds, batch.relation).where(exp.not_(column(MALFORMED)), copy=False)
    return infer_from(attempt, rows, {name for name in kinds if kinds[name] == QUOTED}, cleaned)


def infer_from(
    attempt: Attempt, rows: exp.Select, quoted: Container[str] = (), cleaned: _Cleaner = lambda text: text
) -> dict[str, Inferred]:
    """Infer the types of a query's text columns, once `cleaned`. Those in `quoted` are never numbers."""
    if not (texts := rows.named_selects):
        return {}
    inferred, measured = {}, _measured(attempt.backend, rows, cleaned)
    for name in texts:
        seen, whole_digits, scale = measured.get(name, (0, 0, 0))
        if seen and name in quoted and seen & (_NUMBERS | _Seen.BOOLEAN | _Seen.LOCAL_NUMBER):
            inferred[name] = Inferred("text")
            if not seen & ~(_NUMBERS | _Seen.LOCAL_NUMBER):
                attempt.warn(
                    f"`{name}` has numbers that its source holds as text, and is kept as text; declare its "
                    "type"
                )
        elif seen:
            inferred[name] = Inferred(_narrowest(_Seen(seen), whole_digits, scale), _candidate(_Seen(seen)))
    return inferred


def _measured(backend: Backend, rows: exp.Select, cleaned: _Cleaner) -> dict[str, Sequence[int]]:
    """Each column's `_measures`. Many are stacked into one, so that the patterns are compiled once."""
    names = rows.named_selects
    if len(names) <= _FEW_COLUMNS or not isinstance(backend, StacksColumns):
        texts = rows.select(
            *(named(cleaned(it.unalias()), it.output_name) for it in rows.selects), append=False
        )
        row = backend.fetch(select([each for name in names for each in _measures(column(name))], texts))
        return {name: row[3 * index : 3 * index + 3] for index, name in enumerate(names)}
    measures = named(exp.Array(expressions=_measures(column("_value"))), "_measures")
    cells = select(["_name", named(cleaned(column("_value")), "_value")], backend.stacked(rows))
    by_name = select(["_name", measures], cells).group_by(column("_name"))
    found, values = backend.fetch(select([fill("list(_name)"), fill("list(_measures)")], by_name))
    return dict(zip(found or (), values or (), strict=True))


def _candidate(seen: _Seen) -> str | None:
    if _Seen.LOCAL_NUMBER in seen and not seen & ~(_NUMBERS | _Seen.LOCAL_NUMBER | _Seen.CODE):
        return "float"
    return "timestamp" if _Seen.LOCAL_DATE in seen and not seen & ~(_DATES | _Seen.LOCAL_DATE) else None


def _with_point(text: exp.Expr) -> exp.Expr:
    template = "case when contains($text, ':') then $text else translate($text, ',.', '.,') end"
    return fill(template, text=text)


def _measures(text: exp.Expr) -> list[exp.Expr]:
    kind = exp.Case().when(fill("$text is null", text=text), exp.convert(0))
    fraction = fill(
        """case when length($text) <= $digits or cast($float as text) = $text
           then $short else $long end""",
        text=text,
        digits=_FLOAT_DIGITS,
        float=cast_matched(text, "float"),
        short=_Seen.DECIMAL.value,
        long=_Seen.LONG_DECIMAL.value,
    )
    kind = kind.when(
        fill("regexp_full_match($text, $pattern)", text=text, pattern=_FRACTION), fraction, copy=False
    )
    for seen, (pattern, type_) in _FORMATS.items():
        valid = fill(
            "case when $value is null then $no else $yes end",
            value=from_text(text, type_, "UTC"),
            no=_Seen.TEXT.value,
            yes=seen.value,
        )
        kind = kind.when(
            fill("regexp_full_match($text, $pattern)", text=text, pattern=pattern), valid, copy=False
        )
    for seen, pattern in _LOCAL_FORMATS.items():
        kind = kind.when(local_formats.matches(text, pattern), exp.convert(seen.value), copy=False)
    return [
        fill("bit_or($kind)", kind=kind.else_(exp.convert(_Seen.TEXT.value), copy=False)),
        fill("max(length(split_part($text, '.', 1)))", text=text),
        fill("max(length(split_part($text, '.', 2)))", text=text),
    ]


def _narrowest(seen: _Seen, whole_digits: int, scale: int) -> str:
    if seen in (_Seen.INTEGER, _Seen.BOOLEAN, _Seen.DATE, _Seen.DATETIME, _Seen.TIMESTAMP):
        return _FORMATS[seen][1]
    if seen == _Seen.DATE | _Seen.DATETIME:
        return "datetime"
    if seen & ~_NUMBERS:
        return "text"
    fits_float = _Seen.LONG_DECIMAL not in seen and whole_digits <= _FLOAT_DIGITS
    if _Seen.SCIENTIFIC in seen or (scale > _MAX_WRITTEN_SCALE and fits_float):
        return "float" if fits_float else "text"
    scale = max(scale, MIN_SCALE)
    if whole_digits + scale > types.MAX_PRECISION:
        return "text"
    return f"decimal({18 if scale <= 4 and whole_digits <= 12 else types.MAX_PRECISION},{scale})"
