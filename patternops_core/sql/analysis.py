"""Parses a user's SQL, finds what it reads, and checks that it is portable, repeatable and not too deep."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError, UnsupportedError
from sqlglot.tokenizer_core import Token, TokenType

from patternops_core.contracts.plan import dataset_name
from patternops_core.definition.limits import (
    MAX_SQL_CHAIN,
    MAX_SQL_CHARACTERS,
    MAX_SQL_DEPTH,
    MAX_SQL_NESTING,
)
from patternops_core.sql.clauses import unsupported
from patternops_core.sql.dialect import AGGREGATES, as_written, parse

_TAKES_A_LAMBDA = re.compile(r"(list_|array_)?(transform|apply|filter|reduce)|columns", re.IGNORECASE)
_EXPONENT_BEFORE_A_SIGN = re.compile(r"[0-9_.]+[eE][0-9_]+(?=[+-])")
_BEFORE_AN_ARGUMENT = (TokenType.L_PAREN, TokenType.COMMA)


_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_FRAMES_FOR_A_BRACKET = 40
_FRAMES_FOR_A_NODE = 6
_FRAMES_OF_CALLERS = 500
_SPLIT = "split it into CTEs or stages"


WINDOW_PARAMETERS = ("window_start", "window_end")

_TABLE_FUNCTIONS = frozenset({"json_each", "json_tree", "unnest"})
_RANDOM = re.compile(r"random|rand|setseed|uuid|uuidv[47]|gen_random_uuid|nextval|currval|setval")
_ENVIRONMENT = re.compile(
    r"get(variable|env)|current_(?!date$|time$|timestamp$|localtime).*|session_user|user|version|in_search_path"
    r"|(pg|duckdb|txid|has)_.*|json_(de)?serialize_.*|stats|sleep_ms|write_log|vector_type"
)
_ONE_SELECT = "write exactly one SELECT"

# sqlglot logs the statements that it cannot parse; we report them ourselves.
logging.getLogger("sqlglot").addFilter(lambda record: "Falling back to parsing" not in record.getMessage())


@dataclass(frozen=True)
class SqlIssue:
    offset: int
    message: str


_TOO_DEEP = SqlIssue(0, "the SQL is nested too deeply; split it into CTEs or stages")


@dataclass(frozen=True)
class ParsedSql:
    text: str
    tree: exp.Expr | None
    """Shared through a cache, so copy it before changing it. None if the text does not parse."""
    issues: tuple[SqlIssue, ...]
    datasets: dict[str, int]
    """Each dataset that it reads, with the offset of its first mention."""
    parameters: dict[str, int]


@lru_cache(maxsize=2048)
def parse_query(text: str, pipeline: str, *, repeatable: bool = True) -> ParsedSql:
    """Parse a SELECT. Bare table names are stages of `pipeline`."""
    tree, issue = _parse(text)
    if tree is not None and not isinstance(tree, exp.Query):
        fix = (
            "write `select * from stage pivot (… for … in (…))`"
            if isinstance(tree, exp.Pivot)
            else _ONE_SELECT
        )
        tree, issue = None, SqlIssue(0, f"this is not a SELECT; {fix}")
    if tree is None:
        return ParsedSql(text, None, (issue,) if issue else (), {}, {})
    issues = list(_common_issues(tree, text, repeatable))
    datasets: dict[str, int] = {}
    sources = (node for node in tree.walk() if isinstance(node, exp.Table | exp.Lateral))
    for source in sorted(sources, key=offset_of):
        if isinstance(source.parent, exp.Into):  # Refused above.
            continue
        if message := _source_issue(source):
            issues.append(SqlIssue(offset_of(source), message))
        elif (
            isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier) and not _is_cte(source)
        ):
            source.meta["dataset"] = dataset_name(
                ".".join(part.name for part in source.parts).lower(), pipeline
            )
            datasets.setdefault(source.meta["dataset"], offset_of(source))
    issues = issues or _unsupported_issues(tree, text)
    return ParsedSql(text, tree, tuple(issues), datasets, _parameters(tree, text))


@lru_cache(maxsize=2048)
def parse_predicate(text: str) -> ParsedSql:
    """Parse a condition on one row."""
    tree, issue = _parse(text)
    if tree is not None:
        # Besides their meaning, these could make the engine spill values that are still to be masked.
        wide = (exp.Query, exp.AggFunc, exp.Window, exp.Star, exp.Columns, exp.Explode)
        beyond_row = next(
            (n for n in tree.walk() if isinstance(n, wide) or function_name(n) in AGGREGATES), None
        )
        if beyond_row or not isinstance(tree, exp.Condition | exp.Dot):
            message = "a check is a condition on one row; for more, use `unique`, `references` or `row_count`"
            tree, issue = None, SqlIssue(offset_of(beyond_row) if beyond_row else 0, message)
        elif quantifier := next(filter(is_quantifier, tree.walk()), None):  # DuckDB makes a subquery of it.
            message = "ANY and ALL cannot be used on one row; use IN, or list_contains()"
            tree, issue = None, SqlIssue(offset_of(quantifier), message)
    if tree is None:
        return ParsedSql(text, None, (issue,) if issue else (), {}, {})
    issues = list(_common_issues(tree, text, True)) or _unsupported_issues(tree, text)
    return ParsedSql(text, tree, tuple(issues), {}, _parameters(tree, text))


def columns_in(predicate: str | None) -> set[str]:
    tree = parse_predicate(predicate).tree if predicate else None
    return {each.parts[0].name.lower() for each in tree.find_all(exp.Column)} if tree else set()


def dataset_of(node: exp.Expr) -> str | None:
    """The dataset that a table in a parsed query stands for."""
    return node.meta.get("dataset") if isinstance(node, exp.Table) else None


def sources_of(select: exp.Expr) -> Iterator[exp.Expr]:
    """What a SELECT reads from, with bracketed joins flattened."""
    origin = select.args.get("from_")
    pending = [origin.this] if origin else []
    pending += [join.this for join in select.args.get("joins") or []] + (select.args.get("laterals") or [])
    while pending:
        source = pending.pop(0)
        pending[:0] = [join.this for join in source.args.get("joins") or []]
        if isinstance(source, exp.Subquery) and not source.alias and isinstance(source.unnest(), exp.Table):
            pending.insert(0, source.this)
        else:
            yield source


def function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def is_quantifier(node: exp.Expr) -> bool:
    """ANY, SOME or ALL after a comparison. The parser takes some of their forms for calls."""
    return isinstance(node, exp.Any | exp.All) or function_name(node) in ("all", "some")


def is_aggregate(node: exp.Expr) -> bool:
    return isinstance(node, exp.AggFunc) or function_name(node) in AGGREGATES


def is_users(node: exp.Expr) -> bool:
    """Whether a user wrote this cast, `||` or call, and not the gate."""
    return "users" in node.meta


def offset_of(node: exp.Expr) -> int:
    return min((part.meta["start"] for part in node.walk() if "start" in part.meta), default=0)


def _parse(text: str) -> tuple[exp.Expr | None, SqlIssue | None]:
    if len(text) > MAX_SQL_CHARACTERS:
        return None, SqlIssue(0, f"the SQL is over the limit of {MAX_SQL_CHARACTERS:,} characters; split it")
    if template := re.search(r"\{\{ *(ref|source|var|ds|params)\b|\{% *(if|for|set)\b", text):
        return None, SqlIssue(
            template.start(), "there is no templating; name stages plainly, and values as `$name`"
        )
    try:
        _admit_tokens(tokens := _tokenize(text))
        statements = parse(tokens, text)
        for statement in statements:
            _admit_tree(statement)
    except TooDeepError as error:
        return None, SqlIssue(error.offset, str(error))
    except UnsupportedError as error:
        return None, _lost(error)
    except ParseError as error:
        return None, _syntax_issue(text, error)
    except SqlglotError:
        return None, SqlIssue(0, "the SQL does not parse; look for a quote or a comment that is left open")
    except RecursionError:
        return None, _TOO_DEEP
    if not statements:
        return None, SqlIssue(0, "there is no SQL here; write it, or remove the key")
    if len(statements) > 1:
        return None, SqlIssue(offset_of(statements[1]), f"this is a second statement; {_ONE_SELECT}")
    for node in statements[0].find_all(exp.Cast, exp.DPipe, exp.Anonymous):
        node.meta["users"] = True
    return statements[0], None


def _lost(error: UnsupportedError) -> SqlIssue:
    return SqlIssue(0, f"part of this SQL would lose its meaning ({error}); write it another way")


def _unsupported_issues(tree: exp.Expr, text: str) -> list[SqlIssue]:
    """Find the first clause that would not be honoured. Those inside it would only repeat the message."""
    for node, message in unsupported(tree, text):
        return [SqlIssue(offset_of(node), message)]
    try:
        as_written(tree)
    except UnsupportedError as error:
        return [_lost(error)]
    return []


def _syntax_issue(text: str, error: ParseError) -> SqlIssue:
    first = error.errors[0] if error.errors else {}
    if "recursion" in str(error):
        return _TOO_DEEP
    near = first.get("highlight") or ""
    line_start = sum(len(line) + 1 for line in text.split("\n")[: (first.get("line") or 1) - 1])
    what = re.split(r" but got| for <class|\. Line", first.get("description") or "invalid SQL")[0]
    return SqlIssue(
        max(0, line_start + (first.get("col") or 0) - len(near)),
        f"the SQL does not parse near `{near[:40]}` ({what.lower()}); "
        "fix it, and put double quotes round a name that is a SQL keyword",
    )


def _common_issues(tree: exp.Expr, text: str, repeatable: bool) -> Iterator[SqlIssue]:
    for node in tree.walk():
        name = function_name(node)
        if isinstance(
            node, exp.DDL | exp.DML | exp.Command | exp.Into | exp.Describe | exp.Summarize | exp.Show
        ):
            yield SqlIssue(offset_of(node), f"SQL here can only read rows; {_ONE_SELECT}")
        elif _ENVIRONMENT.fullmatch(name):
            yield SqlIssue(offset_of(node), f"`{name}()` depends on the engine; use a parameter instead")
        elif isinstance(node, exp.Placeholder) and not node.name[:1].isalpha():
            yield SqlIssue(_find(r"\?|\$[\d_]", text), "a parameter needs a name; write `$name`")
        elif repeatable and (issue := _unrepeatable(node, name, text)):
            yield issue


def _unrepeatable(node: exp.Expr, name: str, text: str) -> SqlIssue | None:
    varies = "gives other rows each time"
    if _RANDOM.fullmatch(name):
        spelt = re.match(r"\w*", text[offset_of(node) :])
        return SqlIssue(
            offset_of(node), f"`{spelt[0] if spelt else name}()` {varies}; hash a key with md5() instead"
        )
    if isinstance(node, exp.TableSample):
        return SqlIssue(_find(r"\b(table)?sample\b", text), f"sampling {varies}; filter on a key instead")
    if isinstance(node, exp.Limit | exp.Fetch | exp.Offset) and not _is_ordered(node.parent):
        keyword = [
            m.start() for m in re.finditer(r"(?i)\b(limit|offset|fetch)\b", text[: offset_of(node) or None])
        ]
        return SqlIssue(keyword[-1] if keyword else 0, f"LIMIT without ORDER BY {varies}; add an ORDER BY")
    if isinstance(node, exp.Distinct) and node.args.get("on") and not _is_ordered(node.parent):
        return SqlIssue(offset_of(node), f"DISTINCT ON without ORDER BY {varies}; add an ORDER BY")
    return None


def _is_ordered(query: exp.Expr | None) -> bool:
    # Under EXISTS it does not matter which rows there are.
    return query is not None and bool(query.args.get("order") or isinstance(query.parent, exp.Exists))


def _source_issue(source: exp.Table | exp.Lateral) -> str | None:
    inner = source.this
    if isinstance(inner, exp.Subquery | exp.Unnest | exp.Values) or function_name(inner) in _TABLE_FUNCTIONS:
        return None
    fix = "SQL reads stages by name, so bring files in with an `acquire` stage"
    if function_name(inner) in ("range", "generate_series"):
        return (
            f"`{function_name(inner)}` cannot be read as a table; write `unnest({function_name(inner)}(…))`"
        )
    if not isinstance(source, exp.Table) or not isinstance(inner, exp.Identifier):
        return f"the only table functions allowed are unnest, json_each and json_tree; {fix}"
    if re.search(r"[./\\:*]", inner.name) and not _is_cte(source):
        return f"`{inner.name}` is a file name; {fix}"
    if source.catalog:
        return "a table is `stage` or `pipeline.stage`, with nothing more"
    return None


def _is_cte(source: exp.Table) -> bool:
    if source.db:
        return False
    node: exp.Expr = source
    while parent := node.parent:
        visible = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (node.index or 0) + bool(parent.args.get("recursive"))]
        elif (ctes := parent.args.get("with_")) and ctes is not node:
            visible = ctes.expressions
        if any(cte.alias.lower() == source.name.lower() for cte in visible):
            return True
        node = parent
    return False


def _parameters(tree: exp.Expr, text: str) -> dict[str, int]:
    names = (node.name for node in tree.find_all(exp.Placeholder) if node.name[:1].isalpha())
    return {name: _find(rf"[$:]{re.escape(name)}\b", text) for name in names}


def _find(pattern: str, text: str) -> int:
    match = re.search(pattern, text, re.IGNORECASE)
    return match.start() if match else 0


def _tokenize(text: str) -> list[Token]:
    """Split SQL into tokens, correcting where sqlglot would read it otherwise than DuckDB."""
    tokens = DuckDB().tokenize(text)
    # sqlglot takes `1e3+1` for one number.
    while ends := [
        token.start + number.end()
        for token in tokens
        if token.token_type == TokenType.NUMBER
        and (number := _EXPONENT_BEFORE_A_SIGN.match(text[token.start : token.end + 1]))
    ]:
        text = " ".join(text[start:end] for start, end in pairwise([0, *ends, len(text)]))
        tokens = DuckDB().tokenize(text)
    for token, following in pairwise(tokens):
        # The parser rewrites these on the spot, and not faithfully.
        if token.token_type == TokenType.PIPE_GT:
            raise UnsupportedError("the pipe `|>`")
        if (token.token_type, following.token_type) == (TokenType.WITH, TokenType.OFFSET):
            raise UnsupportedError("`WITH OFFSET` counts from 0, and `WITH ORDINALITY` from 1")
    return _without_false_lambdas(tokens)


def _without_false_lambdas(tokens: list[Token]) -> list[Token]:
    """Keep `f(doc -> 'a')` a JSON lookup. After a `+`, which it drops, the parser sees no lambda."""
    kept: list[Token] = []
    calls: list[int] = []
    for at, token in enumerate(tokens):
        if token.token_type == TokenType.L_PAREN:
            calls.append(at)
        elif token.token_type == TokenType.R_PAREN:
            del calls[-1:]
        elif (
            token.token_type == TokenType.ARROW and calls and tokens[at - 2].token_type in _BEFORE_AN_ARGUMENT
        ):
            is_path = at + 1 < len(tokens) and tokens[at + 1].text.startswith("$") and calls[-1] == at - 2
            if is_path or not _TAKES_A_LAMBDA.fullmatch(tokens[calls[-1] - 1].text):
                kept.insert(-1, Token(TokenType.PLUS, "+", token.line, token.col, token.start, token.end))
        kept.append(token)
    return kept


class TooDeepError(Exception):
    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(f"the SQL is nested too deeply, with over {reason}")
        self.offset = offset


def _admit_tokens(tokens: Sequence[Token]) -> None:
    """Check the nesting of brackets and CASE, before the parser follows it."""
    depth = deepest = 0
    for token in tokens:
        depth = max(0, depth + (token.token_type in _OPENING) - (token.token_type in _CLOSING))
        deepest = max(deepest, depth)
        if depth > MAX_SQL_NESTING:
            raise TooDeepError(f"{MAX_SQL_NESTING} levels of brackets and CASE; {_SPLIT}", token.start)
    _make_room(deepest * _FRAMES_FOR_A_BRACKET)


def _admit_tree(tree: exp.Expr) -> None:
    """Check the length of chains such as `a + b + c`, which the parser reads in a loop."""
    pending, deepest = [(tree, 0, 0)], 0
    while pending:
        node, links, depth = pending.pop()
        if links > MAX_SQL_CHAIN:
            raise TooDeepError(f"{MAX_SQL_CHAIN:,} of AND, OR or UNION in a row; use IN, VALUES or a join")
        if depth > MAX_SQL_DEPTH:
            raise TooDeepError(f"{MAX_SQL_DEPTH} operations on one value; {_SPLIT}")
        deepest = max(deepest, links + depth)
        # DuckDB makes one list of these, and so takes many more of them.
        is_link = isinstance(node, exp.Connector | exp.Union)
        pending += ((child, links + is_link, depth + (not is_link)) for child in node.iter_expressions())
    _make_room(deepest * _FRAMES_FOR_A_NODE)


def _make_room(frames: int) -> None:
    """Raise the recursion limit for good, since the tree is walked again later, by any thread."""
    if sys.getrecursionlimit() < frames + _FRAMES_OF_CALLERS:
        sys.setrecursionlimit(frames + _FRAMES_OF_CALLERS)
