"""Spark for tests: one local driver for them all, which also serves Spark Connect."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from patternops_core.contracts.provider import Site
from patternops_core.registry import providers
from scripts import services
from tests.support.project import eventually

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

MARKS = [pytest.mark.spark, pytest.mark.xdist_group("spark")]
# The rows are few, so compiling code for a query takes longer than running it.
JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
QUICK = {
    "spark.driver.extraJavaOptions": JAVA,
    "spark.executor.extraJavaOptions": JAVA,
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def s3_jars():
    return services.spark_s3_jars() or pytest.skip("Spark's jars for S3 are missing; run `make services`")


@cache
def local_engine():
    """Settings that differed from these would start the driver anew."""
    pytest.importorskip("pyspark")
    serving = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port()),
        "spark.driver.extraClassPath": os.pathsep.join(map(str, services.spark_s3_jars())),
        "spark.driver.memory": "2g",
    }
    return {"type": "spark", "master": "local[2]", "config": QUICK | serving}


def remote_engine():
    engine = local_engine()
    options = {key: engine[key] for key in ("master", "config")}
    providers.create("engine", "spark", options, Site(Path(), Path())).check()
    return {
        "type": "spark",
        "remote": f"sc://127.0.0.1:{engine['config']['spark.connect.grpc.binding.port']}",
    }


def jobs_so_far():
    """Count the jobs of the local driver, those of its Connect server included."""
    from pyspark import SparkContext

    return SparkContext._active_spark_context._jsc.sc().dagScheduler().numTotalJobs()


@contextmanager
def standalone_cluster(folder):
    """A master and two workers of one core each. Yields its address."""
    home = Path(pytest.importorskip("pyspark").__file__).parent
    port, started = free_port(), []
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_DAEMON_JAVA_OPTS": JAVA,
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "SPARK_LOCAL_DIRS": str(folder / "local"),
    }

    def start(name, kind, *arguments):
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
        with (folder / f"{name}.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            words = [*command, "--webui-port", "0", *arguments]
            started.append(subprocess.Popen(words, env=environment, start_new_session=True, **streams))

    folder.mkdir()
    try:
        start("master", "master.Master", "--port", str(port))
        for name in ("one", "two"):
            size = ("--cores", "1", "--memory", "1g", "--work-dir", folder / name)
            start(name, "worker.Worker", *size, f"spark://127.0.0.1:{port}")
        eventually(lambda: (folder / "master.log").read_text().count("Registering worker") >= 2)
        yield f"spark://127.0.0.1:{port}"
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
