"""What a policy is told of a batch or of an agent's call, and what it answers.

`Facts` and `CallFacts` are public formats, described in policies.md and mcp.md of docs/reference. Keys may
be added to them; any other change needs a new `format`. Tags, owners, descriptions, notes and the values of
parameters stay out: they are claims, not findings.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from patternops_core.contracts.audit import Identity
from patternops_core.contracts.data import Data
from patternops_core.contracts.plan import Verb
from patternops_core.contracts.results import Counts
from patternops_core.definition.columns import OnFail
from patternops_core.definition.pipeline import WriteMode

GovernedAction = Literal["write", "replay", "publish"]
Safety = Literal["read", "write", "destructive"]
"""The harm that a tool can do, least first."""


class ColumnFacts(Data):
    name: str
    type: str
    classes: tuple[str, ...]
    """Those that it still has after its mask."""
    mask: str | None


class CheckFacts(Data):
    name: str
    passed: bool
    on_fail: OnFail
    failed_rows: int | None


class ConnectionFacts(Data):
    name: str
    type: str
    cleared: tuple[str, ...]
    object: str


class InputFacts(Data):
    dataset: str
    version: int
    columns: tuple[ColumnFacts, ...]


class Facts(Data):
    format: Literal[1] = 1
    identity: Identity
    profile: str | None
    production: bool
    pipeline: str
    stage: str
    verb: Verb
    action: GovernedAction
    write_mode: WriteMode
    full_refresh: bool = False
    passed_through: bool = False
    rejected: bool = False
    """The batch has breached its limit or a check, so only its quarantined rows are to be stored."""
    source: ConnectionFacts | None = None
    destination: ConnectionFacts | None = None
    inputs: tuple[InputFacts, ...] = ()
    columns: tuple[ColumnFacts, ...] = ()
    checks: tuple[CheckFacts, ...] = ()
    counts: Counts = Counts()


class CallTarget(Data):
    """What a call is about. Without a pipeline, that is the whole project."""

    pipeline: str | None = None
    stage: str | None = None
    run_id: str | None = None
    column: str | None = None
    parameters: tuple[str, ...] = ()
    """Their names."""
    windows: int | None = None
    dry_run: bool = False


class CallFacts(CallTarget):
    format: Literal[1] = 1
    identity: Identity
    profile: str | None
    production: bool
    action: Literal["call"] = "call"
    tool: str
    safety: Safety


class Policy(Protocol):
    """What a provider of the kind `policy` makes."""

    def objections(self, facts: Facts | CallFacts) -> Sequence[str]:
        """The reasons to deny. An answer that is not a clear "none" is itself a reason.

        Raises TransientError if it cannot be asked now, and TerminalError if it is set up wrongly.
        """

    def check(self) -> str: ...


@dataclass(frozen=True)
class Governance:
    """What the profile subjects an attempt to."""

    profile: str | None
    production: bool
    policies: Mapping[str, Callable[[Facts | CallFacts], Sequence[str]]]
    """By name. Each gives its objections, with secrets kept out."""
