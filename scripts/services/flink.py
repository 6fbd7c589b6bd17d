"""A standalone Flink cluster: a JobManager, a TaskManager and a SQL Gateway, each in its own JVM."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from scripts.services.installing import FOLDER, fetch_jars
from scripts.services.processes import HOST, Facts, free_port, spawn, wait
from scripts.services.record import running

_VERSION = "2.3.0"
_JARS = (
    f"org.apache.flink:flink-sql-gateway:{_VERSION}",
    f"org.apache.flink:flink-sql-parquet:{_VERSION}",
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
    "com.google.re2j:re2j:1.8",
)
_S3_PLUGIN = f"org.apache.flink:flink-s3-fs-presto:{_VERSION}"
_OPENED = "lang lang.reflect io net nio text time util util.concurrent util.concurrent.atomic"
_JAVA = (
    "-Xmx1g",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:ReservedCodeCacheSize=256m",
    "-Djava.net.preferIPv4Stack=true",
    "-Dfile.encoding=UTF-8",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    *(f"--add-opens=java.base/java.{each}=ALL-UNNAMED" for each in _OPENED.split()),
)
_MAINS = (
    "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint",
    "org.apache.flink.runtime.taskexecutor.TaskManagerRunner",
    "org.apache.flink.table.gateway.SqlGateway",
)
# Flink's own scripts would work these out.
_MEMORY = {
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "task.heap.size": "768m",
    "task.off-heap.size": "0m",
    "network.min": "128m",
    "network.max": "128m",
    "managed.size": "768m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.min": "192m",
    "jvm-overhead.max": "192m",
}
_LOGGING = """rootLogger.level = INFO
rootLogger.appenderRef.out.ref = out
appender.out.name = out
appender.out.type = Console
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d{HH:mm:ss.SSS} %p %c{1} %m%n
"""


def _installed() -> Path:
    """The distribution as its makers put it on PyPI, with the jars that remote-engines.md lists."""
    prefix = FOLDER.absolute() / "flink"
    home = prefix / "pyflink"
    if not (shutil.which("javac") and shutil.which("mvn")):
        sys.exit("Flink needs a JDK 17 and Maven on the PATH.")
    if not (home / "lib" / f"flink-dist-{_VERSION}.jar").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(prefix)]
        subprocess.run([*install, f"apache-flink-libraries=={_VERSION}"], check=True)
    fetch_jars(_JARS, home / "lib")
    fetch_jars([_S3_PLUGIN], home / "plugins" / "s3")
    subprocess.run([sys.executable, "-m", "patternops_core.providers.flink.library", home], check=True)
    return home


def start_flink(data: Path) -> Facts:
    home, rest, gateway = _installed(), free_port(), free_port()
    store = running()["s3"]
    hosts = (
        *("jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"),
        *("rest.address", "rest.bind-address"),
        *("sql-gateway.endpoint.rest.address", "sql-gateway.endpoint.rest.bind-address"),
    )
    settings = {
        **dict.fromkeys(hosts, HOST),
        **{f"taskmanager.memory.{key}": size for key, size in _MEMORY.items()},
        "jobmanager.rpc.port": free_port(),
        "rest.port": rest,
        "sql-gateway.endpoint.rest.port": gateway,
        "execution.target": "remote",
        "taskmanager.cpu.cores": 2,
        "taskmanager.numberOfTaskSlots": 4,
        "heartbeat.timeout": "300s",
        "pekko.ask.timeout": "120s",
        "web.submit.enable": False,
        "s3.endpoint": store["endpoint"],
        "s3.path.style.access": True,
        "s3.access-key": store["access_key"],
        "s3.secret-key": store["secret_key"],
        "jobstore.max-capacity": 200,
    }
    (data / "tmp").mkdir()
    (data / "plugins").mkdir()
    (data / "plugins" / "s3").symlink_to(home / "plugins" / "s3")
    (data / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
    (data / "log4j2.properties").write_text(_LOGGING)
    root = str(Path(__file__).absolute().parents[2])
    pid = spawn([sys.executable, "-m", __name__, home, data], data, env=os.environ | {"PYTHONPATH": root})
    facts = {"pid": pid, "cluster": f"http://{HOST}:{rest}", "gateway": f"http://{HOST}:{gateway}"}

    def has_slots() -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{facts['gateway']}/v1/info", timeout=5).close()
        with direct.open(f"{facts['cluster']}/overview", timeout=5) as answer:
            if not json.load(answer)["slots-total"]:
                raise ConnectionRefusedError

    try:
        wait(has_slots, data, seconds=300)
    except BaseException:
        os.kill(pid, signal.SIGINT)
        raise
    return facts


def _supervise(home: Path, data: Path) -> None:
    """One process stands for the three, which end with it, or with the first of them to end."""
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, signal.default_int_handler)
    own = [f"-Djava.io.tmpdir={data}/tmp", f"-Dlog4j.configurationFile={data}/log4j2.properties"]
    java = ["java", *_JAVA, *own, "-cp", str(home / "lib" / "*")]
    environment = os.environ | {"FLINK_CONF_DIR": str(data), "AWS_EC2_METADATA_DISABLED": "true"}
    servers = []
    try:
        for main in _MAINS:
            arguments = [] if "gateway" in main else ["--configDir", str(data)]
            servers.append(subprocess.Popen([*java, main, *arguments], env=environment))
        os.wait()
    finally:
        for server in servers:
            server.kill()
            server.wait()


if __name__ == "__main__":
    _supervise(*map(Path, sys.argv[1:]))
