"""The profile of each batch. Ranges are row values, so they lie apart, where they can be wiped."""

from collections.abc import Collection

from sqlalchemy import and_, or_, select

from patternops_core.contracts.context import Window
from patternops_core.contracts.profiles import BatchProfile, ProfiledBatch
from patternops_core.contracts.results import Status
from patternops_core.echo.database import Database, wipe, wiping
from patternops_core.echo.tables import profiles, ranges, runs, stages


def keep(
    database: Database, dataset: str, run_id: str, profile: BatchProfile, protected: Collection[str]
) -> None:
    """Replace a run's profile. Columns that are `protected` today lose their earlier ranges too."""
    key = {"dataset": dataset, "run_id": run_id}
    figures = profile.model_copy(update={"columns": tuple(each.without_range() for each in profile.columns)})
    bounds = [
        {**key, "name": each.name, "low": each.low, "high": each.high}
        for each in profile.columns
        if each.low is not None
    ]
    with wiping(database, ranges) as connection:
        for table in (profiles, ranges):
            connection.execute(table.delete().filter_by(**key))
        if protected:
            connection.execute(ranges.delete().filter_by(dataset=dataset).where(ranges.c.name.in_(protected)))
        connection.execute(
            profiles.insert(), {**key, "profile": figures.model_dump(mode="json", exclude_none=True)}
        )
        if bounds:
            connection.execute(ranges.insert(), bounds)


def of_runs(
    database: Database, datasets: Collection[str], run_ids: Collection[str]
) -> dict[tuple[str, str], BatchProfile]:
    """Read the profiles of these runs, by dataset and run id."""
    with database.transaction() as connection:
        figures, bounds = (
            connection.execute(
                select(table).where(table.c.dataset.in_(datasets), table.c.run_id.in_(run_ids))
            ).all()
            for table in (profiles, ranges)
        )
    spans = {(row.dataset, row.run_id, row.name): {"low": row.low, "high": row.high} for row in bounds}
    found = {}
    for row in figures:
        dataset, run_id, profile = row.dataset, row.run_id, row.profile
        columns = [each | spans.get((dataset, run_id, each["name"]), {}) for each in profile["columns"]]
        found[dataset, run_id] = BatchProfile.model_validate(profile | {"columns": columns})
    return found


def up_to(database: Database, dataset: str, run_id: str, earlier: int) -> list[ProfiledBatch]:
    """List a run's batch after the accepted ones before it. They go by window, so a backfill fits in."""
    pipeline, _, stage = dataset.partition(".")
    profiled = (
        select(runs)
        .join(profiles, and_(profiles.c.dataset == dataset, profiles.c.run_id == runs.c.run_id))
        .where(runs.c.pipeline == pipeline)
    )
    with database.transaction() as connection:
        if not (own := connection.execute(profiled.where(runs.c.run_id == run_id)).one_or_none()):
            return []
        same_window = and_(runs.c.window_start == own.window_start, runs.c.started_at < own.started_at)
        before = (
            profiled.join(stages, and_(stages.c.pipeline == pipeline, stages.c.run_id == runs.c.run_id))
            .where(stages.c.stage == stage, stages.c.status == Status.COMPLETED)
            .where(or_(runs.c.window_start < own.window_start, same_window))
            .order_by(runs.c.window_start.desc(), runs.c.started_at.desc())
        )
        rows = [*reversed(connection.execute(before.limit(earlier)).all()), own]
    found = of_runs(database, [dataset], [row.run_id for row in rows])
    return [
        ProfiledBatch(
            run_id=row.run_id,
            window=Window(row.window_start, row.window_end),
            profile=found[dataset, row.run_id],
        )
        for row in rows
    ]


def forget_ranges(database: Database, datasets: Collection[str]) -> None:
    wipe(database, ranges, datasets)
