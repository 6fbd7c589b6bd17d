"""Tells the errors of dbt and of its adapters' drivers that may pass from those that will recur."""

import re
from collections.abc import Iterator

from patternops_core.providers.dbt.messages import BuildError

# SQLSTATE: a lost connection, a deadlock, a lack of connections or memory, a lock's timeout, a shutdown.
_PASSING_STATES = ("08", "40", "53200", "53300", "55P03", "57P")
_UNSURE_STATES = ("08", "40003", "57P")
# Sessions that change one catalogue at once. None of these has a code of its own.
_RACES = re.compile(
    r"pg_namespace_nspname_index|pg_type_typname_nsp_index|tuple concurrently"
    r"|could not open relation with OID|cache lookup failed|Could not set lock on file"
)
_REFUSED_LOGIN = re.compile(
    r"(?i)authentication failed|does not exist|no pg_hba\.conf entry|no password supplied|permission denied"
    r"|certificate|does not support SSL|incorrect username|JWT token is invalid|invalid credentials"
)
_PASSING_KINDS = {
    *("FailedToConnectError", "OperationalError", "ConnectionError", "TimeoutError"),
    *("ServiceUnavailable", "ServiceUnavailableError", "TooManyRequests", "BadGateway", "GatewayTimeout"),
}


def build_error(what: str, said: str, error: BaseException | None) -> BuildError:
    """Name the kind of the error too, which can be shown where its message cannot."""
    chain = list(_chain(error))
    unreached = any(type(each).__name__ == "FailedToConnectError" for each in chain)
    kind = f" ({type(chain[-1]).__name__})" if chain else ""
    return BuildError(f"{what}{kind}", said, saw_rows=not unreached, transient=_may_pass(chain, said))


def was_refused(error: BaseException | None) -> bool:
    """Say whether a statement is sure not to have committed, which a lost connection leaves open."""
    for each in _chain(error):
        if type(each).__name__ == "FailedToConnectError":
            return True
        if state := _state_of(each):
            return not state.startswith(_UNSURE_STATES)
    return False


def _state_of(error: BaseException) -> str | None:
    state = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None)
    return state if isinstance(state, str) else None


def _may_pass(chain: list[BaseException], said: str) -> bool:
    if _RACES.search(said):
        return True
    if _REFUSED_LOGIN.search(said):
        return False
    for each in chain:
        if state := _state_of(each):
            return state.startswith(_PASSING_STATES)
    # DuckDB's errors about a full disk or memory descend from OperationalError, so only exact names count.
    return any(
        type(each).__name__ in _PASSING_KINDS or isinstance(each, ConnectionError | TimeoutError)
        for each in chain
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
