import signal
from contextlib import ExitStack
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from scripts.services.postgres import start_postgres
from scripts.services.s3 import start_s3
from tests.orchestrators.cluster import network
from tests.orchestrators.cluster.servers import serving, start_redis

# Only the environment of `make test-cluster` has their packages.
collect_ignore_glob = [] if find_spec("dagster_celery") else ["test_*.py"]


@pytest.fixture(scope="session")
def servers():
    """The plant with its source, and outside it the servers that all machines call."""
    with ExitStack() as stack:
        # Python would end at once, and leave the namespace and every process behind.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, earlier)
        plant = stack.enter_context(network.built())
        yield SimpleNamespace(
            plant=plant,
            meters=stack.enter_context(serving(start_postgres, plant.inside, plant.entered)),
            postgres=stack.enter_context(serving(start_postgres, plant.outside)),
            redis=stack.enter_context(serving(start_redis, plant.outside)),
            s3=stack.enter_context(serving(start_s3, plant.outside)),
        )
