"""Samples of failing rows: with ranges and findings, the only row values in the state database."""

from collections.abc import Collection
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from patternops_core.contracts.sample import QuarantinedRows, Sample
from patternops_core.echo.database import Database, wipe, wiping
from patternops_core.echo.tables import samples

KEPT_RUNS = 10
_KEPT_LISTS = 200
# Lists share the samples' table, since a file may be named after a person who is later erased.
_LIST = "rows:"


def keep(
    database: Database, dataset: str, run_id: str, sample: Sample | None, shown: Collection[str]
) -> None:
    """Replace a run's sample. `shown` are today's columns: an earlier sample that has any other goes too."""
    own = samples.c.dataset == dataset
    with wiping(database, samples) as connection:
        earlier = select(samples.c.run_id, samples.c.sample).where(own, samples.c.run_id != run_id)
        rows = connection.execute(earlier.order_by(samples.c.taken_at.desc()))
        valid = [
            row.run_id for row in rows if set(Sample.model_validate(row.sample).columns[:-1]) <= set(shown)
        ]
        staying = valid[: KEPT_RUNS - 1 if sample else KEPT_RUNS]
        connection.execute(samples.delete().where(own, samples.c.run_id.not_in(staying)))
        if sample:
            key = {"dataset": dataset, "run_id": run_id}
            connection.execute(
                samples.insert(),
                {**key, "taken_at": datetime.now(UTC), "sample": sample.model_dump(mode="json")},
            )


def keep_list(database: Database, dataset: str, run_id: str, listed: QuarantinedRows) -> None:
    """Replace a run's list of quarantined rows, and drop the dataset's oldest lists."""
    key = {"dataset": _LIST + dataset, "run_id": run_id}
    own = samples.c.dataset == key["dataset"]
    newest = select(samples.c.run_id).where(own, samples.c.run_id != run_id)
    staying = newest.order_by(samples.c.taken_at.desc()).limit(_KEPT_LISTS - 1)
    with wiping(database, samples) as connection:
        connection.execute(samples.delete().where(own, samples.c.run_id.not_in(staying)))
        connection.execute(
            samples.insert(), {**key, "taken_at": datetime.now(UTC), "sample": listed.model_dump(mode="json")}
        )


def lists_of_run(connection: Connection, pipeline: str, run_id: str) -> dict[str, QuarantinedRows]:
    """Read a run's lists of quarantined rows, by stage."""
    prefix = f"{_LIST}{pipeline}."
    return {
        row.dataset.removeprefix(prefix): QuarantinedRows.model_validate(row.sample)
        for row in connection.execute(samples.select().where(samples.c.run_id == run_id))
        if row.dataset.startswith(prefix)
    }


def of_run(connection: Connection, pipeline: str, run_id: str) -> dict[str, Sample]:
    """Read a run's samples, by stage."""
    rows = connection.execute(samples.select().where(samples.c.run_id == run_id).order_by(samples.c.taken_at))
    return {
        row.dataset.removeprefix(f"{pipeline}."): Sample.model_validate(row.sample)
        for row in rows
        if row.dataset.startswith(f"{pipeline}.")
    }


def forget(database: Database, datasets: Collection[str]) -> int:
    """Remove these datasets' samples and lists from the database's files too, and return their number."""
    return wipe(database, samples, [*datasets, *(_LIST + each for each in datasets)])
