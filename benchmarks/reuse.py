"""A second run with nothing changed, beside the first."""

import json
import shutil
from collections.abc import Iterator

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree

_READERS = """
  kept:
    transform: select * from orders where status <> 'returned'
  totals:
    transform: select country, status, sum(amount - discount) as net from kept group by all
"""


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, home = bench.sized(5_000_000), bench.folder / "home"
    source = orders.write_orders(bench.folder / "orders.csv", f"range({rows})")
    pipeline = orders.write_pipeline(bench.folder, source.name, masked=True, more=_READERS)
    totals = {}

    def run(name: str) -> Cost:
        if name == "the first":
            shutil.rmtree(home, ignore_errors=True)
        cost = orders.patternops("run", pipeline, home=home)
        totals[name] = [each["total_rows"] for each in json.loads(cost.output)["stages"].values()]
        return cost

    seconds = bench.race({"the first": lambda: run("the first"), "the second": lambda: run("the second")})
    agree("the numbers of rows", totals)
    yield Ratio(f"Three stages over {rows:,} rows, unchanged", *reversed(seconds.items()), at_most=0.25)
