"""Flink gives the rows that DuckDB gives, or the pipeline is refused at validation."""

import pytest

from patternops_core.testing import conformance

pytestmark = pytest.mark.flink


class TestFlink(conformance.EngineConformance):
    gaps = {
        "recursion": "Flink's: it has no recursive CTEs",
        "pivot": "ours: PIVOT is not carried over",
        "lateral_join": "ours: a subquery in FROM may not read the sources before it",
        "json_paths": "ours: JSON functions are not carried over",
        "nested_records": "ours: the same, for `path`",
        "scrub": "Flink's: it has no lambdas, in which the scrubber is written",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, engine):
        return {"engine": engine}
