"""The write mode `history`: a slowly changing dimension of type 2."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation, Rows
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.gate.validate.staged import DELETES, Staged
from patternops_core.gate.validate.write_rules import content, has_deletions, key_match, keys_are_known
from patternops_core.gate.write.lacking_columns import arrivals_with_kept_values
from patternops_core.gate.write.long_values import LONG_DIGEST, MARKS, LongValues, ShortRows, with_columns_of
from patternops_core.gate.write.modes import PlannedWrite, newest_of
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import cast, column, exists, fill, literal, named, same, select, table
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import commit_time

_FROM, _TO = HISTORY_COLUMNS


def write_history(attempt: Attempt, staged: Staged, target: Target, *, closes_absent: bool) -> PlannedWrite:
    backend, key = attempt.backend, attempt.stage.definition.write.key
    values = [*(each.name for each in target.columns if each.name not in HISTORY_COLUMNS), RUN_ID, SOURCE]
    is_open = named(fill("valid_to is null"), "_open")
    sees_all_keys = closes_absent or bool(target.candidate.increment.emptied_at)
    agree = same if sees_all_keys else key_match(backend, staged.relation, key)
    stored = select([*values, _FROM, _TO, is_open], target.rows, "other")
    if not sees_all_keys:  # Only the batch's keys can change, so the rest of the history is not read.
        stored = stored.where(exists(staged.relation, "batch", agree(key, "other", "batch")))
    long_values = LongValues(target.types, [*key, attempt.stage.definition.write.order_by])
    latest = backend.stage(newest_of(long_values.shortened(stored), key, "_open", _TO, _FROM))
    current = select([exp.Star()], stored).where(column("_open"))
    arriving = long_values.set_aside(backend, arrivals_with_kept_values(attempt, staged, target, current))
    versions = backend.stage(_new_versions(attempt, arriving.query, target, latest, [*values, *MARKS]))
    if target.is_of_older_window and (closes_absent or not attempt.stage.definition.write.order_by):
        return _older_window(attempt, arriving, versions, latest, values)
    starts = select([*key, named(fill("min(valid_from)"), "_start")], versions).group_by(*map(column, key))
    ends: exp.Expr = column("_start", "next")
    if closes_absent and keys_are_known(attempt, staged):
        ends = fill("coalesce($ends, $absent)", ends=ends, absent=_end_if_absent(attempt, staged))
    kept = (column(name, "latest") for name in [*values, _FROM, LONG_DIGEST])
    ending = (
        select([*kept, named(ends, _TO)], latest, "latest")
        .join(starts.subquery("next"), on=same(key, "next", "latest"), join_type="left")
        .where(column("_open"))
    )
    closed = backend.stage(select([exp.Star()], ending).where(fill("valid_to is not null")))
    old = _closed_rows(attempt, closed, current, [*values, _FROM])
    ended = exists(closed, "batch", agree(key, "batch", STORED))
    written = select(key, versions).where(exp.not_(column(RUN_ID).is_(exp.null())))
    if has_deletions(attempt, staged) or target.candidate.increment.emptied_at:
        # A deletion has done its work once it has ended a version.
        versions = backend.stage(select([exp.Star()], versions).where(exp.not_(column(DELETES))))
    return PlannedWrite(
        add=old.union(arriving.restored_with(versions, values, HISTORY_COLUMNS), distinct=False),
        written=count_rows(backend, written),
        remove=exp.and_(column(_TO, STORED).is_(exp.null()), ended),
        removed=count_rows(backend, closed),
        memories=_confirmations(staged, target, latest),
    )


def _closed_rows(attempt: Attempt, closed: Relation, current: exp.Query, names: Sequence[str]) -> exp.Select:
    """Give the versions that end their long values back, from each key's open row."""
    backend, key = attempt.backend, attempt.stage.definition.write.key
    if not count_rows(backend, select(key, closed).where(exp.not_(column(LONG_DIGEST).is_(exp.null())))):
        return select([*names, _TO], closed)
    same_key = same(key, "short", "whole")
    whole = backend.stage(select(names, current, "whole").where(exists(closed, "short", same_key)))
    return with_columns_of(closed, [_TO], whole, names, same_key)


def _older_window(
    attempt: Attempt, arriving: ShortRows, versions: Relation, latest: Relation, values: Sequence[str]
) -> PlannedWrite:
    """A later window has said what is current. An older one adds only keys that had gone by then."""
    write = attempt.stage.definition.write
    if not write.order_by and count_rows(attempt.backend, versions):
        raise TerminalError(
            "a later window is in this history already, and nothing dates this one's rows; "
            "add `write.order_by`, or run the windows in order after a full refresh"
        )
    end = fill(
        "coalesce(valid_to, greatest($end, valid_from))", end=literal(attempt.run.window.end, "timestamp")
    )
    is_known = exists(latest, "latest", same(write.key, "latest", "batch"))
    gone = attempt.backend.stage(
        select([*values, *MARKS, _FROM, named(end, _TO)], versions, "batch").where(exp.not_(is_known))
    )
    return PlannedWrite(
        arriving.restored_with(gone, values, HISTORY_COLUMNS), count_rows(attempt.backend, gone)
    )


def _new_versions(
    attempt: Attempt, arriving: exp.Query, target: Target, latest: Relation, values: Sequence[str]
) -> exp.Query:
    """The batch's rows that differ from the one before them, each lasting until the next."""
    write = attempt.stage.definition.write
    compared = [each for each in target.columns if each.name not in (*HISTORY_COLUMNS, write.order_by)]
    compared.append(StoredColumn(name=LONG_DIGEST, type="text"))
    since = (
        cast(column(write.order_by), "timestamp") if write.order_by else literal(attempt.run.now, "timestamp")
    )
    if attempt.stage.definition.reads_log:
        since = commit_time("batch")
    dated = select([*values, DELETES, named(since, "_since")], arriving, "batch")
    same_key = same(write.key, "other", "batch")
    if not write.order_by and (newer := target.newer):
        dated = dated.where(exp.not_(exists(newer, "other", same_key)))
    if write.order_by and (confirmed := target.memory("confirmed")):
        is_late = column(write.order_by, "other") > cast(column(write.order_by, "batch"), "timestamp")
        dated = dated.where(exp.not_(exists(confirmed, "other", same_key, is_late)))
    own = fill("case when batch._deletes then 'absent' else $content end", content=content(compared, "batch"))
    joined = select(
        [
            *(column(name, "batch") for name in [*values, DELETES, "_since"]),
            named(own, "_content"),
            named(
                fill("case when latest._open then $content end", content=content(compared, "latest")),
                "_stored",
            ),
            # A key that comes back cannot have been there while it was closed.
            named(fill("greatest(batch._since, latest.valid_to)"), _FROM),
        ],
        newest_of(_with_implied_deletions(target, dated, latest), [*write.key, "_since"]),
        "batch",
    )
    joined = joined.join(table(latest, "latest"), on=same(write.key, "batch", "latest"), join_type="left")
    joined = joined.where(fill("coalesce(batch._since >= latest.valid_from, true)"))

    def along_key(function: str) -> exp.Expr:
        order = exp.Order(expressions=[exp.Ordered(this=column("_since"))])
        return exp.Window(this=fill(function), partition_by=[column(name) for name in write.key], order=order)

    before = named(
        fill("coalesce($previous, _stored, 'absent')", previous=along_key("lag(_content)")), "_before"
    )
    changed = select(
        [*values, DELETES, _FROM, named(along_key("lead(valid_from)"), _TO)],
        select([exp.Star(), before], joined),
    )
    return changed.where(fill("_content is distinct from _before"))


def _with_implied_deletions(target: Target, dated: exp.Query, latest: Relation) -> exp.Query:
    """A truncation or a snapshot in a change log deletes every key that has no row of its time."""
    attempt, candidate = target.attempt, target.candidate
    key, rows = attempt.stage.definition.write.key, candidate.staged.relation
    if not (times := candidate.increment.emptied_at):
        return dated
    keys = select(key, latest).where(column("_open")).union(select(key, rows))
    instants = pa.table({"_since": pa.array(times, pa.timestamp("us", "UTC"))})
    emptied = attempt.backend.stage(
        select(["_since"], attempt.backend.load(Rows(instants.schema, instants.to_batches)))
    )
    present = select([*key, named(commit_time(), "_since")], rows)
    pairs = select([*key, "_since"], keys, "keys").join(table(emptied, "emptied"), join_type="cross")
    given = {name: column(name) for name in (*key, "_since")} | {DELETES: exp.true()}
    values = [
        named(given.get(name) or cast(exp.null(), type_), name)
        for name, type_ in attempt.backend.describe(dated)
    ]
    absent = exp.not_(exists(present, "present", same([*key, "_since"], "present", "pair")))
    return dated.union(select(values, pairs, "pair").where(absent), distinct=False)


def _confirmations(staged: Staged, target: Target, latest: Relation) -> dict[str, exp.Query]:
    """Remember each key's newest order. A row that changes nothing leaves no version to tell it by."""
    write = target.attempt.stage.definition.write
    if not write.order_by:
        return {}
    order, since = write.order_by, cast(column(write.order_by), "timestamp")
    seen: exp.Query = select([*write.key, named(since, order)], staged.accepted())
    if memory := target.memory("confirmed"):
        seen = seen.union(select([*write.key, order], memory), distinct=False)
    newest = select([*write.key, named(exp.Max(this=column(order)), order)], seen).group_by(
        *map(column, write.key)
    )
    is_told = exists(
        latest, "latest", same(write.key, "latest", "seen"), column(_FROM, "latest") >= column(order, "seen")
    )
    return {"confirmed": select([*write.key, order], newest, "seen").where(exp.not_(is_told))}


def _end_if_absent(attempt: Attempt, staged: Staged) -> exp.Expr:
    write = attempt.stage.definition.write
    # Dated snapshots, one a window, close a key as of their own time.
    dated = write.order_by and attempt.stage.per_window
    instant = literal(attempt.run.window.start if dated else attempt.run.now, "timestamp")
    absent = exp.not_(exists(staged.relation, "batch", same(write.key, "batch", "latest")))
    # A version from after that time came from a later snapshot, which knows better.
    older = (
        exp.true() if write.order_by and not dated else fill("latest.valid_from <= $instant", instant=instant)
    )
    template = "case when $absent and $older then greatest($instant, latest.valid_from) end"
    return fill(template, absent=absent, older=older, instant=instant)
