"""Classifies what goes wrong. Databricks' words may quote a value or the SQL, so only its codes are kept."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import httpx

from patternops_core.contracts.errors import StageError, TerminalError, ThrottledError, TransientError
from patternops_core.toolkit.transpiler.dialects.spark.syntax import cause_of

_USUAL_PAUSE, _LONGEST_PAUSE = timedelta(seconds=30), timedelta(hours=1)
_CONDITION = re.compile(r"\[([A-Z][A-Z0-9_]{3,80}(?:\.[A-Z0-9_]{1,80})?)\]")
_NO_RIGHTS = "the warehouse may not use the store; grant READ FILES on its external location"
_BY_CONDITION: dict[str, tuple[type[StageError], str]] = {
    "RECURSION_(LEVEL|ROW)_LIMIT": (TerminalError, "a recursive query went beyond the warehouse's limit"),
    "INSUFFICIENT_PERMISSIONS|PERMISSION_DENIED|UNAUTHORIZED_ACCESS|NO_PARENT_EXTERNAL_LOCATION": (
        TerminalError,
        _NO_RIGHTS,
    ),
    "DELTA_UNSUPPORTED_TIME_TRAVEL": (
        TerminalError,
        "this run's version of a dataset is older than Databricks reads; start a new run",
    ),
    "PATH_NOT_FOUND|.*FILE_NOT_(EXIST|FOUND)|DELTA_PATH_DOES_NOT_EXIST": (
        TransientError,
        "the warehouse cannot find a file of the store",
    ),
    ".*OUT_OF_MEMORY|UNABLE_TO_ACQUIRE_MEMORY": (
        TerminalError,
        "the warehouse ran out of memory; use a larger one, or split the stage",
    ),
}
_BY_WORDS = {
    "Inline byte limit exceeded": "a result has more than the 25 MiB that come inline",
    r"Max iterations \(": "the SQL is nested too deeply for a warehouse; split it into stages",
    "StackOverflowError": "a text is too long for a pattern; simplify its repeated groups",
    "PERMISSION_DENIED|AccessDeniedException": _NO_RIGHTS,
}
_PASSING = frozenset(
    {"ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL_ERROR", "IO_ERROR", "TEMPORARILY_UNAVAILABLE"}
    | {"SERVICE_UNDER_MAINTENANCE", "WORKSPACE_TEMPORARILY_UNAVAILABLE"}
)
_PASSING_STATES = ("08", "58")
"""The classes of SQLSTATE for connections and for the system."""
_FIXES = {
    401: "check `token`",
    403: "check `token`, that it has CAN USE on the warehouse, and the workspace's IP access list",
    404: "check `host` and `warehouse`",
}


def of_statement(statement: str, status: Mapping[str, Any]) -> StageError:
    """Of one that has ended without a result."""
    if status["state"] == "CANCELED":
        return TerminalError(f"the statement {statement} was cancelled in Databricks; run the stage again")
    if status["state"] != "FAILED":
        return TransientError(f"the statement {statement} was closed, or is in a state that is not known")
    error, which = status.get("error") or {}, f"(statement {statement}; values are never shown)"
    code = _code(error)
    # What follows the first line is the SQL, in which a user's text may look like a condition.
    words = str(error.get("message") or "").strip().partition("\n")[0]
    condition = found[1] if (found := _CONDITION.search(words)) else ""
    if cause := cause_of(words if condition == "USER_RAISED_EXCEPTION" else condition):
        return TerminalError(f"{cause} {which}")
    for signs, (kind, cause) in _BY_CONDITION.items():
        if re.match(signs, condition):
            return kind(f"{cause} {which}")
    for signs, cause in _BY_WORDS.items():
        if re.search(signs, words):
            return TerminalError(f"{cause} {which}")
    if code == "RESOURCE_EXHAUSTED":
        return ThrottledError(f"the warehouse has no room for the statement {statement}", _USUAL_PAUSE)
    passes = code in _PASSING or str(status.get("sql_state")).startswith(_PASSING_STATES)
    # Elsewhere than at the start, the brackets may be a value's.
    name = condition if condition and words.startswith(f"[{condition}]") else code or "an unknown error"
    return (TransientError if passes else TerminalError)(f"Databricks failed with {name} {which}")


def of_answer(answer: httpx.Response, doing: str) -> StageError:
    status, code = answer.status_code, ""
    with suppress(ValueError, AttributeError):
        code = _code(answer.json())
    message = f"cannot {doing}: Databricks answered {status} {code}".rstrip()
    if status == 429 or (status == 503 and "retry-after" in answer.headers):
        asked = answer.headers.get("retry-after", "").strip()
        pause = timedelta(seconds=int(asked)) if re.fullmatch("[0-9]{1,9}", asked) else _USUAL_PAUSE
        return ThrottledError(message, min(pause, _LONGEST_PAUSE))
    if status >= 500 or status == 408 or code in _PASSING:
        return TransientError(message)
    return TerminalError(f"{message}; {_FIXES.get(status, _FIXES[404])}")


def of_silence(error: httpx.HTTPError, doing: str) -> StageError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return TerminalError(f"cannot {doing}: a certificate is not trusted; for a private one set `ca_file`")
    return TransientError(f"cannot {doing}: there was no answer ({type(error).__name__})")


def _code(error: Mapping[str, Any]) -> str:
    code = str(error.get("error_code"))
    return code if re.fullmatch("[A-Z_]{1,60}", code) else ""
