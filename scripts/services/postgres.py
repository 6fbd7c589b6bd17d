"""PostgreSQL, with a password and TLS."""

import os
import pwd
import secrets
import shutil
from pathlib import Path

from scripts.services.installing import program
from scripts.services.processes import HOST, Facts, free_port, make_certificate, quietly, spawn, wait


def start_postgres(data: Path, host: str = HOST) -> Facts:
    server, port, password = program("postgres", "postgresql"), free_port(), secrets.token_hex(12)
    (data / "password").write_text(password)
    make_certificate(data, host)
    # PostgreSQL refuses to run as root.
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    for path in (data, *data.iterdir()) if user else ():
        shutil.chown(path, user)
    setup = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile", data / "password", "-E", "UTF8"]
    quietly([server.with_name("initdb"), "-D", data / "db", "--no-locale", *setup], user=user, cwd=data)
    with (data / "db" / "pg_hba.conf").open("a") as admitted:
        admitted.write(f"host all all {host}/30 scram-sha-256\n")  # Both ends of a link between two hosts.
    settings = {
        "listen_addresses": host,
        "port": port,
        "unix_socket_directories": "",
        "fsync": "off",
        "wal_level": "logical",
        "ssl": "on",
        "ssl_cert_file": data / "server.crt",
        "ssl_key_file": data / "server.key",
    }
    command = [server, "-D", data / "db", *(f"--{key}={value}" for key, value in settings.items())]
    pid = spawn(command, data, user=user)
    wait(lambda: quietly([server.with_name("pg_isready"), "-h", host, "-p", str(port)]), data)
    url = f"postgresql://postgres:{password}@{host}:{port}"
    return {"pid": pid, "url": url, "certificate": str(data / "server.crt")}
