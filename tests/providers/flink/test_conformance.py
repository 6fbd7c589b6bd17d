"""Flink gives the rows that DuckDB gives, or the pipeline is refused at validation."""

import pytest

from tests.support.remote_engines import RemoteConformance

pytestmark = pytest.mark.flink


class TestFlink(RemoteConformance):
    gaps = {
        "recursion": "Flink's: it has no recursive CTEs",
        "pivot": "ours: PIVOT is not carried over",
        "lateral_join": "ours: a subquery in FROM may not read the sources before it",
        "json_paths": "ours: JSON functions are not carried over",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, engine):
        return {"engine": engine}
