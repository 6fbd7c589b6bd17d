"""A table's key as the source has it, where its type could make different keys equal, like `02` and `2`."""

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import UNTYPED, Batch
from patternops_core.definition.types import family
from patternops_core.gate.types.casting import Typed
from patternops_core.sql.build import fill, joined_text
from patternops_core.sql.masks import keyed_digest

SOURCE_KEY = "_source_key"
_EXACT = ("integer", "decimal")


def source_key(attempt: Attempt, batch: Batch, typed: Typed) -> dict[str, exp.Expr]:
    """Give the column to stage, if one is needed. It is NULL where the key cannot be read."""
    key = attempt.stage.definition.write.key
    lossy = [name for name in key if _may_collide(attempt, batch, typed, name)]
    if not lossy:
        return {}
    text = joined_text(map(typed.source_text, lossy))
    if any(typed.columns[name].mask for name in lossy):
        text = keyed_digest(text)
    unreadable = typed.is_unreadable(key)
    return {SOURCE_KEY: fill("case when not $unreadable then $text end", unreadable=unreadable, text=text)}


def _may_collide(attempt: Attempt, batch: Batch, typed: Typed, name: str) -> bool:
    """No conversion rounds an exact number. Text has many forms of a value, and a zone repeats an hour."""
    each = typed.columns[name]
    # PostgreSQL's `numeric` with no precision arrives as text, but is compared there as a number.
    if batch.types[name] == UNTYPED and attempt.stage.definition.reads_log:
        return bool(each.declared) and each.converted and family(each.type) not in _EXACT
    is_exact = family(each.arrives_as) in _EXACT and family(each.type) in _EXACT
    return each.converted and not is_exact and each.type not in ("text", "binary")
