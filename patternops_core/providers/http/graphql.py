"""GraphQL over HTTP: its cursor connections, and the errors that it reports in a success."""

import re
from typing import Any, cast

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.requests import Body
from patternops_core.providers.http.page import Page, value_at

_OPERATION = re.compile(r"(?:\s|#[^\n]*\n)*(?:(?:query|fragment)\b[^{]*)?\{\s*[A-Za-z_.#]")
_AFTER = re.compile(r"\bafter\s*:\s*\$(\w+)")
_CODE = re.compile(r"[A-Za-z_]{3,40}")


def is_graphql(body: Body | None) -> bool:
    return bool(body and isinstance(text := body.get("query"), str) and _OPERATION.match(text))


def cursor_variable(body: Body | None) -> str | None:
    """Find the path of the one variable that the query passes as `after`."""
    names = set(_AFTER.findall(str(body.get("query")))) if body else set()
    return f"variables.{names.pop()}" if len(names) == 1 else None


def lacks_object(body: Body | None, page: Page) -> bool:
    """Say whether what would hold the records is null, which is how GraphQL says that it is not found."""
    return None in page.holders[:-1] and is_graphql(body)


def end_cursor(page: Page, subject: str) -> str | None:
    """Read the `pageInfo` beside the records. None if this is the last page."""
    info = value_at(page.holders[-2], "pageInfo") if page.steps else None
    if not isinstance(info, dict) and not (page.records and page.steps[-1:] in (["nodes"], ["edges"])):
        return None
    has_next, cursor = value_at(info, "hasNextPage"), value_at(info, "endCursor")
    if has_next is False:
        return None
    if has_next is not True or not (cursor and isinstance(cursor, str)):
        raise TerminalError(
            f"{subject} does not say whether there is more; select `pageInfo {{ hasNextPage endCursor }}` "
            f"beside `{page.steps[-1]}`"
        )
    return cast(str, cursor)


def first_error(envelope: Any) -> str:
    """Give the first error's code, and its place in the query. Its message may quote a value."""
    error = value_at(envelope, "errors.0")
    codes = (value_at(error, path) for path in ("extensions.code", "type"))
    told = [each for each in codes if isinstance(each, str) and _CODE.fullmatch(each)][:1]
    line, column = (str(value_at(error, f"locations.0.{key}")) for key in ("line", "column"))
    if line.isdecimal() and column.isdecimal():
        told.append(f"at line {line}, column {column} of the query")
    return f" ({' '.join(told)})" if told else ""
