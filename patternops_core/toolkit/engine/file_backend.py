"""Reading datasets, and committing to them, in terms of the few things that each engine does its own way."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Change, DirectWrite, FileStore, Ledger, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import DatasetState, Manifest, row_types
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation
from patternops_core.sql.build import cast, column, fill, named, select

VERSION = "_version"
"""Stored with each row: the version of the dataset in which it last changed."""


@dataclass(frozen=True)
class WrittenFiles:
    direct_write: DirectWrite
    files: tuple[Path, ...]
    """In the session's scratch folder, so no reader can come upon them."""
    rows: int
    rest: Relation
    """The staged rows that are not in the files."""

    def fits(self, manifest: Manifest, types: Mapping[str, str]) -> bool:
        """It does not if another run has committed meanwhile, or the dataset has further columns."""
        own = self.direct_write
        return (own.run_id, own.version, {**own.columns, RUN_ID: "text"}) == (
            manifest.run_id,
            manifest.version,
            types,
        )

    def of_rest(self, query: exp.Query) -> exp.Query:
        """A query that goes row by row over all that is staged, over the rest alone."""
        query = query.copy()
        (staged,) = query.find_all(exp.Table)
        staged.set("this", exp.to_identifier(self.rest.name, quoted=True))
        return query

    def hand_over(self, store: FileStore, first: str) -> str:
        """Make them the first files of a commit, and say where the next goes. They stay readable here."""
        stem = first.removesuffix(".parquet")
        *places, following = [
            first,
            *(f"{stem}-{number}.parquet" for number in range(1, len(self.files) + 1)),
        ]
        for file, place in zip(self.files, places, strict=True):
            if store.is_local:
                _link(file, place)
            else:
                with file.open("rb") as source, store.creating_file(place) as target:
                    shutil.copyfileobj(source, target)
        return following


def valid_rows(staged: Relation, direct_write: DirectWrite, store: FileStore) -> exp.Query:
    """As a commit would write them."""
    values = {
        name: cast(column(name), store.stored_type(type_)) for name, type_ in direct_write.columns.items()
    }
    source = values.pop(SOURCE)
    values |= {
        RUN_ID: cast(exp.Literal.string(direct_write.run_id), "text"),
        SOURCE: source,
        VERSION: cast(exp.convert(direct_write.version), "integer"),
    }
    return select(map(named, values.values(), values), staged).where(direct_write.valid)


def all_rows(files: Relation, rest: Relation, direct_write: DirectWrite) -> exp.Query:
    """With the columns that they were staged with."""
    values = (
        named(
            cast(
                column(name) if name in direct_write.columns else direct_write.others.get(name, exp.null()),
                type_,
            ),
            name,
        )
        for name, type_ in rest.columns.items()
    )
    return select(values, files).union(select([exp.Star()], rest), distinct=False, copy=False)


def _link(file: Path, place: str) -> None:
    try:
        os.link(file, place)
    except OSError:  # The store is on another disk, or on one without links.
        shutil.copyfile(file, place)


FILE = "_file"


class FileStoreBackend(ABC):
    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._written: dict[str, WrittenFiles] = {}

    @abstractmethod
    def fetch(self, query: exp.Query) -> tuple[Any, ...]: ...

    @abstractmethod
    def _view_of(self, query: exp.Query) -> Relation:
        """The query, not yet run."""

    @abstractmethod
    def _files(self, paths: list[str]) -> Relation:
        """The rows of Parquet files, with columns matched by name, and each row's path as FILE."""

    @abstractmethod
    def _texts(self, query: exp.Query) -> list[str]:
        """The one column of a small result."""

    @abstractmethod
    def _write(self, query: exp.Query, path: str) -> int:
        """Write its rows as Parquet, and say how many there were."""

    def _data_files(self, paths: list[str], types: Mapping[str, str]) -> Relation:
        """As `_files`, for an engine that is quicker if it is told the columns."""
        return self._files(paths)

    def _write_data(self, query: exp.Query, path: str, rows: int) -> int:
        """As `_write`, for an engine that shares so many rows out among several writers."""
        return self._write(query, path)

    @property
    def ledger(self) -> Ledger:
        return self._store

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        rows = self._stored_rows(self._store.data_files(snapshot), snapshot.state)
        query = select((name for name in rows.columns if name not in (VERSION, FILE)), rows)
        return self._view_of(query.where(column(VERSION) > since) if since else query)

    def read_attachments(self, dataset: str, names: Sequence[str]) -> Relation:
        files = [self._store.attachment_file(dataset, name) for name in names]
        self._store.verify(files)
        return self._without_file(self._files(files))

    def checkpoint(self, dataset: str, name: str, staged: Relation, note: str) -> None:
        self._write(select([exp.Star()], staged), self._store.checkpoint_file(dataset, name))
        self._store.finish_checkpoint(dataset, name, note)

    def read_checkpoint(self, dataset: str, name: str) -> Relation:
        return self._without_file(self._files([self._store.checkpoint_file(dataset, name)]))

    def commit(self, head: Snapshot, manifest: Manifest, change: Change) -> None:
        rows_file = self._store.reserve(manifest)
        try:
            whole = change.replace_all or change.rewrite is not None
            removed = None if whole else self._files_to_rewrite(head, manifest, change)
            # A table has one schema, so a wider type takes the place of all its files.
            replaced = None if _is_retyped(head, manifest) else removed
            if change.add is not None or change.rewrite is not None or removed:
                self._write_rows(head, manifest, change, removed, rows_file)
            for name, query in change.attachments.items():
                self._write(query, self._store.attachment_file(manifest.dataset, name))
        except BaseException:
            self._store.discard(manifest)
            raise
        self._store.commit(manifest, replaced)

    def _stored_rows(
        self, paths: list[str], state: DatasetState, wanted: DatasetState | None = None
    ) -> Relation:
        """The rows of files that `state` describes, with the columns that are `wanted`."""
        marks = {VERSION: "integer", FILE: "text"}
        types = {**row_types(wanted or state), **marks}
        written = {each.name: each.type for each in state.columns if each.settled}
        files = self._data_files(paths, {name: written.get(name, type_) for name, type_ in types.items()})
        # Files written before a column was added lack it.
        items = (
            cast(column(name) if name in files.columns else exp.null(), type_)
            for name, type_ in types.items()
        )
        return self._view_of(select(map(named, items, types), files))

    def _files_to_rewrite(self, head: Snapshot, manifest: Manifest, change: Change) -> list[str]:
        if _is_retyped(head, manifest):
            return self._store.data_files(head)
        if change.remove is None:
            return self._store.small_files(head) if change.compact else []
        rows = self._stored_rows(self._store.data_files(head), head.state, manifest.state)
        return self._texts(select([FILE], rows, STORED).where(change.remove.copy()).distinct())

    def _write_rows(
        self, head: Snapshot, manifest: Manifest, change: Change, removed: list[str] | None, path: str
    ) -> None:
        """A file cannot be changed, so the rows that stay in a removed one are written again."""
        # A column that has shown no value yet is left out of the files, so that it can still take any type.
        untyped = {each.name for each in manifest.state.columns if not each.settled}
        types = {name: type_ for name, type_ in row_types(manifest.state).items() if name not in untyped}
        values = [
            named(cast(column(name), self._store.stored_type(type_)), name) for name, type_ in types.items()
        ]
        version = named(cast(exp.convert(manifest.version), "integer"), VERSION)
        written = self._written.get(change.as_staged.name) if change.as_staged else None
        written = written if written and written.fits(manifest, types) else None
        add = written.of_rest(change.add) if written and change.add else change.add
        parts = [select([*values, version], add)] if add else []
        if change.rewrite is not None:
            origin = change.rows_of or head
            old = self._stored_rows(self._store.data_files(origin), origin.state)
            kept = [name for name in (RUN_ID, SOURCE, VERSION) if name in old.columns]
            rewritten = select(
                [*(named(value.copy(), name) for name, value in change.rewrite.items()), *kept], old
            )
            parts = [select([*(value.copy() for value in values), VERSION], rewritten)]
        untouched = 0 if removed is None else head.state.total_rows
        if removed:
            old = self._stored_rows(removed, head.state, manifest.state)
            untouched -= self.fetch(select([fill("count(*)")], old))[0]
            stays = fill("not coalesce($goes, false)", goes=change.remove or exp.false())
            parts.insert(0, select([*(value.copy() for value in values), VERSION], old, STORED).where(stays))
        query = parts[0] if len(parts) == 1 else exp.union(*parts, distinct=False)
        if written:
            total = untouched + written.rows + self._write(query, written.hand_over(self._store, path))
        else:
            # Compacting makes one file.
            expected = 0 if change.compact else manifest.state.total_rows - untouched
            total = untouched + self._write_data(query, path, expected)
        if total != manifest.state.total_rows:
            raise TerminalError(
                f"the dataset would have {total:,} rows, not {manifest.state.total_rows:,} as counted, "
                "so nothing was committed; was its table changed by another tool?"
            )

    def _without_file(self, files: Relation) -> Relation:
        return self._view_of(select((name for name in files.columns if name != FILE), files))


def _is_retyped(head: Snapshot, manifest: Manifest) -> bool:
    types = row_types(manifest.state)
    return any(each.settled and types.get(each.name, each.type) != each.type for each in head.state.columns)
