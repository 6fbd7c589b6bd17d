"""Checking and loading a CSV file, beside tools that only check it and a tool that only loads it."""

import shutil
from collections.abc import Iterator

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree, process


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, folder = bench.sized(1_000_000), bench.folder
    source = orders.write_orders(folder / "orders.csv", f"range({rows})")
    pipeline = orders.write_pipeline(folder, source.name)

    def ours() -> Cost:
        shutil.rmtree(folder / "home", ignore_errors=True)
        return orders.patternops("run", pipeline, home=folder / "home")

    def peer(script: str, output: str) -> Cost:
        shutil.rmtree(folder / output, ignore_errors=True)
        return process("python", "-m", f"benchmarks.peers.{script}", source, folder / output)

    seconds = bench.race(
        {
            "PatternOps": ours,
            "Great Expectations": lambda: process("python", "-m", "benchmarks.peers.gx_validate", source),
            "pandera": lambda: peer("pandera_validate", "pandera.parquet"),
            "dlt": lambda: peer("dlt_load", "dlt"),
        }
    )
    peer("gx_validate", "gx.parquet")  # Not timed: listing the failing rows is more than validating.
    table = folder / "home" / orders.TABLE
    held, which = f"{table}/{orders.HELD}", "id::bigint, email"
    failing = {"PatternOps": held, "GX": f"{folder}/gx.parquet", "pandera": f"{folder}/pandera.parquet"}
    agree("the failing rows", {name: orders.digest(files, which) for name, files in failing.items()})
    loaded = {"PatternOps": [f"{table}/part-*.parquet", held], "dlt": f"{folder}/dlt/shop/orders/*.parquet"}
    agree("the rows", {name: orders.digest(files, "email") for name, files in loaded.items()})
    own = ("PatternOps", seconds["PatternOps"])
    for name, work, target in (
        ("Great Expectations", "check", 4),
        ("pandera", "check", 1),
        ("dlt", "load", 2),
    ):
        yield Ratio(f"Only {work} {rows:,} rows", (name, seconds[name]), own, at_least=target)
