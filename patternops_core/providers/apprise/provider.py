import re
from typing import Annotated

from pydantic import AfterValidator, Field

from patternops_core.contracts.alerts import Route
from patternops_core.contracts.provider import SinkProvider


def _url(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+://.+", text):
        raise ValueError("write one of Apprise's URLs, like `mailtos://…` or `slack://…`, or `${env:NAME}`")
    return text


class Options(Route):
    url: Annotated[str, AfterValidator(_url), Field(repr=False)]
    """An Apprise URL, best kept in a reference. `mailtos://` uses STARTTLS, and `mailto://` has no TLS."""


PROVIDER = SinkProvider(
    name="apprise",
    summary="Alerts by e-mail, Slack, Teams, PagerDuty and more",
    factory="patternops_core.providers.apprise.sink:AppriseSink",
    options=Options,
    requires=("apprise",),
    install="pip install 'patternops[apprise]'",
    tested_on="An SMTP server (aiosmtpd)",
    emulated="Teams (a server of the tests' own); nothing was sent to Slack or PagerDuty",
)
