"""Conditions on where a row came from."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.contracts.attempt import LoadedFile
from patternops_core.contracts.change_log import DELETION
from patternops_core.contracts.relation import RUN_ID, SOURCE
from patternops_core.sql.build import any_of, cast, column, fill

_PLACE = ":[0-9.]+$|:[0-9]{4}-[0-9a-f.-]+$"  # A line, or a place in a change log.
_CHANGE = "[.][0-9]{6}-[0-9]{12}"
_COMMIT = "^.*:([0-9]{4}-[0-9]{2}-[0-9]{2})[.]([0-9]{2})[.]([0-9]{2})[.]([0-9]{2}[.][0-9]{6})[0-9a-f-]*$"


def from_files(names: Sequence[str], of: str | None = None) -> exp.Expr:
    """Whether a row came from one of these files."""
    source = column(SOURCE, of)
    without_line = fill("regexp_replace($source, $place, '')", source=source, place=_PLACE)
    return fill(
        "coalesce($whole or $lined, false)", whole=source.isin(*names), lined=without_line.isin(*names)
    )


def from_loaded_files(files: Sequence[LoadedFile], of: str | None = None) -> exp.Expr:
    """As `from_files`, where one name may have stood for several files."""
    run, shared = column(RUN_ID, of), [each for each in files if each.run_id or each.other_runs]
    tests = [
        exp.and_(
            from_files([each.loaded_as], of),
            run.eq(each.run_id) if each.run_id else exp.not_(run.isin(*each.other_runs)),
        )
        for each in shared
    ]
    alone = sorted(
        {
            name
            for each in files
            if not (each.run_id or each.other_runs)
            for name in (each.name, each.loaded_as)
        }
    )
    return any_of([*tests, *([from_files(alone, of)] if alone else [])])


def is_change() -> exp.Expr:
    """Whether a row came from a change log, and not from its snapshot."""
    return _has(f"{_CHANGE}[0-9a-f-]*$")


def is_deletion() -> exp.Expr:
    return _has(f"{_CHANGE}{DELETION}$")


def commit_time(of: str | None = None) -> exp.Expr:
    """Give the time of a change or a snapshot. It is NULL for a row that came from neither."""
    template = r"case when $known then regexp_replace($source, $commit, '\1 \2:\3:\4+00') end"
    return cast(
        fill(template, known=_has(_COMMIT, of), source=column(SOURCE, of), commit=_COMMIT), "timestamp"
    )


def _has(pattern: str, of: str | None = None) -> exp.Expr:
    return fill(
        "coalesce(regexp_matches($source, $pattern), false)", source=column(SOURCE, of), pattern=pattern
    )
