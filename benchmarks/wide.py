"""A CSV file of very many undeclared columns: the time that each takes, and the memory."""

import shutil
from collections.abc import Iterator

import pyarrow.parquet as pq

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree

_ROWS = 1000


def measure(bench: Bench) -> Iterator[Ratio]:
    few, many = bench.sized(500), bench.sized(2000)
    costs = {width: _load(bench, width) for width in (few, many)}
    each = {f"of {width:,}": 1000 * bench.seconds(costs[width]) / width for width in (many, few)}
    yield Ratio(f"One undeclared column of {_ROWS:,} rows", *each.items(), at_most=1.1, unit="ms")
    peak = ("PatternOps", costs[many].peak / 1e9)
    yield Ratio(f"Peak memory with {many:,} columns", peak, ("the limit", 1), at_most=1, unit="GB")


def _load(bench: Bench, width: int) -> Cost:
    def cell(row: int, place: int) -> str:
        kinds = row * place, f"{row}.{place % 90 + 10}", f"word{row % 50}", f"2026-01-{row % 28 + 1:02}"
        return str(kinds[place % 4])

    names, home = [f"c{place}" for place in range(width)], bench.folder / "home"
    rows = [[cell(row, place) for place in range(width)] for row in range(_ROWS)]
    (bench.folder / "wide.csv").write_text("".join(",".join(row) + "\n" for row in [names, *rows]))
    pipeline = bench.folder / "shop.yaml"
    pipeline.write_text("pipeline: shop\nstages:\n  orders: {acquire: {object: wide.csv}}\n")
    shutil.rmtree(home, ignore_errors=True)
    cost = orders.patternops("run", pipeline, home=home)
    stored = pq.read_table(list(map(str, (home / orders.TABLE).glob("part-*.parquet"))), columns=names)
    texts = [list(map(str, row.values())) for row in stored.to_pylist()]
    agree("the rows", {"PatternOps": sorted(texts), "the file": sorted(rows)})
    agree("the types", {"PatternOps": len(set(stored.schema.types)), "the file": min(4, width)})
    return cost
