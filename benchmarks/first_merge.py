"""The first load of a `merge`, beside an `append` of the same rows, at two sizes."""

import shutil
from collections.abc import Iterator
from functools import partial

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree

_WRITES = {"merge": "{mode: merge, key: id}", "append": "append"}


def measure(bench: Bench) -> Iterator[Ratio]:
    def load(mode: str) -> Cost:
        shutil.rmtree(bench.folder / mode, ignore_errors=True)
        pipeline = orders.write_pipeline(bench.folder, "orders.csv", more=f"write: {_WRITES[mode]}")
        return orders.patternops("run", pipeline, home=bench.folder / mode)

    for rows in (bench.sized(5_000_000), bench.sized(10_000_000)):
        orders.write_orders(bench.folder / "orders.csv", f"range({rows})")
        seconds = bench.race({mode: partial(load, mode) for mode in _WRITES})
        files = {mode: f"{bench.folder / mode / orders.TABLE}/part-*.parquet" for mode in _WRITES}
        agree("the rows", {mode: orders.digest(each, orders.COLUMNS) for mode, each in files.items()})
        yield Ratio(f"First load of {rows:,} rows", *seconds.items(), at_most=2)
