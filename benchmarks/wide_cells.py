"""Peak memory of publishing long texts under a 1 GB limit, to files and to a PostgreSQL table."""

import json
from collections.abc import Iterator

import duckdb

from benchmarks import orders
from benchmarks.harness import Bench, Ratio, agree
from benchmarks.postgres import own_server

_CELL = "array_to_string([md5(concat(range, '-', part)) for part in range(625)], '')"
"""20 kB that compress little."""
_LIMIT = ("the limit", 1.5)


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, folder, home = bench.sized(100_000), bench.folder, bench.folder / "home"
    duckdb.execute(f"copy (select range as id, {_CELL} as body from range({rows})) to '{folder}/notes.csv'")
    digest = "select count(*), md5(string_agg(md5(body), '' order by id)) from "
    expected = duckdb.execute(f"{digest} '{folder}/notes.csv'").fetchone()
    columns = {"id": "integer", "body": {"type": "text", "class": "none"}}
    stages = {
        "notes": {"acquire": {"object": "notes.csv"}, "columns": columns},
        "parquet": {"publish": {"dataset": "notes", "object": "copied.parquet"}},
        "csv": {"publish": {"dataset": "notes", "object": "copied.csv"}},
        "table": {
            "publish": {"dataset": "notes", "to": "shop", "object": "copied", "write": {"mode": "replace"}}
        },
    }
    (pipeline := folder / "shop.json").write_text(
        json.dumps({"pipeline": "shop", "stages": stages}, indent=1)
    )
    with own_server() as server:
        profile = {
            "engine": {"type": "duckdb", "memory_limit": "1GB"},
            "connections": {"shop": {"type": "postgres", "url": server.url}},
        }
        (folder / "patternops.yaml").write_text(json.dumps({"profiles": {"dev": profile}}))
        orders.patternops("run", pipeline, "--stage", "notes", home=home)
        for stage, place in {"parquet": "a Parquet file", "csv": "a CSV file", "table": "a table"}.items():
            run = orders.patternops("run", pipeline, "--stage", stage, home=home)
            if stage == "table":
                published = server.execute(f"{digest} copied")
            else:
                published = duckdb.execute(f"{digest} '{folder}/copied.{stage}'").fetchone()
            agree("the rows", {"the source": expected, place: published})
            work = f"Peak memory, publishing {rows:,} cells of 20 kB to {place}"
            yield Ratio(work, ("PatternOps", run.peak / 1e9), _LIMIT, at_most=1, unit="GB")
