"""Tells which of a batch's rows a dataset has already, stored or quarantined, by their digests."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from operator import add

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import MALFORMED, RUN_ID, SOURCE
from patternops_core.gate.quarantine.store import read_quarantine, was_replayed
from patternops_core.gate.types.casting import Typed
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import content
from patternops_core.gate.write.long_values import LongValues
from patternops_core.sql.build import (
    as_type,
    cast,
    column,
    equal,
    exists,
    fill,
    joined_text,
    named,
    same,
    select,
    table,
)
from patternops_core.sql.masks import masked
from patternops_core.sql.measures import count_rows

COPIES = "_copies"
CURSOR = "_cursor"
SEEN_KINDS = _ALL, _RECENT = "rows", "recent_rows"
_FEW_DIGESTS = 10_000


DIGEST = "_digest"
REMEMBERED_DIGEST = "_remembered_digest"
"""Of only the columns that the memory knows, so that a new column does not make old rows look new."""


def row_digests(attempt: Attempt, typed: Typed) -> dict[str, exp.Expr]:
    known = attempt.head.state.progress.digest_columns
    keyed = digest_key_id(attempt) is not None
    if not known or set(known) >= typed.columns.keys():
        return {DIGEST: _digest(typed, typed.columns, keyed)}
    remembered = _digest(typed, (name for name in known if name in typed.columns), keyed)
    # A backfill reads only some of the remembered rows, so it cannot move them all to the new digest.
    if attempt.backfill:
        return {DIGEST: remembered}
    return {DIGEST: _digest(typed, typed.columns, keyed), REMEMBERED_DIGEST: remembered}


def digest_key_id(attempt: Attempt) -> str | None:
    """A plain digest would give a masked value away to guessing."""
    masks = any(each.masking for each in attempt.stage.definition.columns.values())
    return attempt.bind_mask_key() if masks else None


def _digest(typed: Typed, names: Iterable[str], keyed: bool) -> exp.Expr:
    """A NULL adds nothing, so a row is the same whether a column is empty or absent."""
    part = "$name || cast(length($text) as text) || ':' || $text"
    parts = [fill(part, name=f"{name}=", text=typed.text(name)) for name in sorted(names)]
    # A malformed row may keep nothing else.
    position = fill(
        "case when $malformed then $source end", malformed=column(MALFORMED), source=column(SOURCE)
    )
    text = exp.Concat(expressions=[*parts, position], coalesce=True)
    # A keyed digest is of the plain one, so that remembered rows are still known after a mask is added.
    plain = fill("md5($text)", text=text)
    return masked(plain, "hash") if keyed else plain


class SeenRows:
    """The digests of the rows that a cursor has taken, from its floor on.

    A long lookback has many, and a run changes few. So the cursor values whose digests have changed since
    all were last written lie in a second attachment, and take the place of those in the first.
    """

    def __init__(self, attempt: Attempt, cursor_type: str) -> None:
        self._backend = backend = attempt.backend
        names = attempt.head.state.progress.memories
        values: list[exp.Expr | str] = [DIGEST, named(cast(column(CURSOR), cursor_type), CURSOR), COPIES]
        self._stored = {
            kind: select(values, backend.read_attachments(attempt.stage.dataset, [names[kind]]))
            for kind in SEEN_KINDS
            if kind in names
        }

    @property
    def rows(self) -> exp.Query | None:
        if _RECENT not in self._stored:
            return self._stored.get(_ALL)
        is_replaced = exists(self._stored[_RECENT], "new", same([CURSOR], "new", "old"))
        staying = select([exp.Star()], self._stored[_ALL], "old").where(exp.not_(is_replaced))
        return staying.union(self._stored[_RECENT], distinct=False)

    def updated(self, rows: exp.Query, floor: exp.Expr) -> dict[str, exp.Query]:
        """Give the attachments to write, so that from `floor` on the digests are these."""
        backend, first = self._backend, self._stored.get(_ALL)
        if first and (size := count_rows(backend, first)) > _FEW_DIGESTS:
            rows = select([DIGEST, CURSOR, COPIES], backend.stage(rows))
            first = select([exp.Star()], first).where(fill("coalesce(_cursor >= $floor, true)", floor=floor))
            both = select([exp.Star()], first.union(rows, distinct=False))
            changed = select([CURSOR], both).group_by(DIGEST, CURSOR, COPIES).having("count(*) = 1")
            is_changed = exists(changed, "changed", same([CURSOR], "changed", "new"))
            recent = backend.stage(select([exp.Star()], rows, "new").where(is_changed))
            if 10 * count_rows(backend, recent) < size:
                return {_RECENT: select([exp.Star()], recent)}
        nothing = select([exp.Star()], rows).where(exp.false())
        return {_ALL: rows, **({_RECENT: nothing} if _RECENT in self._stored else {})}


def with_kept(
    attempt: Attempt, scanned: Staged, rows: exp.Query, scope: exp.Expr
) -> tuple[exp.Query, dict[str, exp.Select]]:
    """Give scanned rows digests of what they would be kept as, and count the kept copies of each digest."""
    stored, quarantined = attempt.backend.read(attempt.head), read_quarantine(attempt.backend, attempt.head)
    shared = [each for each in scanned.stored if each.name in stored.columns]
    values = (as_type(each.name, stored.columns[each.name], each.type) for each in shared)
    retyped = select([*values, RUN_ID], stored)
    shown = [each.name for each in shared if each.name in quarantined.columns]
    as_stored = named(content(shared), "_as_stored")
    digests = [as_stored, _as_quarantined(map(scanned.quarantined_text, shown))]
    copies = named(fill("count(*)"), COPIES)
    seen = {
        "_as_stored": select([as_stored.copy(), copies], retyped).where(scope).group_by("1"),
        "_as_quarantined": select([_as_quarantined(map(column, shown)), copies.copy()], quarantined).group_by(
            "1"
        ),
    }
    return select([*scanned.relation.columns, *digests], rows), seen


def with_replayed(
    attempt: Attempt, scanned: Staged, rows: exp.Query, scope: exp.Expr
) -> tuple[exp.Query, dict[str, exp.Select]]:
    """As `with_kept`, but count only the rows that a replay has stored."""
    digested, kept = with_kept(attempt, scanned, rows, exp.and_(scope, was_replayed()))
    return digested, {"_as_stored": kept["_as_stored"]}


def _as_quarantined(texts: Iterable[exp.Expr]) -> exp.Expr:
    return named(fill("md5($text)", text=joined_text(texts)), "_as_quarantined")


def beyond(
    backend: Backend, rows: exp.Query, types: Mapping[str, str], *records: Mapping[str, exp.Select]
) -> exp.Query:
    """The copies of each row beyond those that any record has. A record counts them by its digests."""
    long_values = LongValues(types, compared=[digest for record in records for digest in record])
    return select(types, long_values.picked(backend, rows, partial(_beyond, records)))


def _beyond(records: Sequence[Mapping[str, exp.Select]], rows: exp.Query) -> exp.Query:
    copy = fill("row_number() over (partition by $digest)", digest=column(next(iter(records[0]))))
    numbered = select([exp.Star(), named(copy, "_copy")], rows)
    query = select([exp.Column(this=exp.Star(), table=exp.to_identifier("arrived"))], numbered, "arrived")
    for index, record in enumerate(records):
        copies = []
        for digest, counted in record.items():
            # A join, since not every engine runs a correlated aggregate in one pass.
            seen = f"seen{index}{digest}"
            most = select([digest, named(fill("max(_copies)"), COPIES)], counted).group_by("1")
            query = query.join(most.subquery(seen), on=same([digest], seen, "arrived"), join_type="left")
            copies.append(fill("coalesce($copies, 0)", copies=column(COPIES, seen)))
        query = query.where(column("_copy") > reduce(add, copies))
    return query


def are_other_rows(attempt: Attempt, scanned: Staged, rows: exp.Query, id_: str) -> bool:
    """Whether rows whose ids have been loaded are mostly not the rows that were, not even edited.

    An edit leaves some column as it was that tells rows apart, such as a name or a time of creation.
    """
    backend, state = attempt.backend, attempt.head.state
    total = count_rows(backend, rows)
    digested, kept = with_kept(attempt, scanned, rows, exp.true())
    unknown = beyond(backend, digested, {id_: scanned.relation.columns[id_]}, kept)
    if 2 * (count_rows(backend, unknown) - state.rows_erased) <= total:
        return False
    stored = backend.read(attempt.head)
    names = [
        each.name
        for each in scanned.stored
        if each.name != id_ and each.type == stored.columns.get(each.name) != "json"
    ]
    template = "count(distinct case when $new = $old then $new end)"
    unchanged = [fill(template, new=column(name, "new"), old=column(name, "old")) for name in names]
    pairs = select(unchanged, rows, "new").join(table(stored, "old"), on=equal([id_], "new", "old"))
    return not (names and 2 * max(backend.fetch(pairs)) > total)
