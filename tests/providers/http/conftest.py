import pytest

from patternops_core.providers.http import pacing
from tests.support.api import Api


@pytest.fixture
def api():
    with Api() as api:
        yield api


@pytest.fixture
def other():
    with Api() as api:
        yield api


@pytest.fixture
def slept(monkeypatch):
    monkeypatch.setattr(pacing, "sleep", (seconds := []).append)
    return seconds
