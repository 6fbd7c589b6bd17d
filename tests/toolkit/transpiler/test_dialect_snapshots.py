"""Each dialect's SQL is compared with a stored copy, so that no translation changes unnoticed.

Nothing is run, so a snapshot shows that the SQL is the same, and the engines' own suites that it is right.
`make snapshots` rewrites the files in `snapshots`.
"""

import difflib
import hashlib
import itertools
import os
import re
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import HIDDEN_COLUMNS, MALFORMED, Relation
from patternops_core.definition.columns import Column
from patternops_core.definition.types import PLAIN_TYPES
from patternops_core.gate.types.inference import infer_types
from patternops_core.sql import build, constraints, conversion, local_formats, masks, nested
from patternops_core.sql.analysis import WINDOW_PARAMETERS, parse_query
from patternops_core.sql.binding import NOW, bind_query
from patternops_core.testing.conformance import tables
from patternops_core.testing.conformance.engines import QUERIES
from patternops_core.toolkit.transpiler.dialects import databricks
from patternops_core.toolkit.transpiler.dialects.athena import compiler as athena
from patternops_core.toolkit.transpiler.dialects.athena.compiler import AthenaCompiler
from patternops_core.toolkit.transpiler.dialects.databricks import DatabricksCompiler
from patternops_core.toolkit.transpiler.dialects.flink import compiler as flink
from patternops_core.toolkit.transpiler.dialects.flink.compiler import FlinkCompiler
from patternops_core.toolkit.transpiler.dialects.postgres import compiler as postgres
from patternops_core.toolkit.transpiler.dialects.postgres.compiler import PostgresCompiler
from patternops_core.toolkit.transpiler.dialects.snowflake import compiler as snowflake
from patternops_core.toolkit.transpiler.dialects.snowflake.compiler import SnowflakeCompiler
from patternops_core.toolkit.transpiler.dialects.spark import compiler as spark
from patternops_core.toolkit.transpiler.dialects.spark.compiler import SparkCompiler
from patternops_core.toolkit.transpiler.queries import render_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import Table, UnsupportedError

TESTS = Path(__file__).parents[2]
SNAPSHOTS = Path(__file__).with_name("snapshots")
HEADER = "Written by `make snapshots`. Do not edit it by hand.\n"
LONGEST_SHOWN = 8000
WIDTH = 160
LINE = re.compile(rf".{{0,{WIDTH - 1}}}\S(?= )|.*?\S(?= )")
DIFF_LINES = 30

ZONE = "Europe/Berlin"
TYPES = (*PLAIN_TYPES, "decimal(10,2)")
TIMES = dict.fromkeys((NOW, *WINDOW_PARAMETERS), "timestamp")
PARAMETERS = {"least": "decimal(8,2)", "word": "text", **TIMES}
BOUND = PARAMETERS | {name: type_ for name, (_, type_) in masks.key_values(b"key").items()}

DATASETS = {f"base.{name}": stage["columns"] for name, stage in tables.STAGES.items()}
RELATIONS = {
    name: Relation(name.removeprefix("base."), columns | dict.fromkeys(sorted(HIDDEN_COLUMNS), "text"))
    for name, columns in DATASETS.items()
}
# The gate's expressions read a column of each type, which is named after it.
BATCH = Relation("batch", {type_: type_ for type_ in TYPES} | {MALFORMED: "boolean"})
TABLES = {each.name: Table(each.name, tuple(each.columns.items())) for each in (*RELATIONS.values(), BATCH)}


def bound(name):
    return f"bound_{name}"


DIALECTS = {
    "athena": (athena, partial(AthenaCompiler, zone=ZONE, bound=bound)),
    "databricks": (databricks, partial(DatabricksCompiler, zone=ZONE, bound=bound)),
    "flink": (flink, partial(FlinkCompiler, zone=ZONE, bound=bound)),
    "postgres": (postgres, PostgresCompiler),
    "snowflake": (snowflake, partial(SnowflakeCompiler, zone=ZONE, bound=bound)),
    "spark": (spark, SparkCompiler),
}
RUN_THE_GATE = ("postgres", "snowflake", "spark")


@cache
def user_queries():
    lists = {"conformance": QUERIES}
    for name, path in (
        ("spark", "providers/spark/spark_queries.yaml"),
        ("databricks", "providers/databricks/on_spark/warehouse_queries.yaml"),
    ):
        lists[name] = yaml.safe_load((TESTS / path).read_text(encoding="utf-8"))
    return {
        f"{name}: {case}": parse_query(sql, "snapshots").tree
        for name, queries in lists.items()
        for case, sql in queries.items()
    }


def gate_expressions():
    text = build.column("text")
    yield "trim", conversion.trimmed(text)
    for type_ in TYPES:
        yield f"{type_} from text", conversion.from_text(text, type_, ZONE)
        yield f"{type_} as text", conversion.as_text(build.column(type_), type_)
    for source, target in (("timestamp", "date"), ("binary", "integer")):
        value = conversion.text_to_convert(build.column(source), source, target, ZONE)
        yield f"text to convert {source} to {target}", value

    yield "local number, tidied", local_formats.tidied(text, "float")
    yield "local number, its currency", local_formats.currency_of(text)
    for mark in ".,":
        yield f"local number with `{mark}`, read", local_formats.standardised(text, "float", mark)
        yield f"local number with `{mark}`, recognised", local_formats.is_number_text(text, mark)
        yield f"local number with `{mark}`, ambiguous", local_formats.is_ambiguous_number(text, mark)
        yield f"local number with `{mark}`, from a number", local_formats.unmistakable(text, mark)
    yield "local date, tidied", local_formats.tidied(text, "date")
    yield "local date, its first number", local_formats.day_or_month(text, 1)
    for order, stated in (("dmy", False), ("mdy", False), ("mdy", True)):
        name = f"local date in {'stated' if stated else 'inferred'} order {order}, read"
        yield name, local_formats.standardised(text, "timestamp", order, stated=stated)
    yield "local time, read", local_formats.standardised(text, "time", None)
    for type_ in ("date", "time"):
        yield f"local {type_}, recognised", local_formats.is_datetime_text(text, type_)

    for mask in ("hash", "partial", "redact"):
        yield f"mask {mask}", masks.masked(text, mask)
    for type_, rules in {
        "text": {"values": ["a", "it's"], "pattern": r"^\w+@\d$", "min_length": 1, "max_length": 9},
        "decimal(10,2)": {"min": "0.50"},
        "timestamp": {"max": "2024-03-31T12:00:00"},
    }.items():
        column = Column.model_validate({"type": type_, **rules})
        for rule in rules:
            yield f"check {rule}", constraints.broken_when(rule, column, build.column(type_), ZONE)
    yield "joined key", build.joined_text([text, text])
    for few in (False, True):
        yield f"distinct among {'few' if few else 'many'}", build.count_distinct(text, among_few=few)

    document = build.column("json")
    yield "path, numbers marked", nested.with_marked_numbers(text)
    yield "path, value", nested.as_cell(nested.at(document, ["a", "0"]), numeric=True, decimal_mark=",")
    yield "path, left out", nested.without(document, ["a", "b"])


def inference_query(decimal_mark):
    sent = []
    backend = SimpleNamespace(fetch=lambda query: sent.append(query) or (None, None, None))
    attempt, batch = SimpleNamespace(backend=backend), SimpleNamespace(relation=BATCH)
    infer_types(attempt, batch, {"text": "text"}, decimal_mark)
    (query,) = sent
    return query


@cache
def gate_queries():
    queries = {name: build.select([build.named(each, "v")], BATCH) for name, each in gate_expressions()}
    queries |= {f"type inference with `{mark}`": inference_query(mark) for mark in ".,"}
    return {f"gate: {name}": query for name, query in queries.items()}


def snapshot(dialect):
    review, make_renderer = DIALECTS[dialect]
    cases = {}
    for name, tree in user_queries().items():
        refusals = [f"refused: {message}" for _, message in review.review_sql(tree, DATASETS, PARAMETERS)]
        cases[name] = "\n".join(refusals) or rendered(make_renderer, bind_query(tree, RELATIONS))
    for name, query in gate_queries().items() if dialect in RUN_THE_GATE else ():
        cases[name] = rendered(make_renderer, query.copy())
    return cases


def rendered(make_renderer, query):
    renderer = make_renderer(lambda node: TABLES[node.name], BOUND)
    # Some dialects number aliases across the process, and Flink's SQL depends on how long they are.
    numbers = itertools.count()
    renderer.fresh_name = lambda: f"t{next(numbers)}"
    try:
        table = render_query(renderer, query, Scope())
    except (UnsupportedError, TerminalError) as error:
        return f"refused in a run: {error}"
    return f"types: {', '.join(type_ for _, type_ in table.columns)}\n{shown(normalised(table.sql))}"


def normalised(sql):
    """Aliases are named by a counter and lambdas' variables by a digest, and neither has any meaning."""
    sql = renumbered(renumbered(sql, "t", "[0-9]+"), "v", "[0-9a-f]{1,8}")
    sql = sql.replace(nested._NUMBER_MARK, "<mark>")
    # Editors and git would change control characters and line ends.
    return "".join(each if each.isprintable() else f"<U+{ord(each):04X}>" for each in sql)


def renumbered(sql, prefix, pattern):
    names = {}
    return re.sub(rf"\b{prefix}{pattern}\b", lambda m: names.setdefault(m[0], f"{prefix}{len(names)}"), sql)


def shown(sql):
    if len(sql) > LONGEST_SHOWN:
        return f"{len(sql)} characters, sha256 {hashlib.sha256(sql.encode()).hexdigest()[:16]}"
    # With a line for each computed output, a change to one does not move the others.
    parts = re.sub(r"(\) as c[0-9]+,) ", "\\1\n", sql).split("\n")
    return "\n".join(line for part in parts for line in wrapped(part))


def wrapped(text):
    """A continued line starts with the space at which it was broken, so none is lost."""
    while len(text) > WIDTH and (line := LINE.match(text)):
        yield line[0]
        text = text[line.end() :]
    yield text


def read(path):
    _, *cases = (path.read_text(encoding="utf-8") if path.exists() else "").split("\n## ")
    return dict(each.removesuffix("\n").split("\n", 1) for each in cases)


def write(path, cases):
    text = HEADER + "".join(f"\n## {name}\n{sql}\n" for name, sql in cases.items())
    path.write_text(text, encoding="utf-8", newline="\n")


def differences(stored, found):
    changed = [name for name in stored | found if stored.get(name) != found.get(name)]
    lines = []
    for name in changed:
        before, after = (each.get(name, "").splitlines() for each in (stored, found))
        diff = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
        lines += [f"## {name}", *(each for each in diff if not each.startswith("@@"))]
    return changed, lines[:DIFF_LINES] + ["…"] * (len(lines) > DIFF_LINES)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_sql_is_as_in_the_snapshot(dialect):
    path, found = SNAPSHOTS / f"{dialect}.txt", snapshot(dialect)
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        write(path, found)

    changed, diff = differences(read(path), found)

    if changed:
        summary = f"{len(changed)} of {len(found)} cases differ from {path.relative_to(TESTS.parent)}."
        advice = "If that is intended, run `make snapshots`, review the diff, and run this engine's suite."
        pytest.fail("\n".join([summary, *diff, advice]), pytrace=False)
