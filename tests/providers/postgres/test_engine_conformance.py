"""PostgreSQL gives the rows that DuckDB gives, or refuses at validation."""

import pytest

from patternops_core.testing import conformance
from tests.support.postgres_engine import new_database

# Its own order of text is not DuckDB's.
_ENGLISH = "template template0 locale_provider icu icu_locale 'en-US'"


@pytest.mark.postgres
@pytest.mark.xdist_group("postgres engine")
class TestPostgreSQL(conformance.EngineConformance):
    gaps = {
        "regular_expressions_extract": "of two alternatives it takes the longer, not the first",
        "pivot": "it has no PIVOT",
        "scrub": "the scrubber's patterns rely on RE2's order of alternatives",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, postgres_server):
        with new_database(postgres_server, _ENGLISH) as url:
            yield {"engine": {"type": "postgres", "url": url}}
