"""Keeps a key's stored values in the columns that its new row's file does not have."""

from collections import defaultdict

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.definition.problems import listed
from patternops_core.gate.validate.staged import DELETES, Staged
from patternops_core.gate.validate.write_rules import order_column
from patternops_core.gate.write.modes import arrivals, newest_of
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import column, fill, named, same, select
from patternops_core.sql.sources import from_files


def arrivals_with_kept_values(
    attempt: Attempt, staged: Staged, target: Target, stored: exp.Query
) -> exp.Query:
    """As `arrivals`, for a mode with a key. `stored` has at most one row for each key."""
    stage = attempt.stage.definition
    rows = arriving = arrivals(attempt, staged, target.columns)
    key, order = stage.write.key, order_column(stage)
    for parts, names in _lacking(staged, target).items():
        if target.kept.total_rows:
            _refuse_silent_rename(attempt, staged, target, names)
            attempt.warn(
                f"{listed(parts, 3)} lacks {listed(names)}, so each key keeps its stored value there"
            )
        wanted = list(dict.fromkeys([*key, *names, *filter(None, [order])]))
        having = select([*wanted, named(exp.convert(1), "_arrived")], arriving).where(
            exp.not_(from_files(parts)), exp.not_(column(DELETES))
        )
        known = having.union(select([*wanted, named(exp.convert(0), "_arrived")], stored), distinct=False)
        template = "case when $lacks then $kept else $own end"
        values = [
            named(
                fill(
                    template,
                    lacks=from_files(parts, "batch"),
                    kept=column(name, "kept"),
                    own=column(name, "batch"),
                ),
                name,
            )
            if name in names
            else column(name, "batch")
            for name in arriving.named_selects
        ]
        kept = newest_of(known, key, order, "_arrived").subquery("kept")
        rows = select(values, rows, "batch").join(kept, on=same(key, "kept", "batch"), join_type="left")
    return rows


def _refuse_silent_rename(attempt: Attempt, staged: Staged, target: Target, lacking: list[str]) -> None:
    """In increments, a table's renamed column would leave half of its values under each name."""
    stage, stored = attempt.stage.definition, {each.name: each.type for each in target.kept.columns}
    is_one_table = stage.reads_log or (
        stage.cursor and stage.acquire and list(staged.coverage.columns) == [stage.acquire.object]
    )
    for new in staged.stored if is_one_table and not attempt.consent.yes else ():
        for old in (name for name in lacking if stored.get(name) == new.type and new.name not in stored):
            raise TerminalError(
                f"the source has lost `{old}` and gained `{new.name}`; if it was renamed, declare "
                f"`{new.name}` with `was: {old}`; if not, run once with `--yes`"
            )


def _lacking(staged: Staged, target: Target) -> dict[tuple[str, ...], list[str]]:
    """The columns that some parts lack, by those parts."""
    stage, found = target.attempt.stage.definition, defaultdict(list)
    parts = {name: has for name, has in staged.coverage.columns.items() if name not in staged.coverage.empty}
    added = HISTORY_COLUMNS if stage.write_mode == "history" else ()
    for each in target.columns:
        # A column that the definition leaves out is not lacking.
        is_wanted = stage.other_columns == "keep" or each.name in stage.columns
        without = tuple(name for name, has in parts.items() if each.name not in has)
        if without and each.settled and is_wanted and each.name not in added:
            found[without].append(each.name)
    return found
