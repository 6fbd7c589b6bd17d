"""The list of erased people, which keeps their rows out of every later batch.

It lies in the store, as a dataset with no rows, so that every worker and every engine can read it. It holds
only keyed digests. Their key is encrypted under the mask key, which can therefore be changed.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, Change
from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.contracts.manifest import ERASED_PEOPLE, DatasetState, Manifest, Progress, Suppression
from patternops_core.contracts.relation import SOURCE, Relation, Rows
from patternops_core.definition.pipeline import Stage
from patternops_core.gate.incremental.row_digests import DIGEST, REMEMBERED_DIGEST
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.types.casting import Typed
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.validate.staged import DELETES, Staged, flag
from patternops_core.gate.validate.write_rules import content, tie_key
from patternops_core.sql.build import (
    any_of,
    as_type,
    column,
    equal,
    exists,
    fill,
    joined_text,
    named,
    same,
    select,
)
from patternops_core.sql.masks import hashed, key_id, key_values, keyed_digest, masked
from patternops_core.sql.measures import count_rows
from patternops_core.sql.naming import loose_name
from patternops_core.sql.sources import is_change

_KEY = "_erased_key"
_GOES = "_goes"
_MEMORY = "erased"
_GROUP, _DIGEST = "scope", "digest"
_OWNER = "owner"
"""For a merge key: the group and digest of the value that it was found by, with which it is readmitted."""
LIST_COLUMNS = (_GROUP, _DIGEST, _OWNER)


def name_scope(name: str) -> str:
    return f"name {loose_name(name)}"


def column_scope(dataset: str, name: str) -> str:
    return f"column {dataset}.{name}"


def source_scope(place: str, part: str | None, name: str) -> str:
    return f"source {loose_name(name)} {place}" + (f"\n{part}" if part else "")


def source_part(stage: Stage) -> str | None:
    """Tell apart the tables of one object. It is a digest, since a query may hold a personal value."""
    acquire = stage.acquire
    chosen: tuple[object, ...] = (
        (acquire.read.records, acquire.read.sheet, sorted(acquire.query.items())) if acquire else ()
    )
    chosen += tuple(filter(None, (acquire.body, acquire.read.member))) if acquire else ()
    return hashlib.sha256(ascii(chosen).encode()).hexdigest()[:16] if any(chosen) else None


def key_scope(dataset: str, names: Iterable[str]) -> str:
    return f"key {dataset} {', '.join(names)}"


def folded(text: str) -> str:
    """Give an e-mail address in lower case, as SQL's `lower` does, and any other text as it is."""
    return "".join(each.lower()[0] for each in text.strip()) if "@" in text else text


class SuppressionList:
    """The list as it is now. `mask_keys` gives the profile's key, if it has one, and then a former one."""

    def __init__(self, backend: Backend, mask_keys: Callable[[], Sequence[bytes]]) -> None:
        self._backend, self._mask_keys = backend, mask_keys
        self._head = backend.ledger.head(ERASED_PEOPLE)
        self._stored = self._head.state.suppression

    @property
    def exists(self) -> bool:
        return self._stored is not None

    def groups_in(self, scopes: Collection[str]) -> list[str]:
        groups = self._stored.scopes if self._stored else {}
        return sorted(group for group, own in groups.items() if any(each in scopes for each in own))

    def has(self, digest: exp.Expr, groups: Sequence[str]) -> exp.Expr:
        known = select([_DIGEST], self._entries).where(column(_GROUP).isin(*groups))
        return fill("coalesce($found, false)", found=digest.isin(query=known))

    def bind_key(self) -> None:
        """Make the key available to SQL. If only a former mask key opens it, today's will from now on."""
        self._backend.bind(key_values(self.key, _KEY))
        if self._stored and self._keys() != self._stored.keys:
            with suppress(CommitConflictError):  # Another stage has done it, or the next will.
                self._commit(None, self._stored.scopes, "its key was encrypted under a new mask key")

    def add(
        self,
        scopes: Collection[str],
        texts: Iterable[str],
        keys: Mapping[str, Iterable[tuple[str, str]]],
        detail: str,
    ) -> Manifest:
        """List the texts, and by their scopes the merge keys, each with the text that found it."""
        group = _group_of(scopes)
        entries = {(group, self._digest(text), "") for text in texts}
        entries |= {
            (_group_of([scope]), hashed(key, self.key), group + self._digest(text))
            for scope, found in keys.items()
            for key, text in found
        }
        rows: exp.Query = select(LIST_COLUMNS, self._loaded(entries))
        if self._stored:
            rows = rows.union(select(LIST_COLUMNS, self._entries))
        known = self._stored.scopes if self._stored else {}
        added = {_group_of(each): tuple(sorted(each)) for each in (scopes, *([scope] for scope in keys))}
        return self._commit(rows, known | added, detail)

    def count(self, scopes: Collection[str], texts: Iterable[str]) -> int:
        """Count those of the texts that are listed."""
        if not self.groups_in(scopes):
            return 0
        return count_rows(
            self._backend, select([_DIGEST], self._entries).where(self._is_of(scopes, texts)).distinct()
        )

    def remove(self, scopes: Collection[str], texts: Iterable[str], detail: str) -> Manifest:
        assert self._stored
        is_theirs = self._is_of(scopes, texts)
        owner = fill("$group || $digest", group=column(_GROUP), digest=column(_DIGEST))
        owners = select([named(owner, "_theirs")], self._entries).where(is_theirs.copy())
        rest = select(LIST_COLUMNS, self._entries).where(
            exp.not_(is_theirs), exp.not_(column(_OWNER).isin(query=owners))
        )
        return self._commit(rest, self._stored.scopes, detail, readmits=True)

    @cached_property
    def key(self) -> bytes:
        if self._stored is None:
            return secrets.token_bytes(32)
        keys = self._stored.keys
        if "" in keys:
            return bytes.fromhex(keys[""])
        for mask_key in self._mask_keys():
            if encrypted := keys.get(key_id(mask_key)):
                nonce, secret = map(bytes.fromhex, encrypted.split())
                return _crypt(secret, mask_key, nonce)
        raise TerminalError(
            "the list of erased people was made under another mask key, and without it they would come back; "
            "use that key or, to change keys, run once with it in PATTERNOPS_FORMER_MASK_KEY"
        )

    def _keys(self) -> dict[str, str]:
        keys = dict(self._stored.keys) if self._stored else {}
        current = next(iter(self._mask_keys()), None) if "" not in keys else None
        if current and key_id(current) not in keys:
            nonce = secrets.token_bytes(16)
            keys[key_id(current)] = f"{nonce.hex()} {_crypt(self.key, current, nonce).hex()}"
        # A generated mask key may not outlast its machine, and the list must.
        return keys or {"": self.key.hex()}

    @cached_property
    def _entries(self) -> Relation:
        rows = self._backend.read_attachments(ERASED_PEOPLE, [self._head.state.progress.memories[_MEMORY]])
        if _OWNER in rows.columns:
            return rows
        # An earlier release listed no merge keys.
        return self._backend.stage(select([_GROUP, _DIGEST, named(exp.Literal.string(""), _OWNER)], rows))

    def _digest(self, text: str) -> str:
        return hashed(folded(text), self.key)

    def _loaded(self, entries: Collection[tuple[str, str, str]]) -> Relation:
        table = pa.table(dict(zip(LIST_COLUMNS, zip(*sorted(entries), strict=True), strict=True)))
        return self._backend.stage(
            select(table.schema.names, self._backend.load(Rows(table.schema, table.to_batches)))
        )

    def _is_of(self, scopes: Collection[str], texts: Iterable[str]) -> exp.Expr:
        digests = self._loaded({("", self._digest(text), "") for text in texts})
        given = column(_DIGEST).isin(query=select([_DIGEST], digests))
        return exp.and_(column(_GROUP).isin(*self.groups_in(scopes)), given)

    def _commit(
        self,
        rows: exp.Query | None,
        scopes: Mapping[str, tuple[str, ...]],
        detail: str,
        *,
        readmits: bool = False,
    ) -> Manifest:
        amendment = Amendment(self._head, "erasure" if rows else "maintenance")
        memories = {_MEMORY: amendment.attach(_MEMORY, rows)} if rows else self._head.state.progress.memories
        state = DatasetState(
            removed=True,  # So no list of datasets shows it.
            progress=Progress(memories=memories),
            rows_deleted=amendment.version if readmits else self._head.state.rows_deleted,
            suppression=Suppression(keys=self._keys(), scopes=dict(scopes)),
        )
        manifest = amendment.manifest(state, detail)
        self._backend.commit(self._head, manifest, Change(attachments=amendment.attachments))
        return manifest


class ErasedRows:
    """Leaves erased people's rows out of one batch.

    The scan stages only digests, which are compared afterwards, so no masked value reaches a join.
    """

    def __init__(self, attempt: Attempt, columns: Mapping[str, GateColumn]) -> None:
        self._attempt, self._list = attempt, SuppressionList(attempt.backend, attempt.mask_keys)
        self._groups: dict[str, list[str]] = {}
        self._keys: list[tuple[Sequence[GateColumn], bool, list[str]]] = []
        """The merge key's columns, whether they are compared as hashed, and the groups that list them."""
        if self._list.exists:
            state = attempt.backend.ledger.head(attempt.stage.dataset).state
            found = {name: self._list.groups_in(self._scopes(each, state)) for name, each in columns.items()}
            self._groups = {name: groups for name, groups in found.items() if groups}
            self._keys = list(self._listed_keys(columns, state))
        if self.applies:
            self._list.bind_key()

    @property
    def applies(self) -> bool:
        return bool(self._groups or self._keys)

    def digests(self, typed: Typed) -> dict[str, exp.Expr]:
        template = "case when strpos($text, '@') > 0 then lower(trim($text)) else $text end"
        texts = {f"_erased_{name}": fill(template, text=typed.text(name)) for name in self._groups}
        for at, (key, as_hashed, _) in enumerate(self._keys):
            texts[f"_erased{at}"] = joined_text(
                masked(typed.text(each.name), "hash")
                if as_hashed and _is_hashed(each)
                else typed.text(each.name)
                for each in key
            )
        return {name: keyed_digest(text, _KEY) for name, text in texts.items()}

    def left_out(self, staged: Staged) -> Staged:
        if not self.applies:
            return staged
        backend = self._attempt.backend
        digests = {f"_erased_{name}": each for name, each in self._groups.items()}
        digests |= {f"_erased{at}": groups for at, (_, _, groups) in enumerate(self._keys)}
        is_erased = any_of(self._list.has(column(name), groups) for name, groups in digests.items())
        rows = select((name for name in staged.relation.columns if name not in digests), staged.relation)
        erased = count_rows(backend, rows.where(is_erased.copy()))
        if erased and (replaces := self._replaces_a_row(staged, is_erased)):
            marked = [exp.Star(), named(exp.and_(is_erased, replaces), _GOES)]
            relation = backend.stage(select(marked, staged.relation, "staged"))
            if deletions := count_rows(backend, select([_GOES], relation).where(column(_GOES))):
                self._attempt.warn(
                    f"{deletions:,} rows of erased people were not stored; erase them in the source too"
                )
            backend.release(staged.relation)
            staged, erased = replace(staged, relation=relation), erased - deletions
            rows = self._as_deletions(staged, rows.named_selects)
            is_erased = exp.and_(is_erased, exp.not_(column(_GOES)))
        relation = backend.stage(rows.where(exp.not_(is_erased)) if erased else rows)
        backend.release(staged.relation)
        return replace(staged, relation=relation, erased=erased)

    def _replaces_a_row(self, staged: Staged, is_erased: exp.Expr) -> exp.Expr | None:
        """Whether a row would take the place of another person's, which must then go and not stay stale."""
        attempt, stage = self._attempt, self._attempt.stage.definition
        key, types = stage.write.key, staged.relation.columns
        if stage.reads_log:
            return is_change()
        # A batch that is the whole source removes the keys that it lacks.
        is_whole = not stage.incremental and (
            stage.write_mode == "history" or stage.write.missing == "delete"
        )
        if is_whole or not (stage.acquire and key):
            return None
        placing = tie_key(stage)
        others = attempt.backend.stage(select(placing, staged.relation).where(exp.not_(is_erased)))
        known: exp.Query = select(key, others)
        if attempt.head.state.total_rows:
            stored = attempt.backend.read(attempt.head)
            kept = select((as_type(name, stored.columns.get(name), types[name]) for name in key), stored)
            is_open = fill("valid_to is null") if stage.write_mode == "history" else exp.true()
            known = known.union(kept.where(is_open), distinct=False)
        return exp.and_(
            exists(known, "known", equal(key, "known", "staged")),
            exp.not_(exists(others, "tied", same(placing, "tied", "staged"))),
            *(exp.not_(column(name, "staged").is_(exp.null())) for name in sorted(stage.ordering)),
        )

    def _as_deletions(self, staged: Staged, names: Sequence[str]) -> exp.Select:
        """Keep of such a row only what places it, since checkpoints and a cursor's memory are stored."""
        stage = self._attempt.stage.definition
        placing = [each for each in staged.stored if each.name in {*tie_key(stage), *stage.ordering}]
        values: dict[str, exp.Expr] = {SOURCE: column(SOURCE), DELETES: exp.true()}
        values |= {each.name: column(each.name) for each in placing}
        values |= {flag(rule.name).name: exp.false() for rule in staged.rules}
        values |= dict.fromkeys((DIGEST, REMEMBERED_DIGEST), content(placing))
        template = "case when $goes then $instead else $own end"
        chosen = (
            fill(template, goes=column(_GOES), instead=values.get(name, exp.null()), own=column(name))
            for name in names
        )
        return select(map(named, chosen, names), staged.relation)

    def _listed_keys(
        self, columns: Mapping[str, GateColumn], state: DatasetState
    ) -> Iterator[tuple[Sequence[GateColumn], bool, list[str]]]:
        stage = self._attempt.stage
        key = stage.definition.write.key
        if not (key and columns.keys() >= set(key)):
            return
        for names in product(*(sorted(self._names(name, state)) for name in key)):
            # A key was listed in the order of the names that its columns had then.
            then, now = zip(*sorted(zip(names, key, strict=True)), strict=True)
            if groups := self._list.groups_in({key_scope(each, then) for each in self._datasets(state)}):
                own = [columns[name] for name in now]
                # It was listed as it was stored, which may have been before or after it gained a mask.
                yield from ((own, each, groups) for each in sorted({False, any(map(_is_hashed, own))}))

    def _datasets(self, state: DatasetState) -> set[str]:
        return {self._attempt.stage.dataset, *self._attempt.stage.former_names, *state.former_names}

    def _names(self, name: str, state: DatasetState) -> set[str]:
        names = {name, *self._attempt.stage.renamed_columns.get(name, ())}
        return names | {old for each in names for old in state.former_columns.get(each, ())}

    def _scopes(self, each: GateColumn, state: DatasetState) -> set[str]:
        """Name a column in every way in which an erasure may have known it."""
        stage, declared, names = self._attempt.stage, each.declared, self._names(each.name, state)
        if declared:
            names.update(filter(None, [declared.source, (declared.path or "").rpartition(".")[2]]))
        datasets, part = self._datasets(state), source_part(stage.definition)
        return {
            *map(name_scope, names),
            *(column_scope(dataset, name) for dataset in datasets for name in names),
            *(source_scope(stage.place, part, name) for name in names if stage.place),
        }


def _group_of(scopes: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(scopes)).encode()).hexdigest()[:16]


def _is_hashed(each: GateColumn) -> bool:
    return each.mask == "hash" and not each.hashed_before


def _crypt(secret: bytes, mask_key: bytes, nonce: bytes) -> bytes:
    """Encrypt or decrypt 32 bytes. No text starts with 0xFF, so no masked value gives the pad away."""
    pad = hmac.digest(mask_key, b"\xffpatternops erased " + nonce, "sha256")
    return bytes(one ^ other for one, other in zip(secret, pad, strict=True))
