"""Spark gives the rows that DuckDB gives, or refuses at validation."""

import pytest

from patternops_core.testing import conformance
from tests.support.spark import MARKS, local_engine

pytestmark = MARKS


class TestSpark(conformance.EngineConformance):
    gaps = {"pivot": "its PIVOT names and groups otherwise"}

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls):
        return {"engine": local_engine()}
