"""Reads DuckDB's paths into JSON, where they are written out and lead to one value."""

import re

from sqlglot import exp

from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError

JSON_ARROWS: dict[type[exp.Expr], str] = {
    exp.JSONExtract: "json_extract this expression",
    exp.JSONExtractScalar: "json_extract_string this expression",
}
"""The operators `->` and `->>`, for a dialect's `call_classes`."""

Step = tuple[str | None, int | None]
"""The key to take of an object, and the place to take of a list."""
_STEP = re.compile(r'\.([^.\["*][^.\[]*)|\."([^"\\]+)"|\[#?(-[1-9][0-9]{0,8})\]|\[([0-9]{1,9})\]')


def steps_of(path: Term) -> list[Step]:
    written = path.constant
    if isinstance(written, int) and abs(written) < 10**9:
        return [(None, written)]
    if isinstance(written, str) and written.startswith("/"):
        keys = (each.replace("~1", "/").replace("~0", "~") for each in written.split("/")[1:])
        return [(key, int(key) if re.fullmatch("0|[1-9][0-9]{0,8}", key) else None) for key in keys]
    if isinstance(written, str) and re.fullmatch(rf"\$(?:{_STEP.pattern})*", written):
        return [
            (plain or in_quotes, None) if plain or in_quotes else (None, int(back or place))
            for plain, in_quotes, back, place in _STEP.findall(written)
        ]
    if isinstance(written, str) and re.fullmatch(r'[^$"\\*]+', written):
        return [(written, None)]
    raise UnsupportedError("this JSON path", "write it out and without wildcards, like '$.items[0].name'")
