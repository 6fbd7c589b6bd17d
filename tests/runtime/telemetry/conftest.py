import os
from unittest import mock

import pytest

from tests.support import telemetry


@pytest.fixture
def backend():
    # The lineage client writes to the environment, so all of that is put back.
    with telemetry.backend() as server, mock.patch.dict(os.environ, server.settings):
        yield server
