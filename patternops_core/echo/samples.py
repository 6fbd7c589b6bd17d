"""Samples of failing rows: the only row values in the state database."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from patternops_core.contracts.sample import Sample
from patternops_core.echo.database import Database
from patternops_core.echo.tables import samples

KEPT_RUNS = 10


def keep(
    database: Database, dataset: str, run_id: str, sample: Sample | None, shown: Collection[str]
) -> None:
    """Replace a run's sample. `shown` are today's columns: an earlier sample that has any other goes too."""
    own = samples.c.dataset == dataset
    with _wiping(database) as connection:
        earlier = select(samples.c.run_id, samples.c.sample).where(own, samples.c.run_id != run_id)
        rows = connection.execute(earlier.order_by(samples.c.taken_at.desc()))
        sound = [
            row.run_id for row in rows if set(Sample.model_validate(row.sample).columns[:-1]) <= set(shown)
        ]
        staying = sound[: KEPT_RUNS - 1 if sample else KEPT_RUNS]
        connection.execute(samples.delete().where(own, samples.c.run_id.not_in(staying)))
        if sample:
            key = {"dataset": dataset, "run_id": run_id}
            connection.execute(
                samples.insert(),
                {**key, "taken_at": datetime.now(UTC), "sample": sample.model_dump(mode="json")},
            )


def of_run(connection: Connection, pipeline: str, run_id: str) -> dict[str, Sample]:
    """By stage."""
    rows = connection.execute(samples.select().where(samples.c.run_id == run_id).order_by(samples.c.taken_at))
    return {
        row.dataset.removeprefix(f"{pipeline}."): Sample.model_validate(row.sample)
        for row in rows
        if row.dataset.startswith(f"{pipeline}.")
    }


def forget(database: Database, datasets: Collection[str]) -> int:
    """Remove these datasets' samples from the database's files too, and return their number."""
    with _wiping(database) as connection:
        removed = connection.execute(samples.delete().where(samples.c.dataset.in_(list(datasets)))).rowcount
        if connection.dialect.name == "postgresql":
            # Deleted rows stay in a table's file, and truncating starts a new one.
            others = [dict(row) for row in connection.execute(samples.select()).mappings()]
            connection.exec_driver_sql(f"truncate {samples.name}")
            if others:
                connection.execute(samples.insert(), others)
    return removed


@contextmanager
def _wiping(database: Database) -> Iterator[Connection]:
    """Every write needs it: what an earlier one left in a free page, no later one can find."""
    with database.transaction("samples") as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA secure_delete = ON")
        yield connection
