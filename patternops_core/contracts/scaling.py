"""The size of an attempt, what it used, and how an engine is given a size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from patternops_core.contracts.data import Data

Ending = Literal["open", "completed", "timeout", "out_of_memory", "killed", "other"]


class Size(Data):
    """What is None stays as the engine's own options have it."""

    megabytes: int | None = None
    threads: int | None = None
    executors: int | None = None

    @property
    def workers(self) -> int:
        return (self.threads or 1) * (self.executors or 1)

    def __str__(self) -> str:
        counts = {"thread": self.threads, "executor": self.executors}
        parts = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
        return ", ".join([f"{self.megabytes}MB", *parts] if self.megabytes else parts)


class Usage(Data):
    """One attempt, as scaling remembers it."""

    attempt_id: str
    run_id: str = ""
    size: Size
    terms: str = ""
    """Changes with the stage's definition and its bounds."""
    ending: Ending = "open"
    backlog: int = 0
    """The rows that waited in its inputs."""
    rows: int | None = None
    """The rows that it read, or its backlog if that is more. A failure gets them in hindsight."""
    seconds: float = 0
    peak_megabytes: int | None = None
    """The most that the engine was seen to hold, in memory and spilled. None if it does not tell."""


class Sized(Data):
    size: Size
    reason: str
    changed: bool


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """How an engine with certain options can be sized."""

    resources: tuple[str, ...]
    apply: Callable[[dict[str, Any], Size], dict[str, Any]]
    """Its options, with this size in them."""
    in_worker: bool = True
    """Whether those resources are the task's own, and not a cluster's."""
    least_megabytes: int = 0


@runtime_checkable
class Gauged(Protocol):
    """A back end that can tell its use of memory."""

    def bytes_in_use(self) -> int:
        """In memory and spilled. It is asked from another thread, while queries run."""
