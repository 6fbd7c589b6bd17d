"""Keeps long values out of sorts, windows and joins, which must hold thousands of rows in memory at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import Relation
from patternops_core.sql.build import (
    any_of,
    cast,
    column,
    equal,
    exists,
    fill,
    joined_text,
    named,
    select,
    table,
)
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows

LONG_DIGEST = "_long_digest"
"""Stands for a row's long values, each of which has become NULL. It is NULL in a row that has none."""
_LONG_CHARACTERS = 4000
_ROW = "_row_number"
MARKS = (LONG_DIGEST, _ROW)
"""The columns that a short row must keep, to be compared and restored."""


@dataclass(frozen=True)
class ShortRows:
    query: exp.Select
    whole: Relation | None = None
    """The rows with their values, if any were long."""

    def restored(self, chosen: Relation) -> exp.Select:
        """Give some of these rows their long values back."""
        if self.whole is None:
            return select([exp.Star()], chosen)
        is_chosen = exists(chosen, "chosen", equal([_ROW], "chosen", "whole"))
        return select([exp.Star()], self.whole, "whole").where(is_chosen)

    def restored_with(self, chosen: Relation, names: Sequence[str], own: Sequence[str]) -> exp.Select:
        """Restore these columns, and add those that only `chosen` has."""
        if self.whole is None:
            return select([*names, *own], chosen)
        return with_columns_of(chosen, own, self.whole, names, equal([_ROW], "short", "whole"))


def with_columns_of(
    short: Relation, own: Sequence[str], whole: Relation, names: Sequence[str], on: exp.Expr
) -> exp.Select:
    """Join staged rows. Since the engine knows their sizes, it keeps the short ones in memory."""
    values = [*(column(name, "whole") for name in names), *(column(name, "short") for name in own)]
    return select(values, whole, "whole").join(table(short, "short"), on=on)


class LongValues:
    def __init__(self, types: Mapping[str, str], compared: Iterable[str | None] = ()) -> None:
        """The `compared` columns keep their values, however long."""
        kept = set(compared)
        self._texts: Mapping[str, exp.Expr] = {
            name: as_text(column(name), type_)
            for name, type_ in types.items()
            if type_ in ("text", "json", "binary") and name not in kept
        }

    def shortened(self, rows: exp.Query) -> exp.Select:
        """Replace the long values by one digest. Two rows are then equal only if they were before."""
        if not self._texts:
            return _with_no_digest(rows)
        values = [
            named(_when(exp.not_(self._is_long(name)), column(name)), name) if name in self._texts else name
            for name in rows.named_selects
        ]
        digests = (
            _when(self._is_long(name), fill("sha256($text)", text=text)) for name, text in self._texts.items()
        )
        return select([*values, named(_when(self._has_any(), joined_text(digests)), LONG_DIGEST)], rows)

    def set_aside(self, backend: Backend, rows: exp.Query) -> ShortRows:
        """Shorten rows so that they can be restored."""
        if not (self._texts and count_rows(backend, select([exp.convert(1)], rows).where(self._has_any()))):
            unnumbered = named(cast(exp.null(), "integer"), _ROW)
            return ShortRows(_with_no_digest(rows).select(unnumbered, copy=False))
        whole = backend.stage(select([exp.Star(), named(fill("row_number() over ()"), _ROW)], rows))
        return ShortRows(self.shortened(select(whole.columns, whole)), whole)

    def picked(self, backend: Backend, rows: exp.Query, pick: Callable[[exp.Query], exp.Query]) -> exp.Query:
        """Give the rows that `pick` keeps of the short ones, with their long values."""
        short = self.set_aside(backend, rows)
        kept = pick(short.query)
        return short.restored(backend.stage(kept)) if short.whole else kept

    def _is_long(self, name: str) -> exp.Expr:
        return fill("length($text) > $most", text=self._texts[name], most=_LONG_CHARACTERS)

    def _has_any(self) -> exp.Expr:
        return any_of(map(self._is_long, self._texts))


def _when(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return fill("case when $condition then $value end", condition=condition, value=value)


def _with_no_digest(rows: exp.Query) -> exp.Select:
    return select([exp.Star(), named(cast(exp.null(), "text"), LONG_DIGEST)], rows)
