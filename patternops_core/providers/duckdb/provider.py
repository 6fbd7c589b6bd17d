from typing import Annotated, Any

from pydantic import Field

from patternops_core.contracts.provider import EngineProvider
from patternops_core.contracts.scaling import Size, Sizing
from patternops_core.definition.model import Model
from patternops_core.definition.scalars import MemorySize


class Options(Model):
    memory_limit: MemorySize | None = None
    """Past this, work spills to the home folder. Default: a quarter of the machine's or container's."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Default: one for each core."""
    encrypt_spill: bool | None = None
    """Default: if the process handles protected values, of which spilled work may hold scraps."""


def _sized(options: dict[str, Any], size: Size) -> dict[str, Any]:
    given = {"memory_limit": size.megabytes and f"{size.megabytes}MB", "threads": size.threads}
    return options | {key: value for key, value in given.items() if value}


PROVIDER = EngineProvider(
    name="duckdb",
    summary="DuckDB, in memory",
    tested_on="DuckDB 2.0",
    factory="patternops_core.providers.duckdb.engine:DuckDBEngine",
    options=Options,
    side_by_side=True,
    any_object_storage=True,
    sizing=lambda options: Sizing(resources=("memory", "threads"), apply=_sized),
    requires=("duckdb",),
    install="pip install duckdb",
)
