from contextlib import closing

import pytest

from scripts import services
from tests.support.athena import on_trino
from tests.support.s3 import Bucket


@pytest.fixture(scope="session")
def servers():
    running = services.running()
    return running if "trino" in running else pytest.skip("no Trino is running; run `make test-trino`")


@pytest.fixture(scope="session")
def s3_server(servers):
    return servers["s3"]


@pytest.fixture
def athena(servers):
    with on_trino(servers) as fresh:
        yield fresh


@pytest.fixture(scope="module")
def shared_profile(servers, s3_server):
    with on_trino(servers) as athena, closing(Bucket(s3_server)) as bucket:
        yield {"engine": athena.engine, "store": bucket.place("delta", "store")}
