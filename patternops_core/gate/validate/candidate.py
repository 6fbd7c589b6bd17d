"""A batch on its way to a commit."""

from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from patternops_core.contracts.attempt import Increment
from patternops_core.contracts.manifest import Purge, QuarantineBatch
from patternops_core.contracts.results import Counts, ProjectBuild
from patternops_core.definition.pipeline import WriteMode
from patternops_core.gate.validate.measure import Measured
from patternops_core.gate.validate.staged import Staged


@dataclass(frozen=True)
class Replayed:
    """The quarantine batch that a replay took its rows from, and those of them that it still holds."""

    batch: QuarantineBatch
    remaining: exp.Query


@dataclass(frozen=True)
class Candidate:
    """A batch that has been staged and measured."""

    staged: Staged
    measured: Measured
    increment: Increment = field(default_factory=Increment)
    notes: dict[str, Any] = field(default_factory=dict)
    passed_through: bool = False
    replayed: Replayed | None = None
    build: ProjectBuild | None = None
    purge: Purge | None = None
    """Set if earlier versions lack one of its masks."""
    reuse_key: str | None = None

    @property
    def detail(self) -> str | None:
        """What the audit log says of its origin."""
        if self.replayed:
            return f"rows quarantined by the run `{self.replayed.batch.run_id}`"
        return self.build.summary if self.build else None

    def replaces_rows(self, mode: WriteMode) -> bool:
        """Whether the dataset will have only rows that this batch has."""
        return not self.replayed and (mode == "replace" or (self.increment.rebuilds and mode != "history"))

    def counts(self, written: int) -> Counts:
        """Valid rows that are not written, being superseded or in a rejected batch, count as skipped."""
        counts = self.measured.counts
        return counts.model_copy(
            update={"written": written, "skipped": counts.read - counts.quarantined - written}
        )
