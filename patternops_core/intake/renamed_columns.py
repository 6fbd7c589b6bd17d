"""Keeps a table's protected column from coming in the clear once it has been renamed at the source."""

from collections.abc import Iterable, Iterator, Sequence

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Part
from patternops_core.contracts.errors import TerminalError
from patternops_core.intake.acquire import known_names
from patternops_core.sql.naming import locate_columns, loose_name


def checked_order(attempt: Attempt, table: Part) -> tuple[str, ...]:
    """Refuse what the order of a table's columns shows to be such a rename. Give the order to remember."""
    stage = attempt.stage.definition
    if not (stage.protects_values and stage.other_columns == "keep"):
        return ()
    names = tuple(name for name, _ in table.columns)
    # A full refresh would store the values in the clear too.
    before = attempt.backend.ledger.head(attempt.stage.dataset).state.progress.table_columns
    if before != names:
        refuse_exposure(attempt, table, _successors(before, names))
    return names


def refuse_exposure(attempt: Attempt, table: Part, renamed: Iterable[tuple[str, str]]) -> None:
    """Refuse the new name of a protected column until it is declared. `renamed` has old and new names."""
    stage, known = attempt.stage.definition, known_names(attempt)
    protected = {
        loose_name(known.get(name) or each.source or name)
        for name, each in stage.columns.items()
        if each.is_protected
    }
    names = [name for name, _ in table.columns]
    for old, new in ((old, new) for old, new in renamed if loose_name(old) in protected):
        origins = locate_columns(stage, names, f"`{table.name}`", may_lack=stage.columns, known=known)
        for name in (name for name, origin in origins.items() if names[origin.index] == new):
            if name not in stage.columns and old not in names:
                fix = f"if it was renamed, give its declaration `source: {new}`; if not, remove that"
            elif name not in stage.columns:
                fix = f"declare `{name}`, with that mask or class unless it holds other values"
            elif name in known and not (stage.columns[name].is_protected or attempt.consent.yes):
                fix = f"give `{name}` that mask or class or, if it holds other values, run once with `--yes`"
            else:
                continue
            raise TerminalError(
                f"`{new}` has taken the place of the protected column `{old}` in `{table.name}`, and "
                f"would be stored in the clear; {fix}"
            )


def _successors(before: Sequence[str], now: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pair each column that has left its place with those that may be it, since a rename keeps the place."""
    for at, old in enumerate(before):
        dropped = sum(each not in now for each in before[:at])
        place = now[at - dropped : at + 1]
        for new in () if old in place else place:
            # A column that was put in before both has only pushed them along.
            if new not in before or (
                old in now and (before.index(new) < at) != (now.index(new) < now.index(old))
            ):
                yield old, new
