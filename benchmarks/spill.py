"""A join, a window and a sort that do not fit into memory, with nothing protected, beside DuckDB by hand."""

import json
from collections.abc import Iterator

from deltalake import DeltaTable

from benchmarks import orders
from benchmarks.harness import Bench, Ratio, agree, process

_MEMORY = "500MB"
_SQL = """
select a.id, a.email, a.amount, b.status as next_status,
  sum(a.amount) over (partition by a.email order by a.id) as so_far
from {orders} a join {orders} b on b.id = a.id + 1
order by a.email, a.id
"""
_BY_HAND = """
import duckdb, sys
memory, folder, sql = sys.argv[1:]
duckdb.connect(config={"memory_limit": memory, "temp_directory": f"{folder}/spill"}).execute(
    f"copy ({sql}) to '{folder}/plain.parquet'"
)
"""


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, folder, home = bench.sized(10_000_000), bench.folder, bench.folder / "home"
    orders.write_orders(folder / "orders.csv", f"range({rows})", faults=False)
    stages = {
        "orders": {
            "acquire": {"object": "orders.csv"},
            "columns": {"email": {"type": "text", "class": "none"}},
        },
        "joined": {"transform": _SQL.format(orders="orders")},
    }
    (pipeline := folder / "shop.json").write_text(
        json.dumps({"pipeline": "shop", "stages": stages}, indent=1)
    )
    orders.patternops("run", pipeline, "--stage", "orders", home=home)
    profile = f"profiles: {{small: {{engine: {{type: duckdb, memory_limit: {_MEMORY}}}}}}}"
    (folder / "patternops.yaml").write_text(profile)
    by_hand = _SQL.format(orders=f"read_parquet({DeltaTable(home / orders.TABLE).file_uris()})")
    seconds = bench.race(
        {
            "PatternOps": lambda: orders.patternops(
                "run", pipeline, "--stage", "joined", "--force", home=home
            ),
            "DuckDB by hand": lambda: process("python", "-c", _BY_HAND, _MEMORY, folder, by_hand),
        }
    )
    files = {
        "PatternOps": DeltaTable(home / "store/shop/joined").file_uris(),
        "DuckDB": f"{folder}/plain.parquet",
    }
    columns = "id, email, amount, next_status, so_far"
    agree("the rows", {name: orders.digest(each, columns) for name, each in files.items()})
    yield Ratio(f"Join, window and sort {rows:,} rows in {_MEMORY}", *seconds.items(), at_most=1.3)
