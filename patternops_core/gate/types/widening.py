"""Widens an inferred type when a later batch has values that it cannot hold."""

from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import QUOTED, SOURCE, UNTYPED, Batch
from patternops_core.definition import types
from patternops_core.gate.types.casting import standard_text
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.types.inference import MIN_SCALE
from patternops_core.gate.validate.staged import Staged, flag
from patternops_core.policy.stored_state import start_anew
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.conversion import from_text, trimmed
from patternops_core.sql.local_formats import matches, tidied
from patternops_core.sql.measures import count_rows

_PLAIN_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|-?\.[0-9]+"


def widened_columns(attempt: Attempt, staged: Staged) -> dict[str, GateColumn]:
    """The undeclared columns in which a wider type would hold values that failed their cast."""
    known = {each.name for each in attempt.head.state.columns if each.settled}
    narrow = {
        name: each
        for name, each in staged.columns.items()
        if name in known and each.converted and not each.declared
        if types.family(each.type) in ("integer", "decimal", "date")
    }
    if not (narrow and staged.acquired):
        return {}
    failures = [fill("bool_or($failed)", failed=flag(f"{name}.type")) for name in narrow]
    failed = attempt.backend.fetch(select(failures, staged.relation))
    found = {}
    for (name, each), has_failures in zip(narrow.items(), failed, strict=True):
        if has_failures and each.stored and (wider := _wider_type(attempt, staged, each)) != each.type:
            found[name] = replace(each, type=wider, stored=each.stored.model_copy(update={"type": wider}))
    return found


def refuse_retyped(attempt: Attempt, batch: Batch, staged: Staged) -> None:
    """A table's column that has a new type has no bad rows. To quarantine them would leave stale ones."""
    stage = attempt.stage.definition
    for name, each in staged.columns.items():
        if (
            each.declared
            or not each.converted
            or name in stage.ordering
            or batch.types[name] in (UNTYPED, QUOTED)
        ):
            continue
        if count_rows(attempt.backend, select([SOURCE], staged.relation).where(flag(f"{name}.type"))):
            raise TerminalError(
                f"`{name}` is stored as {each.type}, but is {each.arrives_as} in the source now, with values "
                f"that do not fit; declare it as {each.type} to quarantine those rows, {start_anew(stage)}"
            )


def _wider_type(attempt: Attempt, staged: Staged, each: GateColumn) -> str:
    text, value = trimmed(staged.quarantined_text(each.name)), column("_text")
    if each.local_format:
        text = standard_text(each, tidied(text, each.type))
    texts = select([named(text, value.name)], staged.relation).where(flag(f"{each.name}.type"))
    if each.type == "date":
        clocked = matches(value, types.DATETIME)
        valid = exp.not_(from_text(value, "datetime", "UTC").is_(exp.null()))
        (rows,) = attempt.backend.fetch(select([fill("count(*)")], texts).where(clocked, valid))
        return "datetime" if rows else each.type
    whole, places = (
        fill("length(split_part(ltrim($value, '-'), '.', $n))", value=value, n=n) for n in (1, 2)
    )
    fits = fill("$whole + $places <= $most", whole=whole, places=places, most=types.MAX_PRECISION)
    sizes = select([exp.Max(this=whole), exp.Max(this=places)], texts).where(
        matches(value, _PLAIN_NUMBER), fits
    )
    digits, scale = attempt.backend.fetch(sizes)
    if digits is None:
        return each.type
    scale = max(scale, MIN_SCALE) if scale else 0
    needed = f"decimal({min(digits + scale, types.MAX_PRECISION)},{scale})"
    return types.common_type(each.type, needed) or each.type
