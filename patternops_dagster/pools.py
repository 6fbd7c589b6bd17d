"""Gives the pools of `max_concurrent` their limits.

Dagster keeps limits on the instance, which definitions cannot reach, so the first step to run sets it. That
run's executor has seen no limit and so claims no slots; its steps claim their own.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dagster as dg
from sqlalchemy.exc import IntegrityError

from patternops_core.contracts.environment import Pool
from patternops_dagster.internals import Slot

_POLL_SECONDS = 0.5


@contextmanager
def slot_in(pool: Pool | None, context: dg.AssetExecutionContext) -> Iterator[None]:
    if pool is None or not _limits_steps(slot := Slot(pool, context)):
        yield
        return

    def claim() -> bool:
        with _in_turn(slot):
            return slot.claim()

    try:
        while not claim():  # Where the executor has claimed the slot, this only finds it.
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        with _in_turn(slot):
            slot.free()


def _limits_steps(slot: Slot) -> bool:
    """Set the limit unless someone has, so that an administrator can close the pool for a while."""
    log = slot.context.log
    try:
        if not slot.is_supported:
            log.warning("This instance's storage has no pools, so `max_concurrent` does not apply.")
            return False
        with _in_turn(slot), suppress(IntegrityError):  # Another machine may be setting it too.
            slot.set_limit_unless_set()
        return slot.counts_steps
    except (AttributeError, NotImplementedError):
        log.warning(
            "PatternOps cannot set the limit for `max_concurrent` on this instance. If it is not set, run: "
            f"dagster instance concurrency set {slot.pool.name} {slot.pool.slots}"
        )
        return False


@contextmanager
def _in_turn(slot: Slot) -> Iterator[None]:
    """Dagster's claims rely on row locks, which SQLite lacks, and a run's steps start at the same instant."""
    with ExitStack() as locks:
        with suppress(OSError):  # An instance with no folder to write in has a database server.
            slot.folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(locks.enter_context((slot.folder / "patternops-pools.lock").open("a")), fcntl.LOCK_EX)
        yield
