"""How a stage can fail. Providers and stages classify; only the policy engine decides what follows."""

import errno
from datetime import timedelta
from enum import StrEnum
from typing import ClassVar

SAYING = ", saying: "
"""Comes before words that may quote a row, such as another program's. An alert leaves those out."""


class ErrorKind(StrEnum):
    TRANSIENT = "transient"
    TIMEOUT = "timeout"
    UNKNOWN_OUTCOME = "unknown_outcome"
    TERMINAL = "terminal"
    QUALITY = "quality"
    DENIAL = "denial"
    POLICY_UNREACHABLE = "policy_unreachable"
    POLICY_UNUSABLE = "policy_unusable"
    STOPPED = "stopped"  # By a signal, or by the end of its process. No error has this kind.


class StageError(Exception):
    """Its message is logged and recorded, so it must hold no row value and no secret."""

    kind: ClassVar[ErrorKind] = ErrorKind.TERMINAL
    lacked_memory: ClassVar[bool] = False
    """If so, a stage that has room to grow is retried larger, whatever the kind."""


class TerminalError(StageError):
    """Trying again cannot help. The message is shown, so keep row values out of it."""


class OutOfMemoryError(TerminalError):
    lacked_memory = True


class UnclearFileError(TerminalError):
    """A file needs a `read` option. `guesses` are the likely ones, for a draft that a person will review."""

    def __init__(self, message: str, guesses: list[dict[str, str]]) -> None:
        super().__init__(message)
        self.guesses = guesses


class EncodingError(UnclearFileError):
    """A file's bytes are not text in the encoding that it is read with."""


class AmbiguousFormatError(TerminalError):
    """A column's numbers or dates can be read in two ways."""

    def __init__(self, message: str, column: str, option: str) -> None:
        super().__init__(message)
        self.column, self.option = column, option


class TransientError(StageError):
    """Trying again may help. The message is shown, so keep row values out of it."""

    kind = ErrorKind.TRANSIENT


class ThrottledError(TransientError):
    """A service has asked for a pause. The retry waits at least that long."""

    def __init__(self, message: str, pause: timedelta) -> None:
        super().__init__(message)
        self.pause = pause


class CommitConflictError(TransientError):
    """Another writer committed first. Nothing of ours became visible."""


class UnknownOutcomeError(StageError):
    """A commit may or may not have landed. It must be looked up before anything is done again."""

    kind = ErrorKind.UNKNOWN_OUTCOME


class StageTimeoutError(StageError):
    kind = ErrorKind.TIMEOUT


class QualityBreachError(StageError):
    kind = ErrorKind.QUALITY


class GovernanceDenialError(StageError):
    kind = ErrorKind.DENIAL


class PolicyUnreachableError(StageError):
    kind = ErrorKind.POLICY_UNREACHABLE


class PolicyUnusableError(StageError):
    kind = ErrorKind.POLICY_UNUSABLE


_LASTING = frozenset(
    {errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG}
)


def classify_os_error(error: OSError, doing: str) -> StageError:
    message = f"cannot {doing}: {error.strerror or type(error).__name__}"
    return TerminalError(message) if error.errno in _LASTING else TransientError(message)
