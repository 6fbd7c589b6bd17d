"""The worker's own CPU for a load on local Spark, at two sizes, and with the worker as the reader.

Spark's JVM and its Python processes stand for the cluster, and are not counted.
"""

import json
import shutil
from collections.abc import Iterator

from benchmarks import orders
from benchmarks.harness import Bench, Ratio, agree, process

_WORKER = """
import atexit, sys, time
from patternops_core.cli.main import main
from patternops_core.intake import executor_reads
executor_reads.LEAST_BYTES = float(sys.argv.pop(1))
atexit.register(lambda: print(time.process_time()))
main()
"""
_LEAST_BYTES = {"the executors read": "0", "the worker reads": "inf"}
_ENGINE = {"type": "spark", "config": {"spark.driver.memory": "4g"}}


def measure(bench: Bench) -> Iterator[Ratio]:
    few, many = bench.sized(1_000_000), bench.sized(10_000_000)
    (bench.folder / "patternops.yaml").write_text(json.dumps({"profiles": {"dev": {"engine": _ENGINE}}}))
    orders.write_orders(bench.folder / "orders.csv", f"range({few})")
    of_few, _ = _load(bench, "the executors read")
    orders.write_orders(bench.folder / "orders.csv", f"range({many})")
    loads = {reader: _load(bench, reader) for reader in _LEAST_BYTES}
    agree("the rows and the quarantine", {reader: stored for reader, (_, stored) in loads.items()})
    of_many = f"{many:,} rows", loads["the executors read"][0]
    yield Ratio("The worker's CPU for a load on Spark", of_many, (f"{few:,} rows", of_few), at_most=1.25)
    yield Ratio(f"The same, for {many:,} rows", *((reader, cpu) for reader, (cpu, _) in loads.items()))


def _load(bench: Bench, reader: str) -> tuple[float, object]:
    """Give the worker's CPU seconds, and digests of what it stored."""
    home, pipeline = bench.folder / "home", orders.write_pipeline(bench.folder, "orders.csv")
    shutil.rmtree(home, ignore_errors=True)
    env = {"PATTERNOPS_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    run = process("python", "-c", _WORKER, _LEAST_BYTES[reader], "run", pipeline, "--json", env=env)
    files = (f"{home / orders.TABLE}/{each}" for each in ("part-*.parquet", orders.HELD))
    return float(run.output.split()[-1]), [
        orders.digest(each, f"{orders.COLUMNS}, _source") for each in files
    ]
