"""The errors that rendered SQL raises about a value, and their messages.

An engine's own errors quote the value, and its logs keep them. Ours carry only `FAULT` and a kind.
"""

import re

from patternops_core.definition.types import PLAIN_TYPES, family
from patternops_core.toolkit.transpiler.terms import shown

FAULT = "patternops_fault"
CAUSES = {
    "conversion": "a value could not be converted to {}; use try_cast()",
    "format": "a value does not fit the date format; use try_strptime()",
    "overflow": "a number overflowed its type; cast to a wider one",
    "division": "a number was divided by zero",
    "ambiguous": "a text is cast that this engine may read otherwise than DuckDB; "
    "bring it into the ISO or the plain decimal form first",
    "subquery": "a subquery gave several rows where one was needed",
    "ungrouped": "a column is neither grouped nor aggregated; add it to GROUP BY",
    "pruned": "this run's version of a dataset is no longer kept; start a new run",
}
_RAISED = rf"{FAULT} ({'|'.join(CAUSES)})\b(?: ({'|'.join(PLAIN_TYPES)}|decimal)\b)?"


def conversion_to(type_: str) -> str:
    """Gives the kind of fault that a failed cast raises."""
    return f"conversion {family(shown(type_))}"


def raised_cause(message: str, prefix: str = "") -> str | None:
    """Finds one of our faults in an engine's message, after `prefix`, and gives its cause."""
    found = re.search(re.escape(prefix) + _RAISED, message)
    return CAUSES[found[1]].format((found[2] or "its type").upper()) if found else None
