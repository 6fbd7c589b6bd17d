"""On Spark with a warehouse's settings, the SQL gives the rows that DuckDB gives, or is refused at validation."""

import pytest

from tests.support.remote_engines import RemoteConformance

pytestmark = pytest.mark.databricks


class TestDatabricks(RemoteConformance):
    gaps = {"pivot": "its PIVOT names and groups otherwise"}

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, shared_profile):
        return shared_profile
