"""A thousand new keys into a `history`, and into one of ten times the size."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree

_NEW = 1000


def measure(bench: Bench) -> Iterator[Ratio]:
    sizes = {f"of {rows:,}": rows for rows in (bench.sized(10_000_000), bench.sized(1_000_000))}
    grown = {}

    def add(name: str, pipeline: Path) -> Cost:
        home = pipeline.with_name("home")
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(pipeline.with_name("before"), home)
        cost = orders.patternops("run", pipeline, home=home)
        grown[name] = json.loads(cost.output)["stages"]["orders"]["total_rows"] - sizes[name]
        return cost

    contenders = {}
    for name, rows in sizes.items():
        (folder := bench.folder / str(rows)).mkdir()
        source = "'*.csv', incremental: files"
        pipeline = orders.write_pipeline(folder, source, more="write: {mode: history, key: id}")
        orders.write_orders(folder / "first.csv", f"range({rows})", faults=False)
        orders.patternops("run", pipeline, home=folder / "before")
        orders.write_orders(folder / "new.csv", f"range({rows}, {rows + _NEW})", faults=False)
        contenders[name] = partial(add, name, pipeline)
    seconds = bench.race(contenders)
    agree("the new rows", {"expected": _NEW, **grown})
    yield Ratio(f"{_NEW:,} new keys into a history", *seconds.items(), at_most=1.5)
