"""SFTP on OpenSSH. Passwords are tested on paramiko's server, since OpenSSH would check the machine's accounts."""

import os
import socket
import subprocess
import threading

import paramiko
import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from tests.support import processes, services
from tests.support.remote_folders import at, place  # noqa: F401

# ruff: noqa: F811

pytestmark = at("sftp")


def keygen(*arguments):
    program = services.installed("ssh-keygen", "openssh")
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def test_only_a_trusted_host_key_is_accepted(place, tmp_path):
    own, rsa, other = (
        (place.data / f"{name}.pub").read_text().strip() for name in ("host_ed25519", "host_rsa", "user")
    )
    fingerprint = keygen("-l", "-f", place.data / "host_ed25519.pub").split()[1]
    file, host = tmp_path / "known_hosts", f"[127.0.0.1]:{place.port}"

    def listed(*lines, **options):
        file.write_text("".join(f"{line}\n" for line in lines))
        return place.changed(**{"host_key": (), "known_hosts": str(file)} | options).folder().files("*")

    for host_key in (fingerprint, rsa, rsa.split()[1], [other, own]):
        assert listed(host_key=host_key) == []
    assert (
        listed(
            "# a remark",
            f"@cert-authority * {other}",
            "broken line !",
            f"{paramiko.HostKeys.hash_host(host)} {own}",
        )
        == []
    )
    for lines in ([], [f"127.0.0.1 {own}"], [f"{host} {own}", f"@revoked * {own}"]):
        with pytest.raises(TerminalError, match="is unknown; if its operator confirms") as caught:
            listed(*lines)
        assert fingerprint in str(caught.value)
    with pytest.raises(TerminalError, match="may be an impostor"):
        listed(f"{host} {other}")
    with pytest.raises(TerminalError, match="may be an impostor"):
        listed(f"{host} {own}", host_key=other)


def test_logins_and_permissions(place, tmp_path):
    (key := tmp_path / "key").touch(0o600)
    key.write_text(place.keys["sftp"]["private_key"])
    keygen("-p", "-a", "1", "-N", "open sesame", "-f", key)
    at_home = place.keys["path"].replace(str(place.disk.parent), "/~")
    (place.disk / "a.csv").write_text("a")
    (place.disk / "closed").mkdir(0)

    folder = place.changed(at_home, private_key=key.read_text(), passphrase="open sesame").folder()

    assert folder.read("a.csv") == b"a"
    with pytest.raises(TerminalError, match="access is denied"):
        folder.files("**/*.csv")
    (place.disk / "closed").rmdir()
    with pytest.raises(TerminalError, match=r"its `sftp\.passphrase`"):
        place.changed(private_key=key.read_text(), passphrase="wrong").folder().files("*")
    with pytest.raises(TerminalError, match="refused the login"):
        place.changed(private_key=(place.data / "host_ed25519").read_text()).folder().files("*")
    folder._server._sftp.get_channel().get_transport().close()
    assert folder.read("a.csv") == b"a"


def test_a_password_goes_only_to_the_trusted_host(place):
    key, tried = paramiko.ECDSAKey.generate(), []

    class Server(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            tried.append((username, password))
            return paramiko.AUTH_FAILED

    def serve():
        for _ in range(2):
            transport = paramiko.Transport(listener.accept()[0])
            transport.add_server_key(key)
            transport.start_server(threading.Event(), Server())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        there = place.changed(
            f"sftp://me%40shop@127.0.0.1:{listener.getsockname()[1]}/", private_key=None, password="hush"
        )
        with pytest.raises(TerminalError, match="impostor"):
            there.changed(host_key="SHA256:other").folder().files("*")
        assert tried == []
        with pytest.raises(TerminalError, match="refused the login"):
            there.changed(host_key=key.fingerprint).folder().files("*")
        assert tried == [("me@shop", "hush")]
        thread.join()


def test_a_file_is_replaced_where_a_rename_cannot_replace(place):
    folder = place.changed(private_key=(place.data / "plain_user").read_text()).folder()

    for content in (b"old", b"new"):
        folder.replace("a.csv", content)

    assert {each.name: each.read_bytes() for each in place.disk.iterdir()} == {"a.csv": b"new"}
    (place.disk / "folder/within").mkdir(parents=True)
    with pytest.raises((TerminalError, TransientError)):
        folder.replace("folder", b"new")
    assert sorted(os.listdir(place.disk)) == ["a.csv", "folder"]  # noqa: PTH208


def test_files_are_taken_once_and_a_killed_upload_shows_nothing(project, place):
    place.as_connection(project)
    project.pipeline("""
        s: {acquire: {from: lake, object: "*.csv", incremental: files}, write: append}
        out: {publish: {dataset: s, to: lake, object: out/all.csv}}
        """)

    def arrive(name, text, time):
        (place.disk / name).write_text(text)
        os.utime(place.disk / name, (time, time))

    arrive("a.csv", "id\n1\n", 1000)
    project.complete()
    arrive("a.csv", "id\n1\n", 2000)
    arrive("b.csv", "id\n2\n", 2000)

    processes.killed(
        project.root, "patternops_core.providers.files.connection:write_file", "after", "run", "."
    )

    assert (place.disk / "out/all.csv").read_text() == "id\n1\n"
    assert len(list((place.disk / "out").iterdir())) == 2
    assert project.complete()["s"].rows_read == 0
    assert {each.name: each.read_text() for each in (place.disk / "out").iterdir()} == {
        "all.csv": "id\n1\n2\n"
    }
