"""The servers of a cluster. Those of `make services` are on loopback, which the plant cannot reach."""

import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import psycopg

from scripts.services.installing import program
from tests.support.project import eventually


def free_port(host):
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


def kill_tree(pid):
    """As a power cut does: all are stopped before any is killed, so none can tell of another's end."""
    stopped = set()
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        while running := {root, *root.children(recursive=True)} - stopped:
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            stopped |= running
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def serving(start, host, place=nullcontext):
    data = Path(tempfile.mkdtemp(prefix="patternops-cluster-"))
    try:
        with place():
            facts = start(data, host)
        server = psutil.Process(facts["pid"])
        try:
            yield facts | {"data": data}
        finally:
            server.send_signal(signal.SIGINT)
            server.wait(60)
    finally:
        shutil.rmtree(data, ignore_errors=True)


def start_redis(data, host):
    """Its `appendonlydir` keeps every write that it was ever sent."""
    port, password = free_port(host), secrets.token_hex(12)
    settings = {"bind": host, "port": port, "requirepass": password, "save": "", "logfile": "server.log"}
    settings |= {"appendonly": "yes", "appendfsync": "no", "auto-aof-rewrite-percentage": 0}
    options = [part for key, value in settings.items() for part in (f"--{key}", str(value))]
    binary = program("redis-server", "redis-server").absolute()
    server = subprocess.Popen([binary, *options], cwd=data, start_new_session=True)

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    eventually(answers, 30)
    return {"pid": server.pid, "url": f"redis://:{password}@{host}:{port}"}


class Database:
    """A new one, on a PostgreSQL server."""

    def __init__(self, server, name, place=nullcontext):
        self.url = f"{server['url']}/{name}?sslrootcert={server['certificate']}"
        with place():
            with psycopg.connect(server["url"], autocommit=True) as connection:
                connection.execute(f"create database {name}")
            self.connection = psycopg.connect(self.url, autocommit=True)

    def execute(self, sql):
        return self.connection.execute(sql)

    def rows(self, sql):
        return self.execute(sql).fetchall()

    def dump(self):
        pg_dump = program("postgres", "postgresql").with_name("pg_dump")
        return subprocess.run([pg_dump, self.url], stdout=subprocess.PIPE, check=True).stdout

    def close(self):
        self.connection.close()
