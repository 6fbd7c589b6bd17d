"""A batch's profile is the same on Spark and on Snowflake as on the embedded engine."""

import json

import pytest

from patternops_core.gate.validate import profiling
from tests.gate.validate.test_profiling import PEOPLE, STAGE, profile_of
from tests.support import spark
from tests.support.project import Project
from tests.support.snowflake import account  # noqa: F401

SNOWFLAKE = [pytest.mark.snowflake, pytest.mark.xdist_group("snowflake")]


@pytest.mark.parametrize(
    "name", [pytest.param("spark", marks=spark.MARKS), pytest.param("snowflake", marks=SNOWFLAKE)]
)
def test_the_figures_agree(tmp_path, request, monkeypatch, name):
    own = spark.local_engine() if name == "spark" else request.getfixturevalue("account").options()
    monkeypatch.setattr(profiling, "_MOST_ROWS", 1)  # So the query has both of its parts.
    found = []
    for engine in (own, {"type": "duckdb"}):
        project = Project(tmp_path / engine["type"])
        project.write("patternops.yaml", json.dumps({"profiles": {"a": {"engine": engine}}}))
        project.write("in.csv", PEOPLE)
        project.pipeline(STAGE % "")
        project.complete(run_id="r")
        # Which row comes first is the engine's choice, and so are the estimates.
        found.append([(each.name, each.nulls, each.low, each.high) for each in profile_of(project).columns])

    assert found[0] == found[1]
    assert ("pay", 1, "71234.50", "88765.25") in found[0]
