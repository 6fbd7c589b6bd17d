"""On Trino, Athena's SQL gives the rows that DuckDB gives, or is refused at validation."""

import pytest

from tests.support.remote_engines import RemoteConformance

pytestmark = pytest.mark.trino


class TestAthena(RemoteConformance):
    gaps = {
        "recursion": "Athena's: it ends a recursion after ten steps",
        "pivot": "Athena's: it has no PIVOT",
        "json_paths": "Athena's: it spells the numbers that it takes out of JSON in its own way",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, shared_profile):
        return shared_profile
