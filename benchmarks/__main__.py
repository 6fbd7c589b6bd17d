"""Measures PatternOps and its peers side by side, and prints the ratios as a Markdown table."""

import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from benchmarks.harness import HEADER, QUIET, Bench

BENCHMARKS = (
    "acquire",
    "validate",
    "json_lines",
    "wide",
    "memory",
    "wide_cells",
    "postgres",
    "change_log",
    "merge",
    "first_merge",
    "history",
    "spill",
    "reuse",
    "increments",
    "scrub",
    "messages",
    "sql_chain",
    "dbt_build",
    "dbt_airflow",
    "spark_reads",
    "spark_tpch",
    "airflow_dags",
    "dagster_definitions",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows and pipelines")
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many runs counts")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="`cpu` suits a busy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    os.environ.update(QUIET)
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {arguments.clock} time\n\n{HEADER}")
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="patternops-bench-") as folder:
            bench = Bench(Path(folder), arguments.scale, arguments.rounds, arguments.clock)
            for ratio in importlib.import_module(f"benchmarks.{name}").measure(bench):
                print(ratio.row(), flush=True)


main()
