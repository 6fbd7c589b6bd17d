"""The client, the requests that are made of one queue, and what their errors mean."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from botocore import exceptions
from botocore.config import Config

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.sqs.provider import Options
from patternops_core.toolkit.messaging.options import seconds
from patternops_core.toolkit.storage.credentials import open_session

_WRONG_KEYS = (
    *("InvalidClientTokenId", "UnrecognizedClientException", "InvalidSecurity"),
    *("SignatureDoesNotMatch", "InvalidSignatureException", "IncompleteSignature"),
)
_FIXES = {
    **dict.fromkeys(_WRONG_KEYS, "fix the keys in the profile, or set this machine's clock"),
    **dict.fromkeys(
        ("AccessDenied", "AccessDeniedException"), "grant these credentials the permission, or use others"
    ),
    **dict.fromkeys(
        ("QueueDoesNotExist", "NonExistentQueue"), "create the queue, or fix `object`, `region` or `account`"
    ),
    **dict.fromkeys(
        ("ReceiptHandleIsInvalid", "MessageNotInflight"),
        "a message has expired, been purged or become visible; if it recurs, raise `visibility`",
    ),
}
_TRANSIENT = {
    *("RequestThrottled", "ThrottlingException", "Throttling", "KmsThrottled", "KMS.ThrottlingException"),
    *("ExpiredToken", "ExpiredTokenException", "RequestExpired", "RequestTimeout"),
}
_OF_THE_NETWORK = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
)
_TLS_REFUSAL = re.compile(r"CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER|record layer failure")


class TooManyInFlightError(TransientError):
    """The queue gives no more until some are deleted."""


def classified(code: str, doing: str, *, servers_fault: bool) -> StageError:
    """Classify an error by its code alone, since SQS's own words may quote a message."""
    code = code.removeprefix("AWS.SimpleQueueService.") if re.fullmatch(r"[\w.]{1,80}", code) else "no code"
    if code == "OverLimit":
        return TooManyInFlightError(f"cannot {doing}: the queue has too many messages in flight")
    if fix := _FIXES.get(code):
        return TerminalError(f"cannot {doing} ({code}); {fix}")
    if code in _TRANSIENT or servers_fault:
        return TransientError(f"cannot {doing}: SQS is busy or failing, or the session has expired ({code})")
    if code.lower().startswith("kms"):
        return TerminalError(f"cannot {doing} ({code}); let these credentials use the queue's KMS key")
    return TerminalError(f"cannot {doing}: SQS refused ({code}); check the queue's settings and the profile")


@contextmanager
def sqs_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or ""
        raise classified(code, doing, servers_fault=status >= 500 or status in (408, 429)) from None
    except exceptions.BotoCoreError as error:
        raise _unanswered(error, doing) from None


def _unanswered(error: Exception, doing: str) -> StageError:
    kind = type(error).__name__
    if isinstance(error, exceptions.SSLError) and _TLS_REFUSAL.search(str(error)):
        return TerminalError(
            f"cannot {doing}: no trusted TLS connection could be made; for a private authority set "
            "`ca_file`, and for a server without TLS start `endpoint` with `http://`"
        )
    if isinstance(error, _OF_THE_NETWORK):
        return TransientError(f"cannot {doing}: SQS did not answer ({kind})")
    if isinstance(error, exceptions.NoRegionError):
        return TerminalError(f"cannot {doing}: no region is set; give `region` in the profile")
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return TerminalError(
            f"cannot {doing}: no credentials were found; set `access_key` and `secret_key`, "
            "or AWS's standard variables"
        )
    return TerminalError(f"cannot {doing} ({kind}); check the profile and this machine's AWS settings")


BATCH = 10
"""The most messages that one request may name."""
AT_ONCE = 8
# Enough for the odd failure that SQS has in good health. Waiting out more is the retry policy's job.
TRIES = 3
_CONNECT_SECONDS = 5
_SILENT_SECONDS = 15

_T = TypeVar("_T")
Entry = dict[str, Any]


def open_client(options: Options, site: Site) -> Any:
    session = open_session(options, site)
    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_SILENT_SECONDS + seconds(options.wait),
        retries={"mode": "standard", "total_max_attempts": TRIES},
        max_pool_connections=2 * AT_ONCE,  # Messages are kept hidden while more are received.
    )
    region = options.region or os.environ.get("AWS_REGION")
    with sqs_errors("set up an SQS client"):
        try:
            return session.create_client("sqs", region, endpoint_url=options.endpoint, config=config)
        except ValueError:
            raise TerminalError("the SQS endpoint or region is not valid; fix it") from None


class Queue:
    def __init__(self, client: Any, name: str, account: str | None) -> None:
        self._client, self.name, self.is_fifo = client, name, name.endswith(".fifo")
        owner = {"QueueOwnerAWSAccountId": account} if account else {}
        with sqs_errors(f"find the queue `{name}`"):
            self._url = client.get_queue_url(QueueName=name, **owner)["QueueUrl"]

    def number(self, attribute: str) -> int:
        answer = self.call("get_queue_attributes", "look at", AttributeNames=[attribute])
        return int(answer["Attributes"][attribute])

    def call(self, operation: str, verb: str, **arguments: Any) -> Any:
        with sqs_errors(f"{verb} `{self.name}`"):
            return getattr(self._client, operation)(QueueUrl=self._url, **arguments)

    def batch(self, operation: str, verb: str, entries: Sequence[Entry]) -> StageError | None:
        """Send a batch request. SQS answers 200 though entries fail, so transient ones are sent again.

        The failure of an entry is returned, and that of a whole request is raised.
        """
        left = {str(index): entry for index, entry in enumerate(entries)}
        for _ in range(TRIES):
            answer = self.call(operation, verb, Entries=[{"Id": id_, **each} for id_, each in left.items()])
            for each in answer.get("Successful", ()):
                left.pop(each["Id"], None)
            if not left:
                return None
            errors = [
                classified(each["Code"], f"{verb} `{self.name}`", servers_fault=not each["SenderFault"])
                for each in answer.get("Failed") or [{"Code": "", "SenderFault": False}]
            ]
            for error in errors:
                if isinstance(error, TerminalError):
                    return error
        return errors[0]


def side_by_side(work: Callable[[_T], None], items: Iterable[_T], width: int = AT_ONCE) -> None:
    """Run `work` in threads until the first error. Items are taken a few ahead, in the caller's thread."""
    pending = iter(items)
    with ThreadPoolExecutor(width) as pool:
        while some := list(islice(pending, width)):
            list(pool.map(work, some))
