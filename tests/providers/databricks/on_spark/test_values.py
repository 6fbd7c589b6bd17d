"""A warehouse has its own zone and Spark's defaults, and still gives what DuckDB gives."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.build import select
from patternops_core.sql.measures import records
from patternops_core.testing.conformance import tables
from patternops_core.testing.conformance.bench import Bench
from tests.support.remote_engines import sessions

pytestmark = pytest.mark.databricks

QUERIES = yaml.safe_load(Path(__file__).with_name("warehouse_queries.yaml").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def backends(tmp_path_factory, shared_profile):
    root, stages = tmp_path_factory.mktemp("values"), {"things": tables.STAGES["things"]}
    bench = Bench(root, {"store": shared_profile["store"]})
    bench.write("base/things.csv", tables.files()["things.csv"])
    bench.run(bench.plan("base", stages))
    own = Bench(root, shared_profile).plan("base", stages)
    with sessions(own.environment, "Europe/Berlin") as both:
        yield both


def result(backend, things, sql):
    backend.bind({"least": (Decimal("2.50"), "decimal(8,2)"), "word": ("it's", "text")})
    query = bind_query(parse_query(sql, "p").tree, {"base.things": backend.read(things)})
    rows = backend.view(query, [name for name, _ in backend.describe(query)])

    def spelt(value):
        return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, default=str)

    found = records(backend, select(rows.columns, backend.stage(select(rows.columns, rows))))
    return rows.columns, sorted([spelt(value) for value in row.values()] for row in found)


@pytest.mark.parametrize("case", QUERIES)
def test_it_gives_what_duckdb_gives(backends, case):
    things = backends[1].ledger.head("base.things")

    found, expected = (result(each, things, QUERIES[case]) for each in backends)

    assert found == expected
    assert expected[1]
