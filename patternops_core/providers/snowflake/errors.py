"""What went wrong in Snowflake, told from its codes. Its messages about data quote the data."""

from snowflake.connector import errors

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.definition.problems import shortened
from patternops_core.toolkit.database.session import Cause
from patternops_core.toolkit.transpiler.faults import CAUSES, raised_cause


class MissingObjectError(TerminalError):
    """Snowflake does not tell what is missing from what the role may not see."""


_LONGEST_QUOTE = 300
_NO_CONTEXT = (
    "the database or the schema does not exist, or the role may not use it; create it, or grant USAGE"
)
_SESSION_OVER = Cause("the session has expired", TransientError)
_TOO_LONG = Cause("a text is too long for its column; catch such rows with a check, or widen the column")
_UNTRUSTED = Cause("Snowflake's certificate was refused; check `account`, `url` and any proxy's authority")
_BY_CODE = {
    603: Cause("Snowflake had an internal error", TransientError),
    604: Cause("the query was cancelled in Snowflake", TransientError),
    606: Cause("no warehouse is active; name one as `warehouse`, and grant the role USAGE on it"),
    625: Cause("another transaction held a lock for too long", TransientError),
    630: Cause("the query reached the account's or the warehouse's timeout", TransientError),
    90073: Cause("the warehouse has used up its resource monitor's quota; raise the quota"),
    90105: Cause(_NO_CONTEXT),
    90106: Cause(_NO_CONTEXT),
    90150: Cause(CAUSES["subquery"]),
    100046: Cause(CAUSES["overflow"]),
    100051: Cause(CAUSES["division"]),
    100072: Cause("a NULL is not allowed; make the column `required`, or give the table's column a default"),
    **dict.fromkeys((100074, 100078), _TOO_LONG),  # From COPY, and from any other statement.
    **dict.fromkeys(range(390110, 390116), _SESSION_OVER),
    390913: Cause("the account's trial has ended; add billing information"),
    **dict.fromkeys(
        (252005, 255001), Cause("the connector cannot read a column's type; read a view that casts it")
    ),
}
_OF_LOGINS = {
    390100: ("incorrect username", "the user or the password was refused; fix `user` and `password`"),
    390102: ("temporarily locked", "the user is locked for a while, after failed attempts"),
    390144: ("jwt token is invalid", "the key was refused; check `account`, `user` and its RSA_PUBLIC_KEY"),
    390186: ("is not granted to", "the role is not granted to the user; grant it, or fix `role`"),
    390201: ("does not exist or not authorized", "the role, warehouse, database or schema cannot be used"),
    390913: ("trial has ended", _BY_CODE[390913].text),
    390422: ("not allowed to access", "a network policy does not let this machine in; add its address"),
}
_TRANSIENT_STATES = ("08", "40", "53", "57", "58", "XX")
# These are raised while a statement is compiled, and so can quote only the statement.
_OF_STATEMENTS = ("42", "02", "0A")
_MISSING = 2003
_OF_VALUES = range(100_000, 200_000)
"""The state 22000 also comes with lower codes, which are about warehouses and other objects."""
_OF_KEYS = range(394_300, 394_308)


def explain(error: errors.Error) -> Cause:
    code, state, message = error.errno or 0, error.sqlstate or "", error.raw_msg or ""
    if state.startswith("22") and (ours := raised_cause(message)):
        return Cause(ours)
    kind: type[StageError] = TerminalError
    if known := _UNTRUSTED if isinstance(error, errors.NonRetryableTlsError) else _BY_CODE.get(code):
        text, kind = known.text, known.kind
    elif state.startswith(_OF_STATEMENTS):
        text = shortened(" ".join(message.split()), _LONGEST_QUOTE)
        kind = MissingObjectError if code == _MISSING else TerminalError
    elif state.startswith(("22", "23")) and code in _OF_VALUES:
        text = "Snowflake refused a value (values are never shown)"
    elif state.startswith(_TRANSIENT_STATES) or not isinstance(error, errors.ProgrammingError):
        text, kind = "Snowflake could not be reached, or could not answer", TransientError
    else:
        text = "Snowflake refused; its query history says why"
    facts = [f"error {code:06}"] * (code > 0) + [f"query {error.sfqid}"] * bool(error.sfqid)
    return Cause(text + f" [{', '.join(facts)}]" * bool(facts), kind)


def explain_refusal(error: errors.Error) -> Cause:
    """Explain a failed login. The connector passes on the server's words, but not always its code."""
    message = (error.raw_msg or "").lower()
    if isinstance(error, errors.NonRetryableTlsError):
        return _UNTRUSTED
    given = 390144 if error.errno in _OF_KEYS else error.errno
    for code, (sign, text) in _OF_LOGINS.items():
        if given == code or sign in message:
            return Cause(text)
    if type(error) is errors.DatabaseError or isinstance(
        error, errors.ProgrammingError | errors.ForbiddenError
    ):
        return Cause("the login was refused; check `account` and `user`, and Snowflake's login history")
    return Cause("Snowflake could not be reached; check `account` and `url`", TransientError)
