"""What went wrong in PostgreSQL, told from its codes and names. Its messages quote rows and URLs."""

import re
from typing import Any

from patternops_core.contracts import database_urls
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.toolkit.database.session import LOST, Cause

# Lost connections, deadlocks, lack of resources, locks, shutdowns and I/O.
_TRANSIENT = ("08", "40", "53", "55P03", "55006", "57", "58", "25P03", "72")
NUL_IN_TEXT = "a text holds a NUL character, or is not UTF-8; remove those with replace()"
_FIX_ROWS = "catch such rows with a check, or change the table, as when the key has changed"
_BY_STATE = {
    "22001": f"a text is too long for its column; {_FIX_ROWS}",
    "22003": f"a number is too large for its column; {_FIX_ROWS}",
    "22021": NUL_IN_TEXT,
    "22P05": "a text holds a character that the database cannot store, such as NUL; remove it",
    "22": f"a value does not fit its type; {_FIX_ROWS}",
    "23502": "a NULL is not allowed; make the column `required`, or give the table's column a default",
    "23503": "a foreign key would be broken; publish the tables in order, or use `merge`",
    "23505": "a unique key would be doubled; publish with `merge` on that key, or drop it if it is outdated",
    "23": f"a row breaks a constraint; {_FIX_ROWS}",
    "25006": "it may not write here; publish to the primary, and read only views that write nothing",
    "3F000": "no schema on the search path exists; name one, as `schema.table`",
    "40": "it collided with another transaction",
    "42501": "permission denied; grant the role what it lacks",
    "42601": "the statement has a syntax error",
    "42703": "a column that it names does not exist",
    "42883": "no function or procedure has that name and those types of argument",
    "42809": "it is not a table; publish to the table behind it",
    "42P01": "a table that it needs does not exist; create it",
    "53100": "the server's disk is full",
    "53": "the server is short of memory or connections",
    "54": "a key is too long for its index, or there are too many columns",
    "55P03": "another transaction held a lock for too long",
    "57014": "the query was cancelled, perhaps by the server's `statement_timeout`",
    "57": LOST.text,
    "08": LOST.text,
    "P0": "a trigger or a function raised an error; the server's log has its message",
}
_COPIED_COLUMN = re.compile(r"COPY [^,\n]*, line [0-9]+, column (\w+): ")

# libpq gives no code for a failure to connect.
_REFUSALS = {
    "authentication failed": "the user or the password was refused; fix `url`",
    "no password supplied": "the server asks for a password; add it to `url`",
    "pg_hba.conf": "the server's pg_hba.conf does not let this user in from here; add a line for it",
    "permission denied for database": "permission denied; grant the role CONNECT on the database",
    "not permitted to log in": "the role may not log in; give it LOGIN",
    "does not exist": "the database or the role does not exist; create it, or fix `url`",
    "invalid ": "one of the parameters in `url` is not valid; fix it",
}
_OUTAGES = {
    "timeout expired": "the server did not answer within `connect_timeout`",
    "Connection refused": "nothing listens at the host and port in `url`",
    "resolve host": "the host in `url` is not known",
    "translate host": "the host in `url` is not known",
    "too many": "the server has no connection to spare",
    "the database system is": "the server is starting or stopping",
}


def explain_refusal(error: Any) -> Cause:
    if about_tls := database_urls.tls_refusal(str(error)):
        return Cause(about_tls)
    for kind, causes in ((TerminalError, _REFUSALS), (TransientError, _OUTAGES)):
        for sign, text in causes.items():
            if sign in str(error):
                return Cause(text, kind)
    return Cause("the server could not be reached; check `url`", TransientError)


def explain(error: Any) -> Cause | None:
    """Explain an error by its SQLSTATE. Give None if it did not come from the server."""
    details = getattr(error, "diag", None)
    if not (details and (state := details.sqlstate)):
        return None
    text = _BY_STATE.get(state) or _BY_STATE.get(state[:2], "the server refused; its log says why")
    if state == "42501" and details.source_function == "aclcheck_error":  # This one holds only a name.
        text = f"{details.message_primary}; grant the role what it lacks"
    copied = _COPIED_COLUMN.match(details.context or "")
    names = {"constraint": details.constraint_name, "column": details.column_name or (copied and copied[1])}
    facts = [f"SQLSTATE {state}", *(f"{what} `{name}`" for what, name in names.items() if name)]
    fault, _, fix = text.partition("; ")
    told = f"{fault} ({', '.join(facts)})" + (f"; {fix}" if fix else "")
    return Cause(told, TransientError if state.startswith(_TRANSIENT) else TerminalError)
