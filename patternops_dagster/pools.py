"""Gives the pools of `max_concurrent` their limits. It leans on event log methods that are not public API.

Dagster keeps limits on the instance, which definitions cannot reach, so the first step to run sets it. That
run's executor has seen no limit and so claims no slots; its steps claim their own.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import IntegrityError

from patternops_core.contracts.plan import Pool

_POLL_SECONDS = 0.5


@contextmanager
def slot_in(pool: Pool | None, context: dg.AssetExecutionContext) -> Iterator[None]:
    if pool is None or not _limits_steps(pool, context):
        yield
        return
    storage = context.instance.event_log_storage
    run, step = context.run.run_id, context.get_step_execution_context().step.key

    def claim() -> bool:
        with _in_turn(context.instance):
            return bool(storage.claim_concurrency_slot(pool.name, run, step).is_claimed)

    try:
        while not claim():  # Where the executor has claimed the slot, this only finds it.
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        with _in_turn(context.instance):
            storage.free_concurrency_slot_for_step(run, step)


def _limits_steps(pool: Pool, context: dg.AssetExecutionContext) -> bool:
    """Sets the limit unless someone has, so an administrator can close the pool for a while."""
    storage = context.instance.event_log_storage
    try:
        if not storage.supports_global_concurrency_limits:
            context.log.warning("This instance's storage has no pools, so `max_concurrent` does not apply.")
            return False
        with _in_turn(context.instance), suppress(IntegrityError):  # Another machine may be setting it too.
            if pool.name not in [each.name for each in storage.get_pool_limits() if not each.from_default]:
                storage.set_concurrency_slots(pool.name, pool.slots)
        granularity = storage.get_pool_config().pool_granularity
    except (AttributeError, NotImplementedError):
        context.log.warning(
            "PatternOps cannot set the limit for `max_concurrent` on this instance. If it is not set, run: "
            f"dagster instance concurrency set {pool.name} {pool.slots}"
        )
        return False
    return granularity is None or granularity.value != "run"


@contextmanager
def _in_turn(instance: dg.DagsterInstance) -> Iterator[None]:
    """Dagster's claims rely on row locks, which SQLite lacks, and a run's steps start at the same instant."""
    folder = Path(instance.storage_directory())
    with ExitStack() as held:
        with suppress(OSError):  # An instance with no folder to write in has a database server.
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context((folder / "patternops-pools.lock").open("a")), fcntl.LOCK_EX)
        yield
