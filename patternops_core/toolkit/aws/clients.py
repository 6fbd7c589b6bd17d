"""Sessions and clients of Amazon's APIs, and what their failures mean."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from botocore import exceptions
from botocore.config import Config

from patternops_core.contracts.errors import StageError, TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.aws.options import AwsOptions
from patternops_core.toolkit.storage.credentials import OF_THE_NETWORK, open_session

PAUSE = timedelta(seconds=30)

_WRONG_KEYS = "the keys were refused; check the engine's `access_key`, `secret_key` and `session_token`"
_LASTING = {
    **dict.fromkeys(("UnrecognizedClientException", "InvalidSignatureException"), _WRONG_KEYS),
    "AccessDeniedException": "access is denied; grant these credentials the permission, or use others",
}
_TOO_MANY = dict.fromkeys(
    ("TooManyRequestsException", "ThrottlingException"), "there are too many requests or queries at once"
)
_PASSING = (
    "ConcurrentModificationException",
    "ConflictException",
    "ExpiredTokenException",
    "IllegalSessionStateException",
    "InternalServiceException",
    "OperationTimeoutException",
)


@dataclass(frozen=True, kw_only=True)
class Refusals:
    """What one service means by its codes."""

    keys: str = "`region`"
    """The options to check when nothing more is known."""
    lasting: Mapping[str, str] = field(default_factory=dict)
    crowded: Mapping[str, str] = field(default_factory=dict)
    """Quotas that free up by themselves."""
    quotable: bool = False
    """Whether it is never sent a row's value, so that its own words may be shown."""

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._answered(f"cannot {doing}", error.response) from None
        except exceptions.BotoCoreError as error:
            raise _unanswered(f"cannot {doing}", error) from None

    def _answered(self, cannot: str, response: Mapping[str, Any]) -> StageError:
        error, status = response.get("Error", {}), response["ResponseMetadata"].get("HTTPStatusCode", 0)
        code = error.get("Code", "")
        if cause := {**_TOO_MANY, **self.crowded}.get("ThrottlingException" if status == 429 else code):
            return ThrottledError(f"{cannot}: {cause}", PAUSE)
        if cause := {**_LASTING, **self.lasting}.get(code):
            return TerminalError(f"{cannot}: {cause}")
        given = code, response.get("AthenaErrorCode")
        answer = " ".join(
            [str(status), *(each for each in given if each and re.fullmatch(r"\w{1,60}", each))]
        )
        if self.quotable and error.get("Message"):
            answer += f": {shortened(error['Message'])}"
        if status >= 500 or code in _PASSING:
            return TransientError(f"{cannot}: the service is busy or failing ({answer})")
        return TerminalError(
            f"{cannot}: the service refused ({answer}); check {self.keys} and the permissions"
        )


def shortened(words: str) -> str:
    return " ".join(words.split())[:400]


def _unanswered(cannot: str, error: Exception) -> StageError:
    kind = type(error).__name__
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return TerminalError(
            f"{cannot}: its certificate is not trusted; for a private authority set `ca_file`"
        )
    if isinstance(error, OF_THE_NETWORK):
        return TransientError(f"{cannot}: the service did not answer ({kind})")
    if isinstance(error, exceptions.NoRegionError):
        return TerminalError(f"{cannot}: no region is set; set the engine's `region`, or AWS_REGION")
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        fix = "set the engine's `access_key` and `secret_key`, or AWS's standard variables"
        return TerminalError(f"{cannot}: no credentials were found; {fix}")
    if isinstance(error, exceptions.ParamValidationError):
        return TerminalError(f"{cannot}: botocore does not know this request; upgrade it")
    return TerminalError(f"{cannot} ({kind}); check the engine's options and this machine's AWS settings")


TRIES = 4
"""Of one request, for the odd refusal in good health. Waiting out more is the retry policy's job."""


def open_client(service: str, endpoint: str | None, options: AwsOptions, site: Site) -> Any:
    retries = {"mode": "standard", "total_max_attempts": TRIES}
    config = Config(connect_timeout=5, read_timeout=30, retries=retries)
    session, region = open_session(options, site), options.region or os.environ.get("AWS_REGION")
    with Refusals().translated(f"reach {service.title()}"):
        try:
            return session.create_client(service, region, endpoint_url=endpoint, config=config)
        except ValueError:
            raise TerminalError("the engine's endpoint or region is not valid; fix it") from None
