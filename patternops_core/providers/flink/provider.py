import re
from typing import Annotated

from pydantic import AfterValidator, Field

from patternops_core.contracts.provider import EngineProvider, deferred
from patternops_core.definition.model import Model


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./-]*)?", text):
        raise ValueError("write it like `http://flink.internal:8083`, with no password or query")
    return text.rstrip("/")


Address = Annotated[str, AfterValidator(_address)]


class Options(Model):
    gateway: Address
    """The REST endpoint of the SQL Gateway."""
    cluster: Address
    """The REST endpoint of the session cluster to which that gateway submits."""
    parallelism: Annotated[int, Field(ge=1, le=32768)] = 1
    """The slots that each job takes, all at once."""


PROVIDER = EngineProvider(
    name="flink",
    summary="Apache Flink in batch mode, through its SQL Gateway",
    tested_on="Flink 2.3: a standalone cluster on one machine",
    factory="patternops_core.providers.flink.engine:FlinkEngine",
    options=Options,
    queries_only=True,
    on_one_machine=lambda options: None,  # A cluster may not see a test's temporary folder.
    review_sql=deferred("patternops_core.toolkit.transpiler.dialects.flink.compiler:review_sql"),
    requires=("httpx",),
    install="pip install 'patternops[flink]'",
)
