"""Eight loads and 22 queries that ask what TPC-H's do, on local Spark and on DuckDB. It is no official run.

At scale 0.01 the time is almost all the fixed cost of Spark's jobs, which its event log counts.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from benchmarks.harness import Bench, Cost, Ratio, agree, process

_TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
# Nobody waits for the JVM, so the harness would not count its time.
_WORKER = """
import atexit, psutil
from patternops_core.cli.main import main
everyone = lambda: [psutil.Process(), *psutil.Process().children(recursive=True)]
atexit.register(lambda: print(sum(sum(each.cpu_times()[:4]) for each in everyone())))
main()
"""


def measure(bench: Bench) -> Iterator[Ratio]:
    folder, texts = bench.folder, Path(__file__).with_suffix(".sql").read_text().split(";")[:-1]
    queries = {f"q{number}": {"transform": sql.strip()} for number, sql in enumerate(texts, 1)}
    loads = {name: {"acquire": {"object": f"{name}.parquet"}} for name in _TABLES}
    process("tpchgen-cli", "parquet", "--scale-factor", str(0.01 * bench.scale), "--output-dir", folder)
    (folder / "tpch.json").write_text(json.dumps({"pipeline": "tpch", "stages": loads | queries}, indent=1))
    (events := folder / "events").mkdir()
    logged = {"enabled": "true", "dir": str(events), "compress": "false", "rolling.enabled": "false"}
    config = {f"spark.eventLog.{key}": value for key, value in logged.items()}
    engines = {"DuckDB": {"type": "duckdb"}, "Spark": {"type": "spark", "config": config}}

    seconds = {name: bench.seconds(_run(folder, engine, folder / name)) for name, engine in engines.items()}
    for query in queries:
        agree(query, {name: _rows(folder / name / "store/tpch" / query) for name in engines})
    stages = len(loads | queries)
    yield Ratio(f"{stages} stages after TPC-H", ("Spark", seconds["Spark"]), ("DuckDB", seconds["DuckDB"]))
    jobs = sum(log.read_text().count('"Event":"SparkListenerJobStart"') for log in events.glob("local-*"))
    yield Ratio("Spark's jobs for a stage", ("in all", jobs), ("stages", stages), unit="")


def _run(folder: Path, engine: object, home: Path) -> Cost:
    (folder / "patternops.yaml").write_text(json.dumps({"profiles": {"dev": {"engine": engine}}}))
    env = {"PATTERNOPS_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    run = process("python", "-c", _WORKER, "run", folder / "tpch.json", "--json", env=env)
    return replace(run, cpu=float(run.output.split()[-1]))


def _rows(table: Path) -> list[tuple]:
    """Floats are rounded, since their sums depend on the order of the rows."""
    query = "select columns('^[^_]') from read_parquet(?) order by all"
    rows = duckdb.execute(query, [DeltaTable(table).file_uris()]).fetchall()
    return [tuple(f"{each:.10g}" if isinstance(each, float) else each for each in row) for row in rows]
