import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.scalars import Duration
from patternops_core.toolkit.aws.options import AwsOptions
from patternops_core.toolkit.messaging.options import whole_seconds


class Options(AwsOptions):
    """The server and the credentials are given as for S3."""

    account: Annotated[str, Field(pattern=r"^[0-9]{12}$")] | None = None
    """The owner of the queues, if it is not the account of the credentials."""
    visibility: Annotated[Duration, AfterValidator(whole_seconds(1, 3600))] = "5m"
    """For how long taken messages are hidden at a time, and so how long a killed run keeps them."""
    wait: Annotated[Duration, AfterValidator(whole_seconds(0, 20))] = "1s"
    """How long the queue must give nothing to count as empty. With 0s, SQS asks only some of its servers."""
    max_messages: Annotated[int, Field(ge=1, le=100_000)] = 50_000
    """The most messages that one run takes. SQS lets about 120,000 be in flight."""


_LONGEST_NAME = 80


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if not re.fullmatch(r"[A-Za-z0-9_-]+(\.fifo)?", use.object) or len(use.object) > _LONGEST_NAME:
        yield (
            ("object",),
            f"name one queue, in at most {_LONGEST_NAME} letters, digits, hyphens and underscores, "
            "with `.fifo` at the end of a FIFO queue",
        )


PROVIDER = ConnectionProvider(
    name="sqs",
    summary="JSON messages and change events in Amazon SQS queues",
    emulated="SQS (moto)",
    factory="patternops_core.providers.sqs.connection:SqsConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_sqs_queue",
    verbs=("acquire", "publish"),
    review=_review,
    can=("messages", "one_consumer"),
    requires=("botocore",),
    install="pip install 'patternops[sqs]'",
)
