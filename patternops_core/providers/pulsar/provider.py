import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import DiskPath
from patternops_core.definition.scalars import Duration
from patternops_core.toolkit.messaging.options import whole_seconds

NAME = r"[A-Za-z0-9._=-]+"
_SERVER = r"([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}"


def _url(text: str) -> str:
    if not re.fullmatch(rf"pulsar(\+ssl)?://{_SERVER}(,{_SERVER})*/?", text):
        raise ValueError(
            "write hosts with their ports, like pulsar://one:6650 or pulsar+ssl://one:6651,two:6651"
        )
    return text


def _namespace(text: str) -> str:
    if not re.fullmatch(f"{NAME}/{NAME}", text):
        raise ValueError("write a tenant and its namespace, like public/default")
    return text


_Wait = Annotated[Duration, AfterValidator(whole_seconds(1, 3600))]


class Options(Model):
    url: Annotated[str, AfterValidator(_url)]
    """`pulsar://` or `pulsar+ssl://`, and then hosts with their ports, separated by commas."""
    namespace: Annotated[str, AfterValidator(_namespace)] = "public/default"
    """The tenant and its namespace."""
    token: Annotated[str, Field(min_length=1)] | None = Field(default=None, repr=False)
    """The only login that is supported. Its role needs `consume` to acquire, and `produce` to publish."""
    ca_file: DiskPath | None = None
    """A PEM file with the authorities that sign the brokers' certificates."""
    timeout: _Wait = "30s"
    """How long the cluster may leave a request unanswered."""
    wait: _Wait = "5s"
    """How long a partition that has more may give nothing. Raise it for offloaded topics."""
    max_messages: Annotated[int, Field(ge=1)] = 1_000_000
    """The most messages that one run takes. The next run takes the rest."""
    max_message_bytes: Annotated[int, Field(ge=2048)] = 5 << 20
    """The brokers' `maxMessageSize`, which the client does not tell."""
    prefix: Annotated[str, Field(pattern=f"^{NAME}$", max_length=40)] = "patternops"
    """Starts the names of subscriptions. Deployments that share a topic and a dataset's name must differ."""

    @model_validator(mode="after")
    def _has_tls_if_it_has_an_authority(self) -> Self:
        if self.ca_file and not self.url.startswith("pulsar+ssl://"):
            raise ValueError("`ca_file` is for TLS; start `url` with pulsar+ssl://, or remove it")
        return self


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if not re.fullmatch(NAME, use.object):
        yield (
            ("object",),
            "name one topic, in letters, digits and `._=-`; its tenant and namespace go into the profile",
        )


PROVIDER = ConnectionProvider(
    name="pulsar",
    summary="JSON messages and change events in Pulsar topics",
    tested_on="Apache Pulsar 4",
    factory="patternops_core.providers.pulsar.connection:PulsarConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_pulsar_topic",
    verbs=("acquire", "publish"),
    review=_review,
    can=("messages",),
    requires=("pulsar",),
    install="pip install 'patternops[pulsar]'",
)
