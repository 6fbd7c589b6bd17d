"""On its emulator, Snowflake gives the rows that DuckDB gives, or refuses at validation."""

import pytest

from patternops_core.testing import conformance
from tests.support.snowflake import account, new_account  # noqa: F401

pytestmark = pytest.mark.snowflake


@pytest.mark.xdist_group("snowflake engine")
class TestEngine(conformance.EngineConformance):
    gaps = {
        "floats_as_text": "Snowflake's: it does not document the shortest spelling of a float",
        "parsing_times": "ours: its TO_TIMESTAMP is more lenient than `strptime`, and we have no stricter one",
        "regular_expressions_extract": "Snowflake's: of two alternatives POSIX takes the longer, not the first",
        "json_paths": "Snowflake's: a VARIANT spells numbers and orders keys in its own way",
        "nested_records": "Snowflake's: the same, for `path`",
        "set_operations": "Snowflake's: it has no EXCEPT ALL",
        "any_and_all": "Snowflake's: it takes ALL only in WHERE",
        "lateral_join": "Snowflake's: it takes no LIMIT in a correlated subquery",
        "recursion": "ours: recursive CTEs are not carried over",
        "unnest": "ours: lists are not carried over",
        "pivot": "ours: PIVOT is not carried over",
        "scrub": "Snowflake's: the scrubber's patterns rely on RE2's order of alternatives",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls):
        with new_account() as fresh:
            yield {"engine": fresh.options()}


class TestTables(conformance.TableConformance):
    @pytest.fixture
    def connection(self, account):  # noqa: F811
        return account.options()
