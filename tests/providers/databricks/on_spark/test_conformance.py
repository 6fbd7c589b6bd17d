"""On Spark with a warehouse's settings, the SQL gives the rows that DuckDB gives, or is refused at validation."""

import pytest

from patternops_core.testing import conformance

pytestmark = pytest.mark.databricks


class TestDatabricks(conformance.EngineConformance):
    gaps = {"pivot": "its PIVOT names and groups otherwise"}

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, shared_profile):
        return shared_profile
