"""What comes of running a stage. None of it holds a row value."""

from datetime import timedelta
from enum import StrEnum

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import ErrorKind
from patternops_core.definition.columns import OnFail


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    RETRYING = "retrying"
    COMPLETED = "completed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Action(StrEnum):
    # On a batch:
    COMMIT = "commit"
    REJECT = "reject"
    ALLOW = "allow"
    DENY = "deny"
    # On an error:
    RETRY = "retry"
    HALT = "halt"
    CONTINUE = "continue"
    PASS_THROUGH = "pass_through"
    # On a stage whose input is missing:
    SKIP = "skip"
    # On the size of an attempt:
    SCALE = "scale"
    KEEP_SIZE = "keep_size"


class Decision(Data):
    action: Action
    reason: str
    delay: timedelta | None = None


class Counts(Data):
    read: int = 0
    written: int = 0
    quarantined: int = 0
    skipped: int = 0


class CheckResult(Data):
    name: str
    passed: bool
    on_fail: OnFail
    failed_rows: int | None = None
    """None for a check of the whole batch."""
    detail: str


class StoredColumn(Data):
    name: str
    type: str
    classes: tuple[str, ...] = ()
    field_classes: tuple[tuple[str, str], ...] = ()
    """Those of its classes that only a JSON field has, each with the field's path."""
    detected: tuple[str, ...] = ()
    """The undeclared columns, as `pipeline.stage.column`, whose personal data it may hold."""
    mask: str | None = None
    """The mask that its values went through, here or in the column that it copies."""
    settled: bool = True
    """False while an undeclared column has shown no value to infer a type from."""
    convention: str | None = None
    """The decimal mark or date order that its source has shown, for a batch that does not tell."""
    currency: str | None = None
    """The currency whose sign its amounts had in the source."""
    widened: bool = False
    """Whether it was once stored with a narrower type, which a published table may still have."""
    masked_since: int = 0
    """The version in which it gained its mask, if it had been stored without one."""
    masked_type: str | None = None
    """The type of the values that were masked."""
    source: str | None = None
    """Its name outside, where that differs."""
    origins: tuple[str, ...] = ()
    """What it is derived from, as `pipeline.stage.column`. A column `*` stands for any."""
    copied: bool = False
    """Whether it holds its origins' own values, masked or not."""


class ProjectBuild(Data):
    """How an outside project made a batch."""

    tool: str
    model: str
    files: str
    """A digest of the project's files or, for a stage of `models`, the stage's fingerprint."""
    lineage: dict[str, tuple[str, ...]]
    """The model and all that fed it, each with what it reads. A source reads a dataset."""

    @property
    def summary(self) -> str:
        return f"{self.model}, built by {self.tool} from the files {self.files}"


class StageResult(Data):
    """Small enough for XCom and for asset metadata."""

    pipeline: str
    stage: str
    run_id: str
    status: Status
    attempts: int = 0
    rows_read: int = 0
    rows_written: int = 0
    rows_quarantined: int = 0
    rows_skipped: int = 0
    error: str | None = None
    error_kind: ErrorKind | None = None
    decision: Decision | None = None
    """What the policy engine decided about a failure or a skip."""
    window: Window | None = None
    version: int | None = None
    """The version of its dataset that holds its rows. None if it committed none."""
    total_rows: int | None = None
    already_committed: bool = False
    reused: bool = False
    """Nothing had changed since an earlier run, so its rows stay, and the counts repeat what it found."""
    inputs: dict[str, int] = {}
    """The version of each dataset that it read."""
    columns: tuple[StoredColumn, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    build: ProjectBuild | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0

    @property
    def counts(self) -> Counts:
        return Counts(**{name: getattr(self, f"rows_{name}") for name in Counts.model_fields})

    @property
    def tally(self) -> str:
        if self.build and self.version is None:  # A model's table, whose rows never came here.
            rows = f", {self.rows_written:,} written" if self.rows_written else ""
            passed = f", {sum(each.passed for each in self.checks)} of {len(self.checks)} checks passed"
            return f"built{rows}{passed if self.checks else ''}"
        counts = (
            f"{self.rows_read:,} read, {self.rows_written:,} written, {self.rows_quarantined:,} quarantined"
        )
        skipped = f", {self.rows_skipped:,} skipped" if self.rows_skipped else ""
        how = "already committed: " if self.already_committed else "reused: " if self.reused else ""
        return f"{how}{counts}{skipped}"

    @property
    def label(self) -> str:
        """Its status, as people are shown it."""
        return "reused" if self.reused and self.status is Status.COMPLETED else self.status

    @property
    def quarantined_by_reason(self) -> dict[str, int]:
        """Quarantined rows, most first. A row can have several reasons."""
        quarantined = (
            (each.name, each.failed_rows)
            for each in self.checks
            # An expectation with `mostly` holds back the rows that it tolerates.
            if each.failed_rows and (each.on_fail == "quarantine" or (each.on_fail == "halt" and each.passed))
        )
        return dict(sorted(quarantined, key=lambda each: -each[1])) if self.rows_quarantined else {}

    @property
    def halts_run(self) -> bool:
        return self.decision is not None and self.decision.action is Action.HALT

    @property
    def delivered(self) -> bool:
        """Whether its output is there for later stages: it completed, or its input passed through."""
        return self.status is Status.COMPLETED or self.version is not None
