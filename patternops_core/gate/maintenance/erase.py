"""Finds one person's rows in a dataset, its quarantine and its deduplication state, and removes them."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Backend, Change, Snapshot
from patternops_core.contracts.manifest import KEYED_STATE, Manifest, QuarantineBatch, row_types
from patternops_core.contracts.relation import REASONS, RUN_ID, Relation
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.definition.types import parse_value
from patternops_core.gate.governance.suppression import folded
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.quarantine.store import may_hold_messages, own_columns, read_quarantine
from patternops_core.sql.build import (
    any_of,
    column,
    count_where,
    exists,
    fill,
    named,
    same,
    select,
    select_values,
)
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.masks import hashed
from patternops_core.sql.measures import count_rows

_GAPS = r'[ <>(),;:"|=/]'


class Subject:
    """The values that stand for a person. They are bound, so that they enter no SQL text."""

    def __init__(
        self, backend: Backend, values: Sequence[str], types: Collection[str], mask_key: bytes | None
    ) -> None:
        """`types` are those that the searched columns have, or had before they were hashed."""
        self._backend, self._values = backend, values
        self._holes: dict[str, list[exp.Expr]] = {}
        # A hash is of the typed value's own text, so 007 and 7 hash alike.
        typed = [
            as_text(hole, type_) for type_ in sorted(types) if type_ != "text" for hole in self._bound(type_)
        ]
        own = {*values, *map(folded, values), *(backend.fetch(select_values(typed)) if typed else ())}
        self.texts = sorted(own | {hashed(text, mask_key) for text in own if mask_key})
        """Each form in which a value may be stored as text."""
        self.has_words = any(each.isalpha() for text in values for each in text)
        addresses = {
            f"_erased_address_{at}": (folded(text), "text") for at, text in enumerate(values) if "@" in text
        }
        backend.bind(addresses)
        self.addresses = [exp.Placeholder(this=name) for name in addresses]

    def is_in(self, value: exp.Expr, type_: str) -> exp.Expr:
        """Match a value exactly, or an e-mail address in any case."""
        tests = [value.isin(*holes)] if (holes := self._bound(type_)) else []
        if type_ == "text" and self.addresses:
            tests.append(fill("lower(trim($text))", text=value).isin(*self.addresses))
        return fill("coalesce($found, false)", found=any_of(tests))

    def is_derived_in(self, text: exp.Expr) -> exp.Expr:
        """Match what SQL has made of a value: the same in another case, or a text with the whole address."""
        words = fill("' ' || regexp_replace(lower($text), $gaps, ' ', 'g') || ' '", text=text, gaps=_GAPS)
        within = (
            fill("strpos($words, ' ' || $own || ' ') > 0", words=words, own=own) for own in self.addresses
        )
        return fill("coalesce($found, false)", found=any_of([self.resembles(text), *within]))

    def is_spelt_by(self, text: exp.Expr, type_: str) -> exp.Expr:
        """In a quarantine a value is text, as its source wrote it."""
        typed = [] if type_ == "text" else [self.is_in(from_text(trimmed(text), type_, "UTC"), type_)]
        return any_of([self.is_in(text, "text"), *typed])

    def is_within(self, body: exp.Expr) -> exp.Expr:
        """In a message that could not be read. A short value counts only as a whole string or number."""
        template = """coalesce(case when length($own) > 5 then strpos($body, $own) > 0 else
            strpos($plain, '"' || $own || '"') + strpos($plain, ':' || $own || ',') > 0 end, false)"""
        plain = fill("replace(replace($body, ' ', ''), '}', ',') || ','", body=body)
        variants = [*self._bound("text"), *self._escaped]
        addresses = (
            fill("coalesce(strpos(lower($body), $own) > 0, false)", body=body, own=own)
            for own in self.addresses
        )
        return any_of([*(fill(template, own=own, body=body, plain=plain) for own in variants), *addresses])

    @cached_property
    def _escaped(self) -> list[exp.Expr]:
        """As JSON's writers spell the values, where that differs."""
        forms = {json.dumps(text, ensure_ascii=only)[1:-1] for text in self._values for only in (True, False)}
        others = sorted(forms - set(self._values))
        values = {f"_erased_escaped_{index}": (text, "text") for index, text in enumerate(others)}
        self._backend.bind(values)
        return [exp.Placeholder(this=name) for name in values]

    def resembles(self, text: exp.Expr) -> exp.Expr:
        loose, *own = (fill("lower(trim($text))", text=each) for each in (text, *self._bound("text")))
        return loose.isin(*own)

    def _bound(self, type_: str) -> list[exp.Expr]:
        if type_ not in self._holes:
            values = {}
            for index, text in enumerate(self.texts if type_ == "text" else self._values):
                with suppress(ValueError):
                    values[f"_erased_{len(self._holes)}_{index}"] = (parse_value(text, type_), type_)
            self._backend.bind(values)
            self._holes[type_] = [exp.Placeholder(this=name) for name in values]
        return self._holes[type_]


@dataclass(frozen=True)
class Link:
    """Values that a dataset has copied from an input, in which only the person's rows had them."""

    values: Relation
    runs: Sequence[str] = ()
    """If there are any, the values say so only in the rows of these runs."""

    def holds(self, types: Mapping[str, str], of: str, *, as_texts: bool = False) -> exp.Expr:
        own = self.values.columns
        if any(types.get(name) != ("text" if as_texts else type_) for name, type_ in own.items()):
            return exp.false()
        values = (
            named(as_text(column(name), type_), name) if as_texts else name for name, type_ in own.items()
        )
        found = exists(select(values, self.values), "linked", same(own, "linked", of))
        if not self.runs:
            return found
        return exp.and_(found, column(RUN_ID, of).isin(*self.runs)) if RUN_ID in types else exp.false()


@dataclass(frozen=True)
class Search:
    """How a person's rows are told in one dataset."""

    subject: Subject
    names: Sequence[str] = ()
    """The columns that hold the values."""
    computed: Sequence[str] = ()
    """The text columns that were computed from those."""
    links: Sequence[Link] = ()

    @property
    def columns(self) -> list[str]:
        linked = (name for link in self.links for name in link.values.columns)
        return list(self.names or dict.fromkeys([*self.computed, *linked]))

    def finds(self, types: Mapping[str, str], of: str = STORED) -> exp.Expr:
        own = (self.subject.is_in(column(name, of), types[name]) for name in self.names if name in types)
        return any_of([*own, *self.derived(types, of)])

    def derived(self, types: Mapping[str, str], of: str, *, as_texts: bool = False) -> list[exp.Expr]:
        texts = (column(name, of) for name in self.computed if types.get(name) == "text")
        return [
            *map(self.subject.is_derived_in, texts),
            *(each.holds(types, of, as_texts=as_texts) for each in self.links),
        ]


@dataclass(frozen=True)
class Found:
    rows: int
    held_rows: int
    near_misses: int
    """Rows that differ only in case or outer spaces, in a value that is no e-mail address. They stay."""
    other_versions: int
    """In a history: rows with the same key and another value. They stay."""


class Erasure:
    def __init__(self, backend: Backend, head: Snapshot, search: Search) -> None:
        self._backend, self._head, self._search = backend, head, search
        self._names, self._subject = search.names, search.subject
        self._types = row_types(head.state)
        stored = backend.read(head) if head.state.total_rows else None
        self._rows, near = self._count(stored, self._is_stored(self._types)) if stored else (0, 0)
        self._quarantined: dict[str, tuple[Relation, int]] = {}
        for batch in head.state.quarantine:
            quarantined = read_quarantine(backend, head, [batch])
            rows, more = self._count(quarantined, self._is_quarantined(quarantined))
            self._quarantined[batch.attachment], near = (quarantined, rows), near + more
        self.found = Found(
            self._rows,
            sum(rows for _, rows in self._quarantined.values()),
            near,
            self._other_versions(stored),
        )

    def described(self, detail: str, *, rebuild: bool = False) -> tuple[Manifest, Change]:
        amendment, state = Amendment(self._head, "erasure"), self._head.state
        memories = dict(state.progress.memories)
        for kind in memories.keys() & KEYED_STATE:
            keys = self._backend.read_attachments(self._head.dataset, [memories[kind]])
            rest = select(keys.columns, keys, "known").where(exp.not_(self._is_their_key(keys)))
            memories[kind] = amendment.attach(kind, rest)
        left = (self._left_of(batch, amendment) for batch in state.quarantine)
        after = {
            "total_rows": state.total_rows - self._rows,
            "quarantine": tuple(batch for batch in left if batch.rows),
            "progress": state.progress.model_copy(update={"memories": memories}),
            "rows_deleted": amendment.version if self._rows else state.rows_deleted,
            "awaits_rebuild": state.awaits_rebuild or rebuild,
            "rows_erased": state.rows_erased + self._rows,
        }
        change = Change(
            remove=self._is_stored(self._types) if self._rows else None, attachments=amendment.attachments
        )
        return amendment.manifest(state.model_copy(update=after), detail), change

    def _left_of(self, batch: QuarantineBatch, amendment: Amendment) -> QuarantineBatch:
        quarantined, erased = self._quarantined[batch.attachment]
        after: dict[str, object] = {"rows": batch.rows - erased}
        if 0 < erased < batch.rows:
            rest = select(quarantined.columns, quarantined, STORED).where(
                exp.not_(self._is_quarantined(quarantined))
            )
            after["attachment"] = amendment.attach(f"held{batch.version}", rest)
        return batch.model_copy(update=after)

    def _is_their_key(self, keys: Relation) -> exp.Expr:
        """A remembered key goes if it is the value, or if it is the key of a row that goes."""
        tests, key = [self._is_stored(keys.columns, "known")], self._head.state.terms.get("write.key")
        if key and self._rows:
            theirs = select([exp.Star()], self._backend.read(self._head), STORED).where(
                self._is_stored(self._types)
            )
            tests.append(exists(theirs, "theirs", same(key.split(", "), "theirs", "known")))
        return any_of(tests)

    def _is_stored(self, types: Mapping[str, str], of: str = STORED) -> exp.Expr:
        return self._search.finds(types, of)

    def _is_quarantined(self, quarantined: Relation) -> exp.Expr:
        names = own_columns(quarantined)
        own = (
            self._subject.is_spelt_by(column(name, STORED), self._types.get(name, "text"))
            for name in names
            if name in self._names
        )
        # A malformed row's cells may have shifted, and one may hold a whole message.
        tests: list[Callable[[exp.Expr], exp.Expr]] = [partial(self._subject.is_in, type_="text")]
        if may_hold_messages(self._head):
            tests.append(self._subject.is_within)
        anywhere = any_of(test(column(name, STORED)) for name in names for test in tests)
        shifted = fill(
            "list_contains($reasons, 'malformed') and $anywhere",
            reasons=column(REASONS, STORED),
            anywhere=anywhere,
        )
        return any_of([*own, shifted, *self._search.derived(quarantined.columns, STORED, as_texts=True)])

    def _other_versions(self, stored: Relation | None) -> int:
        key = self._head.state.terms.get("write.key")
        if not (stored and key and self._rows and HISTORY_COLUMNS[0] in self._types):
            return 0
        theirs = select([exp.Star()], stored, STORED).where(self._is_stored(self._types))
        kin = exists(theirs, "theirs", same(key.split(", "), "theirs", "other"))
        return count_rows(self._backend, select([exp.Star()], stored, "other").where(kin)) - self._rows

    def _count(self, rows: Relation, is_theirs: exp.Expr) -> tuple[int, int]:
        texts = [name for name in self._names if rows.columns.get(name) == "text"]
        near = exp.and_(
            exp.not_(is_theirs), any_of(self._subject.resembles(column(name, STORED)) for name in texts)
        )
        flags = select([named(is_theirs, "theirs"), named(near, "near")], rows, STORED)
        theirs, others = self._backend.fetch(
            select([count_where(column("theirs")), count_where(column("near"))], flags)
        )
        return theirs, others
