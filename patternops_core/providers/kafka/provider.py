import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from patternops_core.contracts.provider import ConnectionProvider, NetworkProvider
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.scalars import Duration, parse_duration

NAME = r"[A-Za-z0-9._-]+"
RELIED_ON = {
    "allow.auto.create.topics",
    "acks",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "request.required.acks",
    "transactional.id",
}


def _servers(text: str) -> str:
    if not all(re.fullmatch(r"\s*[^\s/@]+:[0-9]{1,5}\s*", each) for each in text.split(",")):
        raise ValueError("write hosts with their ports, like one:9092,two:9092")
    return text


def _prefix(text: str) -> str:
    if not re.fullmatch(NAME, text) or len(text) > 40:
        raise ValueError("use at most 40 letters, digits, dots, hyphens and underscores")
    return text


def _a_second_to_an_hour(text: str) -> str:
    if not 1 <= parse_duration(text).total_seconds() <= 3600:
        raise ValueError("write a duration from 1s to 1h")
    return text


_Filled = Annotated[str, Field(min_length=1)]
_Wait = Annotated[Duration, AfterValidator(_a_second_to_an_hour)]


class Auth(Model):
    mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    """The SASL mechanism. Only `plain` is tested."""
    user: _Filled
    """The SASL user."""
    password: _Filled
    """The SASL password."""


class Options(Model):
    servers: Annotated[str, AfterValidator(_servers)]
    """The brokers' hosts with their ports, separated by commas."""
    auth: Auth | None = None
    """The SASL login."""
    tls: bool | None = None
    """Whether to use TLS. Default: on if there is `auth` or a `ca_file`."""
    ca_file: _Filled | None = None
    """A PEM file with the authorities that sign the brokers' certificates."""
    timeout: _Wait = "30s"
    """How long the cluster may be silent before the attempt fails and is retried."""
    transaction_timeout: _Wait = "5m"
    """One publication must fit into it, and it into the brokers' `transaction.max.timeout.ms`."""
    max_messages: Annotated[int, Field(ge=1)] = 5_000_000
    """The most messages that one run takes. The next run takes the rest."""
    lost_offsets: Literal["fail", "skip"] = "fail"
    """What to do if unread messages were deleted. Set `skip` for one run to accept the loss."""
    prefix: Annotated[str, AfterValidator(_prefix)] = "patternops"
    """Starts the names of consumer groups, transactions and receipt topics.

    Deployments that share a topic and a dataset's name need different ones.
    """
    settings: dict[str, str] = {}
    """Further settings of librdkafka."""

    @model_validator(mode="after")
    def _keeps_the_guarantees(self) -> Self:
        for key in sorted(self.settings.keys() & RELIED_ON):
            raise ValueError(f"that each message counts once depends on `{key}`; remove it from `settings`")
        return self


class NetworkOptions(Options):
    topic: Annotated[str, Field(pattern=f"^{NAME}$", max_length=249)] = "patternops.agents"
    """The topic for this project's agent messages. A missing one is created with the broker's defaults."""

    @model_validator(mode="after")
    def _has_only_what_it_uses(self) -> Self:
        for key in sorted(self.model_fields_set & {"max_messages", "transaction_timeout"}):
            raise ValueError(f"only a connection takes `{key}`; remove it")
        return self


_LONGEST_TOPIC = 199  # Kafka's 249, less what the name of its receipts adds.


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if not re.fullmatch(NAME, use.object) or len(use.object) > _LONGEST_TOPIC:
        yield (
            ("object",),
            f"name one topic, in at most {_LONGEST_TOPIC} letters, digits, dots, hyphens and underscores",
        )


PROVIDER = ConnectionProvider(
    name="kafka",
    summary="JSON messages and change events in Kafka topics",
    tested_on="Apache Kafka 4",
    factory="patternops_core.providers.kafka.connection:KafkaConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_kafka_topic",
    verbs=("acquire", "publish"),
    review=_review,
    can=("messages", "rewind"),
    requires=("confluent_kafka",),
    install="pip install 'patternops[kafka]'",
)

NETWORK = NetworkProvider(
    name="kafka",
    summary="The agents' messages in a Kafka topic",
    tested_on="Apache Kafka 4",
    factory="patternops_core.providers.kafka.network:KafkaNetwork",
    options=NetworkOptions,
    requires=("confluent_kafka",),
    install="pip install 'patternops[kafka]'",
)
