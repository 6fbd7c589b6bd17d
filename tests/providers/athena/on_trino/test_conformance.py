"""On Trino, Athena's SQL gives the rows that DuckDB gives, or is refused at validation."""

import pytest

from patternops_core.testing import conformance

pytestmark = pytest.mark.trino


class TestAthena(conformance.EngineConformance):
    gaps = {
        "recursion": "Athena's: it ends a recursion after ten steps",
        "pivot": "Athena's: it has no PIVOT",
        "json_paths": "Athena's: it spells the numbers that it takes out of JSON in its own way",
        "nested_records": "Athena's: the same, for `path`",
        "scrub": "ours: the scrubber's SQL is not carried over",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, shared_profile):
        return shared_profile
