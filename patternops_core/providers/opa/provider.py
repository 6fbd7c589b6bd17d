import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from patternops_core.contracts.provider import PolicyProvider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import REFERENCE, DiskPath
from patternops_core.definition.scalars import Duration, parse_duration

_ONLY_WITH = {"token": "url", "ca_file": "url", "binary": "files"}


def _rule(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*([./][A-Za-z_]\w*)+", text, re.ASCII):
        raise ValueError("a rule is its package and then its name; write it like `patternops.deny`")
    return text.replace("/", ".").removeprefix("data.")


def _url(text: str) -> str:
    if REFERENCE.search(text):
        return text
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", text) or re.search(r"[@?#]|/v1/data", text):
        raise ValueError(
            "write the server's address alone, like `https://opa.internal:8181`; "
            "the rule goes under `rule`, and a secret under `token`"
        )
    return text


def _lasting(text: str) -> str:
    if not parse_duration(text):
        raise ValueError("a timeout of zero lets nothing answer; lengthen it")
    return text


class Options(Model):
    files: DiskPath | None = None
    """A Rego file, or a folder of policies and their data, for the `opa` binary to evaluate."""
    binary: str = "opa"
    """With `files`: the OPA program, as a name on the PATH or a path."""
    url: Annotated[str, AfterValidator(_url)] | None = None
    """The address of an OPA server, in place of `files`. No proxy is used, and no redirect is followed."""
    token: str | None = None
    """With `url`: a bearer token. It goes to another machine only over `https`."""
    ca_file: DiskPath | None = None
    """With `url`: the certificates to trust in place of the system's."""
    rule: Annotated[str, AfterValidator(_rule)] = "patternops.deny"
    """The package and name of the rule that gives the set of reasons to deny."""
    timeout: Annotated[Duration, AfterValidator(_lasting)] = "10s"
    """How long to wait for each answer."""

    @model_validator(mode="after")
    def _one_way_to_ask(self) -> Self:
        if (self.files is None) == (self.url is None):
            raise ValueError("an `opa` policy needs either `files` or `url`; give exactly one")
        for key, needed in _ONLY_WITH.items():
            if key in self.model_fields_set and getattr(self, needed) is None:
                raise ValueError(f"`{key}` goes with `{needed}`; remove it")
        return self


PROVIDER = PolicyProvider(
    name="opa",
    summary="Rego, evaluated by Open Policy Agent",
    tested_on="OPA 1.17, binary and server",
    factory="patternops_core.providers.opa.policy:OpaPolicy",
    options=Options,
)
