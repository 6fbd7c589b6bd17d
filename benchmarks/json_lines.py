"""JSON Lines through types and a commit, beside DuckDB's own reader; and the same records as one document."""

import json
import shutil
from collections.abc import Iterator

import duckdb

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree, process

_TYPES = {
    "id": ("integer", "bigint"),
    "ordered_at": ("timestamp", "timestamptz"),
    **dict.fromkeys(("email", "country", "status"), ("text", "text")),
    "quantity": ("integer", "bigint"),
    **dict.fromkeys(("amount", "discount"), ("decimal(12,2)", "decimal(12,2)")),
}
_BY_HAND = """
import duckdb, json, sys
source, columns, target = sys.argv[1:]
duckdb.read_json(source, columns=json.loads(columns)).write_parquet(target)
"""


def measure(bench: Bench) -> Iterator[Ratio]:
    yield _race(bench, "orders.jsonl", bench.sized(5_000_000), "rows of JSON Lines", at_most=2)
    yield _race(bench, "orders.json", bench.sized(1_000_000), "records of a JSON document")


def _race(bench: Bench, name: str, rows: int, work: str, at_most: float | None = None) -> Ratio:
    source, home, plain = bench.folder / name, bench.folder / "home", bench.folder / "plain.parquet"
    neutral, native = ({column: types[at] for column, types in _TYPES.items()} for at in (0, 1))
    csv = orders.write_orders(bench.folder / "orders.csv", f"range({rows})", faults=False)
    instant = "strftime(ordered_at at time zone 'UTC', '%Y-%m-%dT%H:%M:%SZ') as ordered_at"
    records = f"select * replace ({instant}) from read_csv($csv, types = {native})"
    options = f"format json, array {source.suffix == '.json'}"
    duckdb.execute(f"copy ({records}) to $file ({options})", {"csv": str(csv), "file": str(source)})
    pipeline = bench.folder / "shop.yaml"
    stage = {"acquire": {"object": name}, "columns": neutral}
    pipeline.write_text(json.dumps({"pipeline": "shop", "stages": {"orders": stage}}))

    def ours() -> Cost:
        shutil.rmtree(home, ignore_errors=True)
        return orders.patternops("run", pipeline, home=home)

    def by_hand() -> Cost:
        return process("python", "-c", _BY_HAND, source, json.dumps(native), plain)

    seconds = bench.race({"PatternOps": ours, "DuckDB's `read_json`": by_hand})
    files = {"PatternOps": f"{home / orders.TABLE}/part-*.parquet", "DuckDB": str(plain)}
    agree("the rows", {who: orders.digest(each, orders.COLUMNS) for who, each in files.items()})
    return Ratio(f"Acquire {rows:,} {work}", *seconds.items(), at_most=at_most)
