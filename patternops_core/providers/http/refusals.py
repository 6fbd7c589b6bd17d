"""What a server means when it refuses: a pause, a passing fault, or a mistake to fix."""

import math
import re
from collections.abc import Container
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.providers.http.transport import Answer

RATE_LIMIT = re.compile(
    r"rate.?limit(ed|.?exceeded|.?reached)|(secondary|exceeded the) rate limit|(request|query).limit"
    r"|throttled|too.many.requests",
    re.IGNORECASE,
)
_EPOCH_FROM = 1_000_000_000
"""A reset that is larger is a time, and not a number of seconds to wait."""
_LONGEST_PAUSE = timedelta(days=1)
_FIXES = {
    202: "it has only queued the request, so name the endpoint that gives the result",
    206: "it gave only a part, so remove `Range` from `headers`",
    401: "check `auth` in the profile",
    403: "check that the credentials in the profile may read it",
    404: "check `object`, and `url` in the profile",
    405: "a stage sends POST if it has a `body`, and else GET",
    406: "set the `Accept` that it wants under `headers` in the profile",
    407: "check the login in HTTP_PROXY",
    410: "check `object`, and `url` in the profile",
}


def is_passing(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def refusal(answer: Answer, subject: str, fix: str | None = None) -> StageError:
    status = answer.head.status_code
    # The phrase is the standard one. The server's own could hold anything.
    message = f"{subject} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    if is_passing(status):
        return TransientError(message)
    if status == 403 and _tells_of_rate_limit(answer):
        return TransientError(f"{message}, and tells of a rate limit")
    return TerminalError(f"{message}; {fix or _FIXES.get(status, 'check `query`, `body` and `pagination`')}")


def means_no_rows(answer: Answer, empty_on: Container[int]) -> bool:
    """Say whether a refusal stands for an empty answer. A rate limit never does."""
    status = answer.head.status_code
    return status in empty_on and not (status == 403 and _tells_of_rate_limit(answer))


def _tells_of_rate_limit(answer: Answer) -> bool:
    is_used_up = _limit_header(answer.head, "remaining") == "0"
    return is_used_up or bool(RATE_LIMIT.search(answer.body.decode(errors="replace")))


def pause_asked(head: httpx.Response) -> timedelta | None:
    """Read how long to wait: at least a second, so that a server that always says 0 uses `max_wait` up."""
    if head.status_code not in (403, 429, 503):
        return None
    asked = head.headers.get("retry-after", "").strip()
    # GitHub names the reset in every answer, also where it refuses for want of a permission.
    if not asked and head.status_code != 503 and _limit_header(head, "remaining") in ("", "0"):
        asked = _limit_header(head, "reset")
    # By the server's clock, which may not agree with ours.
    now = _parse_time(head.headers.get("date", "")) or datetime.now(UTC)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        seconds = float(asked)
        if seconds > _EPOCH_FROM:
            seconds = (seconds / 1000 if seconds > _EPOCH_FROM * 1000 else seconds) - now.timestamp()
    elif until := _parse_time(asked):
        seconds = (until - now).total_seconds()
    else:
        return None
    return timedelta(seconds=math.ceil(min(max(seconds, 1), _LONGEST_PAUSE.total_seconds())))


def _limit_header(head: httpx.Response, ending: str) -> str:
    names = (f"{start}-{ending}" for start in ("x-ratelimit", "x-rate-limit", "ratelimit"))
    return next((head.headers[name].strip() for name in names if name in head.headers), "")


def _parse_time(text: str) -> datetime | None:
    try:
        instant = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
