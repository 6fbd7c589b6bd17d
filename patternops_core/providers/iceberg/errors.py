"""Classifies what catalogs and storage raise. Their words may quote values and secrets, so none are kept."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from patternops_core.contracts import database_urls
from patternops_core.contracts.errors import (
    CommitConflictError,
    StageError,
    TerminalError,
    TransientError,
    classify_os_error,
)

_Cause = tuple[type[StageError], str]
_DENIED: _Cause = (TerminalError, "access is refused; check the keys or the token, and their rights")
_AWAY: _Cause = (TransientError, "the catalog or its storage does not answer, or is busy")
_THROTTLED: _Cause = (TransientError, "the catalog asks for fewer requests")
_CONFLICT: _Cause = (CommitConflictError, "another writer committed first")
_UNEXPECTED: _Cause = (TerminalError, "PyIceberg cannot do it; check the connection's options and the table")

# By the name of an exception's class, or by AWS's code, since each catalog has libraries of its own.
_CAUSES: dict[str, _Cause] = {
    name: cause
    for cause, names in (
        (_CONFLICT, "CommitFailedException TableAlreadyExistsError ConcurrentModificationException"),
        (_DENIED, "UnauthorizedError ForbiddenError OAuthError NoCredentialsError AccessDeniedException"),
        (_DENIED, "UnrecognizedClientException InvalidSignatureException ExpiredTokenException"),
        (_DENIED, "ACCESS_DENIED INVALID_ACCESS_KEY_ID SIGNATURE_DOES_NOT_MATCH"),
        (_THROTTLED, "TooManyRequestsError ThrottlingException"),
        (_AWAY, "ServerError ServiceUnavailableError CommitStateUnknownException AuthorizationExpiredError"),
        (_AWAY, "OperationalError InterfaceError ConnectionError HTTPClientError Timeout"),
        (_AWAY, "InternalServiceException OperationTimeoutException NETWORK_CONNECTION SLOW_DOWN"),
        ((TerminalError, "the server's certificate is not trusted"), "SSLError"),
        ((TerminalError, "the catalog refuses the request"), "BadRequestError InvalidInputException"),
        ((TerminalError, "the bucket does not exist; create it"), "NO_SUCH_BUCKET"),
        ((TerminalError, "no region is set; add `region`"), "NoRegionError"),
    )
    for name in names.split()
}


def was_refused(error: Exception) -> bool:
    """Whether the catalog answered a commit with a clear no."""
    cause = _lookup(error)[1]
    return cause is not None and cause is not _AWAY


def is_conflict(error: Exception) -> bool:
    return _lookup(error)[1] is _CONFLICT


@contextmanager
def classified(doing: str) -> Iterator[None]:
    try:
        yield
    except StageError:
        raise
    except Exception as error:
        name, cause = _lookup(error)
        if cause is None and isinstance(error, OSError):
            bare = OSError(error.errno, os.strerror(error.errno)) if error.errno else OSError()
            raise classify_os_error(bare, doing) from None
        kind, fault = cause or _UNEXPECTED
        raise kind(f"cannot {doing} ({name}): {fault}") from None


def _lookup(error: Exception) -> tuple[str, _Cause | None]:
    if type(error).__name__ == "OperationalError" and (
        about_tls := database_urls.tls_refusal(str(getattr(error, "orig", "")))
    ):
        return "OperationalError", (TerminalError, about_tls)
    answer = getattr(error, "response", None)
    names = [answer.get("Error", {}).get("Code", "")] if isinstance(answer, dict) else []
    names += re.findall(r"AWS Error ([A-Z_]+)", str(error)) if isinstance(error, OSError) else []
    names += [each.__name__ for each in type(error).__mro__]
    return next(((name, _CAUSES[name]) for name in names if name in _CAUSES), (type(error).__name__, None))
