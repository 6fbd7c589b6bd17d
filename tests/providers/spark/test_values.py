"""Awkward values give on Spark what they give on DuckDB. One session serves all the queries."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import select
from patternops_core.sql.measures import records
from patternops_core.testing.conformance import tables
from patternops_core.testing.conformance.bench import Bench
from tests.support.mixed_types import MixedTypes
from tests.support.spark import MARKS, local_engine

pytestmark = MARKS

QUERIES = yaml.safe_load(Path(__file__).with_name("spark_queries.yaml").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    root, stages = tmp_path_factory.mktemp("values"), {"things": tables.STAGES["things"]}
    bench = Bench(root, {})
    bench.write("base/things.csv", tables.files()["things.csv"])
    bench.run(embedded := bench.plan("base", stages))
    own = Bench(root, {"engine": local_engine()}).plan("base", stages)
    with (
        Workspace(own.environment).backend("Europe/Berlin") as spark,
        Workspace(embedded.environment).backend("Europe/Berlin") as duckdb,
    ):
        yield spark, duckdb


def result(backend, sql):
    backend.bind({"least": (Decimal("2.50"), "decimal(8,2)"), "word": ("it's", "text")})
    things = backend.read(backend.ledger.head("base.things"))
    query = bind_query(parse_query(sql, "p").tree, {"base.things": things})
    rows = backend.view(query, [name for name, _ in backend.describe(query)])
    staged = backend.stage(select(rows.columns, rows))

    def spelt(value):
        return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, default=str)

    found = records(backend, select(staged.columns, staged))
    return staged.columns, sorted([spelt(value) for value in row.values()] for row in found)


@pytest.mark.parametrize("case", QUERIES)
def test_it_gives_what_duckdb_gives(backends, case):
    found, expected = (result(each, QUERIES[case]) for each in backends)

    assert found == expected
    assert expected[1]


class TestMixedTypes(MixedTypes):
    engine = "spark"
