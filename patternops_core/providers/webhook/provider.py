import re
from typing import Annotated

from pydantic import AfterValidator, Field

from patternops_core.contracts.alerts import Route
from patternops_core.contracts.provider import SinkProvider


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?([/?][!-~]*)?", text, re.ASCII):
        raise ValueError("write an `https://` address, or `${env:NAME}`; a password goes under `headers`")
    return text


class Options(Route):
    url: Annotated[str, AfterValidator(_url), Field(repr=False)]
    """The address that each alert is posted to. Keep a secret one in a reference."""
    headers: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")], Annotated[str, Field(pattern=r"^[ -~]+$")]
    ] = Field(default={}, repr=False)
    """Request headers, such as `Authorization`. They go to another machine only over `https`."""


PROVIDER = SinkProvider(
    name="webhook",
    summary="Alerts as JSON messages",
    emulated="A loopback server of the tests' own",
    factory="patternops_core.providers.webhook.sink:Webhook",
    options=Options,
)
