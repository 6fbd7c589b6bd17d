"""OpenSSH, which serves only SFTP, and only to its own user."""

import os
import pwd
import shutil
import socket
from pathlib import Path

from scripts.services.installing import program
from scripts.services.processes import HOST, Facts, free_port, quietly, spawn, wait

_KEYS = {"host_ed25519": "ed25519", "host_rsa": "rsa", "user": "ed25519", "plain_user": "ecdsa"}


def start_sftp(data: Path) -> Facts:
    server, keygen, port = program("sshd", "openssh"), program("ssh-keygen", "openssh"), free_port()
    # As root it would need an account and a folder of the system's, and no permission would stop it.
    # It admits no locked account, which `nobody` may be.
    user = pwd.getpwnam("daemon") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    for name, kind in _KEYS.items():
        quietly([keygen, "-q", "-t", kind, "-N", "", "-C", "", "-f", data / name])
    (data / "files").mkdir()
    sftp = f"internal-sftp -d {data / 'files'}"
    (data / "authorized").write_text(
        f'restrict,command="{sftp}" {(data / "user.pub").read_text()}'
        f'restrict,command="{sftp} -P posix-rename" {(data / "plain_user.pub").read_text()}'
    )
    settings = [
        f"ListenAddress {HOST}:{port}",
        f"HostKey {data / 'host_ed25519'}",
        f"HostKey {data / 'host_rsa'}",
        f"AuthorizedKeysFile {data / 'authorized'}",
        "AuthenticationMethods publickey",
        "StrictModes no",
        "PidFile none",
        "Subsystem sftp internal-sftp",
    ]
    # Since 9.8 it shuts out an address whose logins fail, as some tests' do.
    if b"persourcepenalties" in server.read_bytes():
        settings.append("PerSourcePenalties no")
    (data / "config").write_text("\n".join(settings) + "\n")
    for path in (data, *data.iterdir()):
        shutil.chown(path, user.pw_uid)
    ids = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    pid = spawn([server, "-D", "-e", "-f", data / "config"], data, **ids)
    wait(lambda: socket.create_connection((HOST, port), timeout=5).close(), data)
    return {"pid": pid, "port": port, "user": user.pw_name, "stopped_by": "SIGTERM"}
