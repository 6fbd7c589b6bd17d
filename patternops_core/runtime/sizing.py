"""Gives an attempt the size that the policy engine picks, and records what it makes of it."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import takewhile

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.errors import ErrorKind, StageError
from patternops_core.contracts.plan import Plan, StagePlan, dataset_name, fingerprint_of
from patternops_core.contracts.results import Action, Decision
from patternops_core.contracts.scaling import Ending, Gauged, Size, Sized, Usage
from patternops_core.definition.scaling import Bounds
from patternops_core.echo.usage import UsageLog
from patternops_core.policy.scaling import decide_size, on_terms
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_SAMPLE_SECONDS = 0.05
_WORTH_RECORDING = 1.25


class Sizer:
    """Serves one attempt. With no bounds it does nothing, and reads nothing."""

    def __init__(self, workspace: Workspace, plan: Plan, stage: StagePlan) -> None:
        self._workspace, self._stage, self.bounds = workspace, stage, plan.bounds_of(stage)
        self._usage: Usage | None = None
        self._began = 0.0
        self._peak: int | None = None

    def next_size(self, bounds: Bounds, *, final: bool = False) -> Sized:
        history = on_terms(self._log.history(), self._terms)
        return decide_size(bounds, history, self._backlog, final=final, timeout=self._stage.policy.timeout)

    def begin(
        self, run_id: str, attempt_id: str, number: int, record: Callable[[Decision], None]
    ) -> Size | None:
        if self.bounds and not self._usage:
            sized = self.next_size(self.bounds, final=number > max(1, self._stage.policy.max_retries))
            record(Decision(action=Action.SCALE if sized.changed else Action.KEEP_SIZE, reason=sized.reason))
            log.log(
                logging.INFO if sized.changed else logging.DEBUG, "%s: %s", self._stage.dataset, sized.reason
            )
            usage = Usage(
                attempt_id=attempt_id,
                run_id=run_id,
                size=sized.size,
                terms=self._terms,
                backlog=self._backlog,
            )
            self._log.put(usage)
            self._usage, self._began = usage, time.monotonic()
        return self.size

    @property
    def size(self) -> Size | None:
        return self._usage.size if self._usage else None

    @contextmanager
    def watching(self, backend: Backend) -> Iterator[None]:
        if not (self._usage and self._usage.ending == "open" and isinstance(backend, Gauged)):
            yield
            return
        with repeating(lambda: self._sample(backend), first=0, every=_SAMPLE_SECONDS):
            yield
        with suppress(StageError):  # A short stage may fall between two samples.
            self._sample(backend)

    def end(self, failure: StageError | None, rows: int | None) -> None:
        """`rows` is None if the attempt did not do the stage's work, and so shows nothing of its needs."""
        ending: Ending = "other" if failure or rows is None else "completed"
        if failure and failure.lacked_memory:
            ending = "out_of_memory"
        elif failure and failure.kind is ErrorKind.TIMEOUT:
            ending = "timeout"
        if self._usage and self._usage.ending == "open":
            read = max(rows or 0, self._usage.backlog) if ending == "completed" else None
            with suppress(StageError):  # The record is only advice, and must not undo a commit.
                self._update(ending=ending, rows=read, seconds=round(time.monotonic() - self._began, 3))

    def remedy(self, number: int) -> Size | None:
        """The size that a retry would have, if it is another."""
        with suppress(StageError):
            if self.bounds and self._usage:
                size = self.next_size(self.bounds, final=number == self._stage.policy.max_retries).size
                return None if size == self.size else size
        return None

    def _sample(self, backend: Gauged) -> None:
        assert self._usage
        self._peak = max(self._peak or 0, math.ceil(backend.bytes_in_use() / 1e6))
        recorded = self._usage.peak_megabytes
        # An attempt that is killed leaves only what it has recorded by then.
        if recorded is None or self._peak > recorded * _WORTH_RECORDING:
            self._update()

    def _update(self, **facts: object) -> None:
        assert self._usage
        self._usage = self._usage.model_copy(update={"peak_megabytes": self._peak, **facts})
        self._log.put(self._usage)

    @cached_property
    def _log(self) -> UsageLog:
        return UsageLog(self._workspace.state, self._stage.dataset, self._workspace.environment.engine.type)

    @cached_property
    def _terms(self) -> str:
        return fingerprint_of(f"{self._stage.fingerprint} {self.bounds!r}")[:8]

    @cached_property
    def _backlog(self) -> int:
        return sum(map(self._waiting_in, self._stage.inputs))

    def _waiting_in(self, dataset: str) -> int:
        store, transform = self._workspace.store, self._stage.definition.transform
        if not (latest := store.head(dataset).manifest):
            return 0
        if latest.state.in_place:
            return latest.counts.written
        changes = transform and transform.incremental and transform.incremental.changes
        if not changes or dataset != dataset_name(changes, self._stage.pipeline):
            return latest.state.total_rows
        origin, since = store.head(self._stage.dataset).state.progress.consumed or (None, 0)
        if origin != latest.state.origin:
            return latest.state.total_rows
        unread = takewhile(lambda each: each.version > since, store.history(latest))
        return min(sum(each.counts.written for each in unread if each.mode), latest.state.total_rows)
