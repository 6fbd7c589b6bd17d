"""What OPA says, read the same way whether a server or the binary said it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Timer
from typing import Any

from patternops_core.contracts.errors import GovernanceDenialError, StageError, TerminalError, TransientError

LARGEST_ANSWER = 1 << 20
UNDEFINED = object()


@contextmanager
def time_limit(seconds: float, stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` when the time is up, and raise. It must end the wait; a late answer does not count."""
    expired = Event()

    def expire() -> None:
        expired.set()
        stop()

    timer = Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    except Exception:
        if not expired.is_set():
            raise
    finally:
        timer.cancel()
    if expired.is_set():
        raise too_slow()


def too_slow() -> TransientError:
    return TransientError("OPA did not answer in time; if it needs longer, raise the policy's `timeout`")


def refuse_oversize(body: bytes) -> None:
    if len(body) > LARGEST_ANSWER:
        raise GovernanceDenialError("OPA's answer is over the limit of 1 MB; give fewer or shorter reasons")


def document_in(body: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def failure_in(document: dict[str, Any] | None) -> StageError | None:
    """Turn the errors that OPA lists into one of ours, if there are any."""
    listed = document.get("errors") if document else None
    errors = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    if not errors:
        return None
    code, text = str(errors[0].get("code")), "; ".join(map(_described, errors[:3]))
    if errors[3:]:
        text += f"; and {len(errors) - 3:,} more"
    if code == "eval_cancel_error":
        return too_slow()
    if code.startswith("eval_"):
        return GovernanceDenialError(f"it raised an error ({text}); fix the rule")
    return TerminalError(f"it does not compile ({text}); fix it until `opa check` passes")


def reasons_in(value: Any, rule: str) -> list[str]:
    if value is UNDEFINED:
        raise GovernanceDenialError(f"`{rule}` is undefined; fix `rule`, or give OPA the policy that has it")
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        name = rule.rpartition(".")[2]
        raise GovernanceDenialError(
            f'`{rule}` is not a set of texts; write it like `{name} contains "why" if …`'
        )
    return value


def _described(error: dict[str, Any]) -> str:
    place = error.get("location")
    where = f"{place.get('file')}:{place.get('row')}: " if isinstance(place, dict) else ""
    return f"{where}{error.get('message')}"
