"""The servers that `make services` starts."""

import shutil
from pathlib import Path

import pytest

from scripts import services


def installed(name, package):
    """A program's path. Its tests are skipped if it is missing."""
    found = shutil.which(name) or shutil.which(name, path=services.FOLDER / package / "bin")
    return Path(found or pytest.skip(f"`{name}` is not on the PATH; run `make services`")).absolute()


def running(name):
    """How to reach it. Its tests are skipped if it is not running."""
    return services.running().get(name) or pytest.skip(f"no {name} server is running; run `make services`")
