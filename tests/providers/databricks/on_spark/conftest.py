from contextlib import closing

import pytest

from tests.support.databricks import Workspace
from tests.support.databricks_spark import SparkWarehouse
from tests.support.s3 import Bucket, serving


@pytest.fixture(scope="session")
def warehouse(s3_server):
    return SparkWarehouse(s3_server)


@pytest.fixture
def workspace(warehouse):
    with serving(Workspace(warehouse)) as fresh:
        yield fresh


@pytest.fixture(scope="module")
def shared_profile(warehouse, s3_server):
    with serving(Workspace(warehouse)) as workspace, closing(Bucket(s3_server)) as bucket:
        yield {"engine": workspace.engine, "store": bucket.place("delta", "store")}
