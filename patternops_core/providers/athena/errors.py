"""Classifies what goes wrong. Athena's words may quote a value or the SQL, so only its codes are kept."""

import re
from collections.abc import Mapping
from typing import Any

from patternops_core.contracts.errors import StageError, TerminalError, ThrottledError, TransientError
from patternops_core.toolkit.aws.clients import PAUSE, Refusals
from patternops_core.toolkit.transpiler.faults import CAUSES, raised_cause

_TOO_LARGE = "the query is more than Athena can plan; give the stage fewer columns, or split it"
_BY_WORDS = {
    "DIVISION_BY_ZERO": CAUSES["division"],
    "NUMERIC_VALUE_OUT_OF_RANGE": CAUSES["overflow"],
    "SUBQUERY_MULTIPLE_ROWS": CAUSES["subquery"],
    "NOT_SUPPORTED: .*correlated subquery": "Athena cannot plan a correlated subquery; write it as a join",
    "EXPRESSION_NOT_AGGREGATE": CAUSES["ungrouped"],
    "COMPILER_ERROR|QUERY_HAS_TOO_MANY_STAGES|TOO_MANY_ARGUMENTS": _TOO_LARGE,
    "Bytes scanned limit": "the query scanned more than its workgroup allows; raise that limit",
    "Query timeout": "the query ran for longer than Athena allows; raise that quota, or split the stage",
}
_SYSTEM = 1
_EXHAUSTED, _TIMED_OUT = range(9), (206, 210)
_THROTTLED, _DENIED = (*range(1400, 1407), 1602), (1500, 1501)

translated_errors = Refusals(
    keys="`workgroup`, `region`",
    lasting={
        "EntityNotFoundException": "there is no such database; create it, or fix `database`",
        "ResourceNumberLimitExceededException": "the catalog has as many tables as its quota allows",
    },
).translated


def of_query(query: str, status: Mapping[str, Any]) -> StageError:
    """Of one that failed, or was cancelled by someone else."""
    details = status.get("AthenaError", {})
    words = f"{details.get('ErrorMessage') or ''}\n{status.get('StateChangeReason') or ''}".strip()
    type_, which = details.get("ErrorType"), f"(query {query}; values are never shown)"
    if ours := raised_cause(words):
        return TerminalError(f"{ours} {which}")
    words = "Query timeout" if type_ in _TIMED_OUT else words
    for signs, cause in _BY_WORDS.items():
        if re.match(signs, words):
            return TerminalError(f"{cause} {which}")
    if status["State"] == "CANCELLED":
        return TerminalError(f"the query {query} was cancelled in Athena; run the stage again")
    if type_ in _THROTTLED:
        return ThrottledError(f"Athena, Glue or S3 is throttling the query {query}", PAUSE)
    if type_ in _EXHAUSTED:
        return TerminalError(f"the query {query} exhausted Athena's resources; split the stage")
    if type_ in _DENIED:
        return TerminalError(f"the query {query} may not use the store or the database; grant the permission")
    name = re.match("[A-Z]+(_[A-Z]+)+(?=:)", words)
    kind = (
        TransientError
        if details.get("Retryable") or details.get("ErrorCategory") == _SYSTEM
        else TerminalError
    )
    return kind(f"Athena failed with {name[0] if name else f'an error of type {type_}'} {which}")
