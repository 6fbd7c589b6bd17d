import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from patternops_core.contracts.provider import ProjectProvider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import DiskPath, Setting
from patternops_core.definition.scalars import MemorySize, Name

DEFAULT_TARGET = "prod"
TESTED_RELEASES = ("1.11", "1.12")
"""Of dbt-core, whose internal classes `models` uses. The extras in pyproject.toml allow the same."""


def _source_table(text: str) -> str:
    if not re.fullmatch(r"[^.]+\..+", text):
        raise ValueError("name the source and then its table, like `shop.orders`")
    return text


class Options(Model):
    path: DiskPath
    """The folder that holds `dbt_project.yml`."""
    connection: Name | None = None
    """For `models`: the `postgres` or `snowflake` connection from which dbt's target is made.

    Beside `profiles_dir`, it only says which connection leads to the same warehouse.
    """
    schema_: Annotated[Setting | None, Field(alias="schema")] = None
    """The schema of a target that is made from `connection`. Default: the connection's own."""
    profiles_dir: DiskPath | None = None
    """For `models`: the folder of the project's own `profiles.yml`, which may name any adapter."""
    threads: Annotated[int, Field(ge=1, le=64)] | None = None
    """How many models the local runner and Prefect build at once. Default: the target's own number, or 4."""
    manifest: DiskPath | None = None
    """For `models`: a `manifest.json` made at deployment, so that the project is never parsed."""
    freshness: bool = True
    """Whether `models` checks the freshness of the sources that state one."""
    sources: dict[str, Annotated[str, AfterValidator(_source_table)]] = {}
    """For an input, as `stage` or `pipeline.stage`, the `source.table` that it stands for.

    Default: the table with the stage's name.
    """
    vars: dict[str, Any] = {}
    """dbt vars, which override the project's own. `true`, `false` and plain numbers take those types."""
    target: str | None = None
    """What the project sees as `target.name`. Default: that of its own `profiles.yml`, or else `prod`."""
    incremental: Literal["refuse", "rebuild"] = "refuse"
    """For a transform: `rebuild` builds incremental models in full from the inputs each time."""
    memory_limit: MemorySize = "2GB"
    """For a transform: past this, dbt's database spills to the home folder, unless the stage masks."""


PROVIDER = ProjectProvider(
    name="dbt",
    summary="dbt-core: a whole project in its warehouse, or one model in a private DuckDB",
    tested_on=f"dbt-core {' and '.join(TESTED_RELEASES)}, with dbt-postgres and dbt-duckdb",
    factory="patternops_core.providers.dbt.project:DbtProject",
    options=Options,
    engines=("duckdb",),
    requires=("dbt",),
    install="pip install 'patternops[dbt]'",
)
