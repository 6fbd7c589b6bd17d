"""What user code has raised, as an error that may be shown."""

import re
import traceback
from pathlib import Path

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import SAYING, StageError, TerminalError, TransientError

_HERE = Path(__file__).parent
_MESSAGE = re.compile(rf"(?:( raised \w+(?: at .+?:[0-9]+)?): |{SAYING}).*", re.DOTALL)


def without_message(error: str) -> str:
    """Cut from an error the words of an exception, or of another program, since they may quote a row."""
    return _MESSAGE.sub(r"\1 (its message is in the run's log)", error)


def kept_from_alerts(attempt: Attempt, who: str, error: StageError) -> StageError:
    """Mark the words of a StageError that user code has made itself, if they may quote a protected value."""
    frames = traceback.extract_tb(error.__traceback__)
    if frames and not (attempt.may_quote_values or Path(frames[-1].filename).is_relative_to(_HERE.parent)):
        error.args = (f"{who} failed{SAYING}{error}",)
    return error


def as_stage_error(
    attempt: Attempt, who: str, error: BaseException, engines: StageError | None = None
) -> StageError:
    """`engines` is what the engine makes of the error, if it is one of its own."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != _HERE
    ]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    if engines:
        return type(engines)(f"{who} failed{where}: {engines}")
    if attempt.handles_protected_values:
        said = " (its message is withheld, since this stage handles protected values)"
    elif attempt.confines_rows:
        said = " (its message may quote a row, so under `zones` it is shown only with `samples`)"
    else:
        said = f": {error}" if str(error) else ""
    kind = TransientError if isinstance(error, ConnectionError | TimeoutError) else TerminalError
    return kind(f"{who} raised {type(error).__name__}{where}{said}")
