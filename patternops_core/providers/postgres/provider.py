from typing import Annotated

from pydantic import Field

from patternops_core.contracts.provider import ConnectionProvider, EngineProvider
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import Setting
from patternops_core.toolkit.database.review import Problems, review
from patternops_core.toolkit.transpiler.dialects.postgres.compiler import review_sql, review_stage

_LONGEST_NAME = 63


class Options(Model):
    url: Setting
    """Like `postgresql://user:password@host:5432/database`, with any of libpq's parameters."""


class EngineOptions(Options):
    schema_: Annotated[str, Field(alias="schema", pattern=r"^[a-z_][a-z0-9_]{0,62}$")] = "patternops"
    """Where the datasets are kept. Give each project its own."""
    work_mem: Annotated[str, Field(pattern=r"^[0-9]+[MG]B$")] = "128MB"
    """The server's memory for each sort. A hash table may take eight times as much."""


def _review(use: Acquire | Publish) -> Problems:
    yield from review(use)
    if any(len(name.encode()) > _LONGEST_NAME for name in use.object.split(".")):
        yield ("object",), f"PostgreSQL would cut a name of more than {_LONGEST_NAME} bytes; shorten it"


PROVIDER = ConnectionProvider(
    name="postgres",
    summary="Tables and views in PostgreSQL",
    tested_on="PostgreSQL",
    factory="patternops_core.providers.postgres.connection:connect",
    options=Options,
    locator="patternops_core.toolkit.locations:of_table",
    verbs=("acquire", "publish"),
    can=("client", "keys", "log", "tables"),
    review=_review,
    requires=("psycopg",),
    install="pip install 'patternops[postgres]'",
)

ENGINE = EngineProvider(
    name="postgres",
    summary="PostgreSQL, with the datasets in a schema of its own",
    factory="patternops_core.providers.postgres.engine.backend:PostgresEngine",
    options=EngineOptions,
    locator="patternops_core.toolkit.locations:of_engine_table",
    keeps_datasets=True,
    is_shared=lambda options: True,
    runs_scrub=False,
    review_sql=review_sql,
    review_stage=review_stage,
    tested_on="PostgreSQL 15",
    requires=("psycopg",),
    install="pip install 'patternops[postgres]'",
)
