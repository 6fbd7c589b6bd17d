"""Loads an endpoint, and keeps checkpoints on the way, from which a later attempt goes on.

A checkpoint holds staged rows, which are masked, and never an answer as it came. An attempt that began at the
start reads all its answers again in one piece, so its rows do not depend on where it kept checkpoints.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.data import Data
from patternops_core.contracts.endpoints import EndpointSource, Transfer
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.transactions import Horizon, OpenTransactions
from patternops_core.definition.pipeline import Acquire
from patternops_core.gate.governance.enforce import govern_requests
from patternops_core.gate.incremental.checkpoints import Checkpoints
from patternops_core.gate.incremental.slice_union import DisagreementError, SliceUnion, StagedSlice
from patternops_core.gate.stage import stage
from patternops_core.gate.validate.staged import Staged
from patternops_core.intake.acquire import acquire_batch
from patternops_core.intake.parents import Parents
from patternops_core.intake.selection import reading_of
from patternops_core.runtime.handlers.absent_parents import AbsentParents
from patternops_core.sql.build import column, fill, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows

_GROWTH = 1.05
"""Each wait for a checkpoint is this much longer than the last, so that a load of days has few."""


class _CannotResumeError(Exception):
    """Going on from the checkpoints might not give the rows of a whole read."""


class _Link(Data):
    """Names a checkpoint. Each names the one before it, so that those of two attempts are never mixed."""

    previous: str = ""
    steps: int = 0
    records: int = 0
    position: str = ""
    """The source's, or a digest of the parents that this checkpoint has the children of."""
    kept_at: datetime | None = None
    run_id: str = ""

    @property
    def id(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


def load_endpoint(
    attempt: Attempt, acquire: Acquire, source: EndpointSource, whereabouts: str
) -> tuple[Staged, Increment]:
    parents = None
    if acquire.per:
        parents = Parents(attempt, acquire)
        govern_requests(attempt, len(parents))
    load = _Load(attempt, acquire, source, parents, whereabouts)
    try:
        staged, horizon = load.resumed() or (load.from_start(), None)
    except (_CannotResumeError, DisagreementError) as reason:
        fix = "; declare that column" * isinstance(reason, DisagreementError)
        attempt.warn(f"an earlier attempt's load was begun again, since {reason}{fix}")
        attempt.backend.ledger.drop_checkpoints(attempt.stage.dataset)
        staged, horizon = load.from_start(), None
    load.review_empty(staged)
    return staged, Increment(horizon=horizon) if parents is None else parents.increment(
        is_confirmed=load.is_confirmed
    )


def _before_passing_fault(steps: Iterator[None], action: Callable[[], object]) -> Iterator[None]:
    try:
        yield from steps
    except TransientError:
        with suppress(TransientError):  # A request for the checkpoint may meet the same fault.
            action()
        raise


class _Load:
    def __init__(
        self,
        attempt: Attempt,
        acquire: Acquire,
        source: EndpointSource,
        parents: Parents | None,
        whereabouts: str,
    ) -> None:
        self._attempt, self._acquire, self._source, self._parents = attempt, acquire, source, parents
        self._reading = reading_of(attempt, acquire)
        asked = [str(value) for name, value in attempt.named_values().items() if name in acquire.names]
        # Backfills run side by side, and a commit drops all of its dataset's checkpoints.
        keeps = acquire.copy_ and not attempt.backfill
        self._checkpoints = Checkpoints(attempt, ascii((whereabouts, asked))) if keeps else None
        self.is_confirmed = True
        """Whether it is known that no refusal or empty answer came from lost access."""

    def from_start(self) -> Staged:
        transfer = self._source.transfer(self._reading)
        self._fetch(transfer, _Link())
        return self._scan(self._attempt, transfer, _Link(), whole_load=True)

    def resumed(self) -> tuple[Staged, Horizon | None] | None:
        """None if there is nothing to go on from."""
        attempt, checkpoints = self._attempt, self._checkpoints
        if not (checkpoints and (kept := list(map(_Link.model_validate_json, checkpoints.slices)))):
            return None
        # An increment's next run catches up with what has changed since. A snapshot would stay out of date.
        usable = [each for each in kept if self._acquire.incremental or each.run_id == attempt.run.id]
        if not usable:
            raise _CannotResumeError("it was part of another run, and its rows may be out of date")
        if not (links := self._chain(usable)):
            return None
        last = links[-1]
        transfer = self._source.transfer(self._reading, last.records)
        if not last.kept_at or datetime.now(UTC) - last.kept_at > transfer.resume_within:
            raise _CannotResumeError("its last checkpoint is older than `resume_within`")
        if self._parents is None and not transfer.resume(last.position, attempt.position_key()):
            raise _CannotResumeError("the page at which it stopped has changed since")
        union = SliceUnion(attempt)
        for staged in filter(None, (checkpoints.resume(each.model_dump_json()) for each in links)):
            union.add(staged)
        self._fetch(transfer, last)
        try:
            union.add(StagedSlice(self._scan(attempt, transfer, last), attempt.id))
        except TerminalError:
            raise _CannotResumeError(
                "its remaining records cannot be read without the earlier ones"
            ) from None
        steps = "pages" if self._parents is None else "parents"
        return union.finish(f"{last.steps:,} {steps}"), self._horizon(union.slices[0].staged)

    def review_empty(self, staged: Staged) -> None:
        """Guard against an API that answers every parent with no rows where access is lost."""
        attempt, parents = self._attempt, self._parents
        if not parents or staged.erased or count_rows(attempt.backend, staged.relation):
            return
        if self._checkpoints:  # After a refusal, every parent must be asked again.
            attempt.backend.ledger.drop_checkpoints(attempt.stage.dataset)
        if self._acquire.incremental and self.is_confirmed:  # The gate refuses any other empty batch.
            transfer = self._source.transfer(self._reading)
            self.is_confirmed = AbsentParents(attempt, parents, transfer, 0).confirm_empty()

    def _chain(self, kept: Sequence[_Link]) -> list[_Link]:
        """Give the checkpoints that follow one another from the start. At a fork the newest counts."""
        links = sorted(kept, key=lambda each: str(each.kept_at))
        chain = [_Link()]
        following = {each.previous: each for each in links}
        while link := following.get(chain[-1].id):
            if self._parents is not None and link.position != self._parents.digest(
                chain[-1].steps, link.steps
            ):
                break
            chain.append(link)
        return chain[1:]

    def _fetch(self, transfer: Transfer, start: _Link) -> None:
        """Fetch all that follows `start`. Keep a checkpoint now and then, and before a passing fault."""
        parents, last, steps = self._parents, start, start.steps
        kept, due = monotonic(), transfer.checkpoint_every.total_seconds()
        fetched = transfer.pages() if parents is None else transfer.children(parents.requests(start.steps))
        absent = None if parents is None else AbsentParents(self._attempt, parents, transfer, start.steps)

        def keep() -> _Link:
            # No refusal is kept while it may yet turn out to be lost access.
            is_due = self._checkpoints and steps > last.steps and (not absent or absent.confirm(steps))
            return self._keep(transfer, start, last, steps) if is_due else last

        with closing(fetched):
            for _ in _before_passing_fault(fetched, keep):
                steps += 1
                self._attempt.progress(transfer.records)
                if monotonic() - kept >= due:
                    last = keep()
                    kept, due = monotonic(), due * _GROWTH
        if absent is None:
            if transfer.absent:
                self._attempt.warn(
                    f"`{self._attempt.object_name()}` answered with a status in `empty_on`, so with no rows"
                )
            return
        if not absent.confirm(steps):
            if start.steps:
                raise _CannotResumeError("none of the remaining parents was found")
            absent.accept_unconfirmed()
            self.is_confirmed = False
        absent.warn()

    def _keep(self, transfer: Transfer, start: _Link, last: _Link, steps: int) -> _Link:
        """Keep what has come since the last checkpoint, and give the one that is now the last."""
        parents, warnings = self._parents, list[str]()
        if not self._checkpoints or (parents is None and transfer.absent):
            return last
        key = self._attempt.position_key
        position = transfer.position(key()) if parents is None else parents.digest(last.steps, steps)
        if not position:
            return last
        link = _Link(
            previous=last.id,
            steps=steps,
            records=transfer.records,
            position=position,
            kept_at=datetime.now(UTC),
            run_id=self._attempt.run.id,
        )
        quiet = replace(self._attempt, warn=warnings.append, progress=lambda rows: None)
        # These records may lack a declared key that later ones have. They then go into the next checkpoint.
        with suppress(TerminalError):
            staged = self._scan(quiet, transfer, start, since=last.steps - start.steps)
            self._checkpoints.keep(link.model_dump_json(), staged, warnings)
            return link
        return last

    def _scan(
        self, attempt: Attempt, transfer: Transfer, start: _Link, since: int = 0, *, whole_load: bool = False
    ) -> Staged:
        parents, answers = self._parents, transfer.answers(since)
        parts = [each.part if parents is None else parents.joined(each, start.steps) for each in answers]
        is_one_file = parents is None and any(each.rows is None for each in answers)
        if not whole_load or parents is not None:
            parts = [each for each in parts if each.columns]  # It is no news that a parent has no children.
        batch = acquire_batch(attempt, self._acquire, parts, of_files=is_one_file)
        return stage(attempt, batch, whole_load=whole_load)

    def _horizon(self, first: Staged) -> Horizon | None:
        """Hold the cursor's floor back, since rows on the earlier pages may have changed in the meantime."""
        cursor = self._attempt.stage.definition.cursor
        if not (cursor and (stored := first.columns[cursor].stored)):
            return None
        highest = as_text(fill("max($value)", value=column(cursor)), stored.type)
        return Horizon(
            transactions=OpenTransactions(),
            highest=tuple(self._attempt.backend.fetch(select([highest], first.accepted()))),
        )
