"""The servers that `make services` starts."""

import pytest

from scripts import services


def running(name):
    """How to reach it. Its tests are skipped if it is not running."""
    return services.running().get(name) or pytest.skip(f"no {name} server is running; run `make services`")
