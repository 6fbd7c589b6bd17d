"""Any mask as an expression. `scrub` is the one that depends on the profile."""

from collections.abc import Callable

from sqlglot import exp

from patternops_core.sql.masks import masked
from patternops_core.sql.scrub.expression import as_json

Scrub = Callable[[exp.Expr], exp.Expr]


def under_mask(text: exp.Expr, type_: str, mask: str, scrub: Scrub) -> exp.Expr:
    if mask != "scrub":
        return masked(text, mask)
    return as_json(scrub(text)) if type_ == "json" else scrub(text)
