"""What a write mode or a cursor asks of each row, and `unique` across a batch and the stored rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.backend import STORED, Backend
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import SOURCE, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Stage
from patternops_core.definition.types import TEMPORAL
from patternops_core.gate.types.casting import Typed
from patternops_core.gate.validate.rules import Rule, if_judged, require_columns
from patternops_core.gate.validate.staged import DELETES, Staged, flag, key_of
from patternops_core.sql.build import (
    any_of,
    cast,
    column,
    equal,
    exists,
    fill,
    joined_text,
    literal,
    named,
    same,
    select,
)
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import from_loaded_files

TIE = "write.key"
Match = Callable[[Iterable[str], str, str], exp.Expr]


def rules_of_mode(attempt: Attempt, typed: Typed) -> Iterator[Rule]:
    stage = attempt.stage.definition
    write, mode = stage.write, stage.write_mode
    try:
        require_columns(
            [*write.key, *filter(None, (write.order_by, write.column, stage.cursor))], list(typed.columns)
        )
        _require_times(typed, [write.column, write.order_by if mode == "history" else None])
    except TerminalError as error:
        raise TerminalError(f"the batch cannot be written: {error}") from None
    if mode == "history" and (taken := typed.columns.keys() & HISTORY_COLUMNS):
        raise TerminalError(f"`history` adds the column `{min(taken)}`; rename the source's with `source`")
    for name in filter(None, (stage.cursor, write.order_by if mode == "history" else None)):
        absent = fill("$value is null", value=column(name))
        yield Rule(f"{name}.required", "quarantine", if_judged(typed, [name], absent, exp.false()))
    if write.column:
        outside = fill(
            "not coalesce($inside, false)", inside=in_window(column(write.column), attempt.run.window)
        )
        yield Rule("write.window", "quarantine", if_judged(typed, [write.column], outside, exp.false()))
    if write.key:
        yield Rule(TIE, "quarantine", exp.false())


def sparing_deletions(rule: Rule, stage: Stage, deletes: exp.Expr) -> Rule:
    """A change event that deletes a row may hold nothing but its key, so only that is judged.

    A database's own log has no broken deletions. If the key is not valid, its row was never stored.
    """
    of_key = rule.name in ("malformed", TIE) or rule.name.partition(".")[0] in stage.write.key
    if of_key and not stage.reads_log:
        return rule
    template = "case when $deletes then $spared else $value end"
    return replace(
        rule,
        broken=fill(template, deletes=deletes, spared=exp.false(), value=rule.broken),
        key=rule.key and fill(template, deletes=deletes, spared=exp.null(), value=rule.key),
    )


def in_window(value: exp.Expr, window: Window) -> exp.Expr:
    """A date or a zoneless time is taken in the session's zone, which is the schedule's."""
    start, end = (literal(edge, "timestamp") for edge in (window.start, window.end))
    return fill("$value >= $start and $value < $end", value=cast(value, "timestamp"), start=start, end=end)


def order_column(stage: Stage) -> str | None:
    """Under a cursor or a partition, a later row wins a merge whichever batch it comes in."""
    partition = stage.acquire and stage.acquire.partition
    dated = partition.column if partition and partition.column not in stage.write.key else None
    return stage.write.order_by or ((stage.cursor or dated) if stage.write_mode == "merge" else None)


def keys_are_known(attempt: Attempt, staged: Staged) -> bool:
    """A quarantined key counts as present. If it cannot be read, it may be any of the absent ones."""
    key = attempt.stage.definition.write.key
    rules = {"malformed", *(f"{name}.{rule}" for name in key for rule in ("type", "required"))}
    unreadable = any_of(flag(rule.name) for rule in staged.rules if rule.name in rules)
    if count_rows(attempt.backend, select([exp.Star()], staged.relation).where(unreadable)):
        attempt.warn("absent keys stay until the next batch, since a quarantined row's key cannot be read")
        return False
    return True


def content(columns: Iterable[StoredColumn], of: str | None = None) -> exp.Expr:
    """A digest of stored values. They are already masked, so it needs no key."""
    return fill("md5($text)", text=joined_text(as_text(column(each.name, of), each.type) for each in columns))


def tie_key(stage: Stage) -> list[str]:
    return [*stage.write.key, *filter(None, [order_column(stage)])]


def has_repeats(backend: Backend, rows: exp.Query, key: Sequence[str]) -> bool:
    return bool(count_rows(backend, select(key, rows).group_by(*map(column, key)).having("count(*) > 1")))


def has_deletions(attempt: Attempt, staged: Staged) -> bool:
    """Say whether a row of the batch may delete its key, as that of a log or of an erased person can."""
    deleting = select([DELETES], staged.relation).where(column(DELETES))
    return bool(attempt.stage.definition.write.delete_when or count_rows(attempt.backend, deleting))


def key_match(backend: Backend, rows: Relation | exp.Query, key: Sequence[str]) -> Match:
    """Choose how to compare these rows' keys. By `=`, an engine skips the files that hold none of them."""
    keyless = any_of(column(name).is_(exp.null()) for name in key)
    return same if count_rows(backend, select(key, rows).where(keyless)) else equal


def with_ties_quarantined(attempt: Attempt, staged: Staged) -> Staged:
    """Rows that differ, but have the same key and order, are all quarantined: nothing says which is right."""
    stage = attempt.stage.definition
    if not stage.write.key:
        return staged
    # A log's changes have an order, and only the rows of its snapshot share a `_source`.
    keys = [*tie_key(stage), *[SOURCE] * stage.reads_log]
    accepted = select(keys, staged.relation).where(exp.not_(staged.is_quarantined))
    if not has_repeats(attempt.backend, accepted, keys):  # Most batches are spared the digests.
        return staged
    digest = fill(
        "$content || cast($deletes as text)", content=content(staged.stored), deletes=column(DELETES)
    )
    # Only keys and digests enter the window, since it could not hold long values.
    digests = select([*keys, named(digest, "_digest")], staged.accepted())
    lowest, highest = (
        exp.Window(this=extreme(this=column("_digest")), partition_by=[column(name) for name in keys])
        for extreme in (exp.Min, exp.Max)
    )
    compared = select(["_digest", named(lowest.neq(highest), "_is_tied")], digests)
    tied = attempt.backend.stage(select(["_digest"], compared).where(column("_is_tied")))
    if not count_rows(attempt.backend, tied):
        return staged
    is_tied = fill(
        "not $quarantined and coalesce($found, false)",
        quarantined=staged.is_quarantined,
        found=exp.paren(digest).isin(query=select(["_digest"], tied)),
    )
    return staged.flagged(attempt.backend, {TIE: is_tied})


def _require_times(typed: Typed, names: Iterable[str | None]) -> None:
    for name in filter(None, names):
        stored = typed.columns[name].stored
        if stored and stored.settled and stored.type not in TEMPORAL:
            raise TerminalError(f"`{name}` is {stored.type}; declare it as a timestamp or a date")


def unique_keys(stage: Stage) -> dict[str, tuple[str, ...]]:
    """The columns of each `unique` rule, by the rule's name."""
    keys: dict[str, tuple[str, ...]] = {
        f"{name}.unique": (name,) for name, each in stage.columns.items() if each.unique
    }
    return keys | {
        name: check.unique for name, check in stage.checks.items() if check.unique and not check.suite
    }


def stored_duplicates(attempt: Attempt, staged: Staged, increment: Increment) -> dict[str, exp.Expr]:
    """For each rule, whether a `staged` row repeats the values of a stored row that will stay."""
    stage, state = attempt.stage.definition, attempt.head.state
    is_whole = increment.rebuilds or (increment.emptied_at and increment.source_keys)
    if not (stage.incremental and state.total_rows) or is_whole:
        return {}
    # Any mask but a hash makes different values equal.
    comparable = {each.name for each in state.columns if each.settled and each.mask in (None, "hash")}
    comparable &= {each.name for each in staged.stored if each.settled}
    own_key = set(stage.write.key)
    keys = {
        rule: key
        for rule, key in unique_keys(stage).items()
        if comparable >= {*key, *own_key} and not (own_key and own_key <= set(key))
    }
    if not keys:
        return {}
    staying = select([exp.Star()], attempt.backend.read(attempt.head), STORED)
    if stage.write_mode == "history":
        staying = staying.where(fill("valid_to is null"))
    elif increment.replaced_files:
        staying = staying.where(exp.not_(from_loaded_files(increment.replaced_files, STORED)))
    if increment.retracted:
        staying = staying.where(exp.not_(increment.retracted))
    if own_key:
        staying = staying.where(
            exp.not_(exists(staged.accepted(), "batch", same(stage.write.key, "batch", STORED)))
        )
    return {
        rule: exp.and_(
            exp.not_(key_of(rule).is_(exp.null())),
            exists(select(map(column, key), staying), "other", equal(key, "other", "staged")),
        )
        for rule, key in keys.items()
    }
