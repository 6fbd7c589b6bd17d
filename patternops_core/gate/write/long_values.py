"""Keeps long values out of sorts, windows and joins, which must hold thousands of rows in memory at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.sql.build import any_of, cast, column, equal, exists, fill, joined_text, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows

LONG_DIGEST = "_long_digest"
"""Stands for a row's long values, each of which has become NULL. It is NULL in a row that has none."""
_LONG_CHARACTERS = 4000
_ROW = "_row_number"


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


class LongValues:
    def __init__(self, columns: Iterable[StoredColumn], compared: Iterable[str | None]) -> None:
        """The `compared` columns keep their values, however long."""
        kept = set(compared)
        self._texts: Mapping[str, exp.Expr] = {
            each.name: as_text(column(each.name), each.type)
            for each in columns
            if each.type in ("text", "json", "binary") and each.name not in kept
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
            return ShortRows(_with_no_digest(rows))
        whole = backend.stage(select([exp.Star(), named(fill("row_number() over ()"), _ROW)], rows))
        return ShortRows(self.shortened(select(whole.columns, whole)), whole)

    def _is_long(self, name: str) -> exp.Expr:
        return fill("length($text) > $most", text=self._texts[name], most=_LONG_CHARACTERS)

    def _has_any(self) -> exp.Expr:
        return any_of(map(self._is_long, self._texts))


def _when(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return fill("case when $condition then $value end", condition=condition, value=value)


def _with_no_digest(rows: exp.Query) -> exp.Select:
    return select([exp.Star(), named(cast(exp.null(), "text"), LONG_DIGEST)], rows)
