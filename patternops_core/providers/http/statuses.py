"""What a status other than success means for a stage."""

import math
import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

from patternops_core.contracts.errors import StageError, TerminalError, TransientError

_LONGEST_PAUSE = timedelta(days=1)
_MENDS = {
    202: "it has only queued the request, so name the endpoint that gives the result",
    206: "it gave only a part, so remove `Range` from `headers`",
    401: "check `auth` in the profile",
    403: "check that the credentials in the profile may read it",
    404: "check `object`, and `url` in the profile",
    405: "only endpoints that answer GET can be read",
    406: "set the `Accept` that it wants under `headers` in the profile",
    410: "check `object`, and `url` in the profile",
}


def refusal(status: int, subject: str, mend: str | None = None) -> StageError:
    # The phrase is the standard one. The server's own could hold anything.
    message = f"{subject} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    if status >= 500 or status in (408, 429):
        return TransientError(message)
    return TerminalError(f"{message}; {mend or _MENDS.get(status, 'check `query` and `pagination`')}")


def pause_asked(head: httpx.Response) -> timedelta | None:
    """At least a second, so that a server that always says 0 still uses `max_wait` up."""
    if head.status_code not in (429, 503):
        return None
    asked = head.headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        seconds = float(asked)
    elif until := _moment(asked):
        # By the server's clock, which may not agree with ours.
        seconds = (until - (_moment(head.headers.get("date", "")) or datetime.now(UTC))).total_seconds()
    else:
        return None
    return timedelta(seconds=math.ceil(min(max(seconds, 1), _LONGEST_PAUSE.total_seconds())))


def _moment(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
