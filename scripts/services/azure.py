"""Azurite, Microsoft's emulator of Blob Storage."""

import base64
import os
import secrets
import socket
from pathlib import Path

from scripts.services.installing import node_program, npm_package
from scripts.services.processes import HOST, Facts, free_port, spawn, wait

_ACCOUNT = "tests"


def install_azurite() -> list[Path]:
    """Give the command that starts it."""
    node = node_program(22)
    # Earlier ones cannot start a listing at a name, which deltalake needs.
    return [node, npm_package(node, "azurite", "3.37.0") / "dist/src/blob/main.js"]


def start_azure(data: Path) -> Facts:
    port, key = free_port(), base64.b64encode(secrets.token_bytes(32)).decode()
    switches = ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [*install_azurite(), "--blobHost", HOST, "--blobPort", str(port), "--location", data, *switches]
    pid = spawn(command, data, env=os.environ | {"AZURITE_ACCOUNTS": f"{_ACCOUNT}:{key}"})
    wait(lambda: socket.create_connection((HOST, port), timeout=5).close(), data)
    return {
        "pid": pid,
        "endpoint": f"http://{HOST}:{port}/{_ACCOUNT}",
        "account": _ACCOUNT,
        "account_key": key,
    }
