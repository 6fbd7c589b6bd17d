"""`python -m scripts.services start|stop`, or `with-trino|with-flink COMMAND` while a command runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from scripts.services.azure import install_azurite, start_azure
from scripts.services.flink import start_flink
from scripts.services.installing import (
    FOLDER,
    debian_program,
    install_spacy_model,
    install_spark_s3_jars,
    program,
)
from scripts.services.kafka import start_kafka
from scripts.services.mysql import start_mysql
from scripts.services.postgres import start_postgres
from scripts.services.processes import Facts
from scripts.services.pulsar import install_pulsar
from scripts.services.record import RECORD, is_ours, running
from scripts.services.s3 import start_s3
from scripts.services.sftp import start_sftp
from scripts.services.snowflake import start_snowflake
from scripts.services.trino import start_glue, start_trino

Starters = Mapping[str, Callable[[Path], Facts]]
SERVERS: Starters = {
    "postgres": start_postgres,
    "mysql": start_mysql,
    "s3": start_s3,
    "sftp": start_sftp,
    "snowflake": start_snowflake,
    "kafka": start_kafka,
}
# These are slow to start and take 2 GB or more, so each runs only beside its own tests.
TRINO: Starters = {"s3": start_s3, "glue": start_glue, "trino": start_trino}
FLINK: Starters = {"s3": start_s3, "flink": start_flink}


def start() -> None:
    FOLDER.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:  # It mostly waits for its many small packages.
        azurite = pool.submit(install_azurite)
        install_spacy_model()
        install_spark_s3_jars()
        install_pulsar()
        _start_missing(SERVERS, {})
        azurite.result()
    _start_missing({"azure": start_azure}, {})
    print(f"opa is at {program('opa', 'opa')}; the tests start their own servers")
    for name in ("prometheus", "promtool"):  # conda-forge's package lacks promtool.
        print(f"{name} is at {debian_program(name, 'prometheus')}")


def stop() -> None:
    _stop(running())


def run_with(wanted: Starters, *command: str) -> int:
    FOLDER.mkdir(exist_ok=True)
    started: dict[str, int] = {}
    try:
        _start_missing(wanted, started)
        return subprocess.call(command)
    finally:
        _stop(name for name, facts in running().items() if facts["pid"] == started.get(name))


def _start_missing(wanted: Starters, started: dict[str, int]) -> None:
    """Notes in `started` the process of each one that it starts."""
    servers = running()
    for name, start_server in wanted.items():
        if name not in servers:
            data = Path(tempfile.mkdtemp(prefix=f"patternops-{name}-"))
            servers[name] = start_server(data) | {"data": str(data), "log": str(data / "server.log")}
            started[name] = servers[name]["pid"]
            RECORD.write_text(json.dumps(running() | {name: servers[name]}, indent=2))
        print(f"{name} is running; its log is {servers[name]['log']}")


def _stop(names: Iterable[str]) -> None:
    servers = running()
    for name in reversed(list(names)):
        facts = servers.pop(name)
        os.kill(facts["pid"], signal.Signals[facts.get("stopped_by", "SIGINT")])
        deadline = time.monotonic() + 30
        while is_ours(facts) and time.monotonic() < deadline:
            time.sleep(0.1)
        if is_ours(facts):
            os.kill(facts["pid"], signal.SIGKILL)
        shutil.rmtree(facts["data"], ignore_errors=True)
        RECORD.write_text(json.dumps(servers, indent=2))
        print(f"{name} has stopped")


if __name__ == "__main__":
    # A shell's background job ignores SIGINT, and so would the servers, which are stopped by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    commands: dict[str, Callable[..., int | None]] = {
        "start": start,
        "stop": stop,
        "with-trino": partial(run_with, TRINO),
        "with-flink": partial(run_with, FLINK),
    }
    sys.exit(commands[sys.argv[1]](*sys.argv[2:]))
