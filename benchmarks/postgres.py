"""A table through a dataset to another table, beside two piped COPY commands and dlt.

It starts a server of its own, whose CPU seconds count towards each contender's.
"""

import json
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree, process
from scripts.services.installing import program
from scripts.services.postgres import start_postgres

ORDERS = f"""
create table orders as
select n as id,
  timestamptz '2026-01-01 00:00:00+00' + n * interval '3 seconds' as ordered_at,
  'customer' || dice % 5000000 || '@example.com' as email,
  (array{list(orders.COUNTRIES)})[1 + dice % 5] as country,
  (array{list(orders.STATUSES)})[1 + dice / 5 % 4] as status,
  1 + dice / 20 % 20 as quantity,
  ((1000 + dice / 400 % 500000) * 0.01)::numeric(12,2) as amount,
  (dice / 7 % 1000 * 0.01)::numeric(12,2) as discount
from generate_series(1::bigint, ROWS) n, abs(hashint8(n)::bigint) dice
"""
_PIPED = """
set -e -o pipefail
"$0" -X "$1" -c 'create table copied.orders (like orders)'
"$0" -X "$1" -c 'copy orders to stdout' | "$0" -X "$1" -c 'copy copied.orders from stdin'
"""
_STAGES = {
    "orders": {
        "acquire": {"from": "shop", "object": "orders"},
        "columns": {"email": {"type": "text", "class": "none"}},
    },
    "copied": {
        "publish": {
            "dataset": "orders",
            "to": "shop",
            "object": "copied.orders",
            "write": {"mode": "replace"},
        }
    },
}


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process

    def execute(self, statement: str) -> Any:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone() if cursor.description else None

    def counted(self, command: Callable[[], Cost]) -> Cost:
        """Give a command's cost, with the CPU seconds that it has cost the server."""
        before = self.cpu()
        cost = command()
        return replace(cost, cpu=cost.cpu + self.cpu() - before)

    def cpu(self) -> float:
        """The seconds of the connections that have ended."""
        times = self.process.cpu_times()
        return times.children_user + times.children_system


@contextmanager
def own_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="patternops-postgres-") as data:
        facts = start_postgres(Path(data))
        server = Server(f"{facts['url']}/postgres", psutil.Process(facts["pid"]))
        try:
            yield server
        finally:
            os.kill(facts["pid"], signal.SIGQUIT)
            server.process.wait()


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, folder, home = bench.sized(3_000_000), bench.folder, bench.folder / "home"
    (pipeline := folder / "shop.json").write_text(
        json.dumps({"pipeline": "shop", "stages": _STAGES}, indent=1)
    )
    with own_server() as server:
        profile = {"connections": {"shop": {"type": "postgres", "url": server.url}}}
        (folder / "patternops.yaml").write_text(json.dumps({"profiles": {"dev": profile}}))
        server.execute(ORDERS.replace("ROWS", str(rows)))
        server.execute("vacuum (freeze, analyze) orders")
        digest = f"select count(*), sum(hashtextextended(row({orders.COLUMNS})::text, 0)) from "
        expected = server.execute(f"{digest} orders")

        def copy(name: str, command: Callable[[], Cost]) -> Cost:
            shutil.rmtree(home, ignore_errors=True)
            server.execute("drop schema if exists copied cascade; create schema copied")
            server.execute("checkpoint")
            cost = server.counted(command)
            agree("the rows", {"the source": expected, name: server.execute(f"{digest} copied.orders")})
            return cost

        psql = program("postgres", "postgresql").with_name("psql")
        commands = {
            "PatternOps": lambda: orders.patternops("run", pipeline, home=home),
            "two piped COPY commands": lambda: process("bash", "-c", _PIPED, psql, server.url),
            "dlt": lambda: process("python", "-m", "benchmarks.peers.dlt_postgres", server.url, home),
        }
        ours, piped, dlt = bench.race(
            {name: partial(copy, name, command) for name, command in commands.items()}
        ).items()
    work = f"{rows:,} rows from PostgreSQL to PostgreSQL"
    yield Ratio(work, ours, piped, at_most=2)
    yield Ratio(work, dlt, ours, at_least=4)
