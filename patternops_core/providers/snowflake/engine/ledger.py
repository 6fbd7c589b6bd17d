"""The commits of every dataset, as rows."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime

from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.manifest import Manifest, version_of
from patternops_core.providers.snowflake.engine.layout import Layout, head_table, lock, part_table, rows_table
from patternops_core.providers.snowflake.engine.versions import refresh_view
from patternops_core.providers.snowflake.session import Session
from patternops_core.toolkit.engine.warehouse import WarehouseLedger, read_manifest


def record(session: Session, manifest: Manifest) -> None:
    keys, at = "".join(map(_findable, manifest.keys)), repr(manifest.committed_at.timestamp())
    session.run(
        "insert into _commits select ?, ?, ?, ?, cast(? as double), ?",
        [manifest.dataset, manifest.version, manifest.id, keys, at, manifest.model_dump_json()],
    )


def _findable(key: str) -> str:
    return f"\n{json.dumps(key)}\n"


class SnowflakeLedger(WarehouseLedger[Session]):
    def __init__(self, layout: Layout, connect: Callable[[], AbstractContextManager[Session]]) -> None:
        super().__init__(connect)
        self._layout = layout

    def datasets(self, *, unfinished: bool = False) -> list[str]:
        query = "select distinct dataset from _commits" + " union select dataset from _parts" * unfinished
        return sorted(name for (name,) in self._rows(query))

    def find(self, dataset: str, key: str) -> Snapshot | None:
        return self._latest(dataset, "contains(found_by, ?)", _findable(key))

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        if not (found := self._latest(dataset, "id = ?", manifest_id)):
            return None
        ((oldest,),) = self._rows(f"select oldest from {head_table(dataset)}")
        return found if version_of(manifest_id) >= oldest else None

    def set_audit_anchor(self, text: str) -> None:
        with self._connect() as session:
            self._layout.create(session)
            session.run("update _store set witness = ?", [text])

    def drop_checkpoints(self, dataset: str) -> None:
        names = self._rows(
            "select distinct name from _parts where dataset = ? and columns_ is null", [dataset]
        )
        if names:
            with self._connect() as session:
                _drop_parts(session, dataset, [name for (name,) in names])

    def prune(self, dataset: str, before: datetime) -> int:
        """Remove old versions. No bytes are freed yet, since Time Travel and Fail-safe keep them."""
        if not (latest := self.head(dataset).manifest):
            return 0
        head = head_table(dataset)
        with self._connect() as session:
            query = """select coalesce(max(version), 0) from _commits
                where dataset = ? and committed_at <= cast(? as double)"""
            ((wanted,),) = session.rows(query, [dataset, repr(before.timestamp())])
            with session.transaction():
                lock(session, dataset)
                session.run(f"update {head} set oldest = ? where oldest < ?", [wanted, wanted])
                ((oldest,),) = session.rows(f"select oldest from {head}")
                session.run(f"delete from {rows_table(dataset)} where _went <= ?", [oldest])
            query = "select manifest from _commits where dataset = ? and version >= ?"
            kept = [read_manifest(text) for (text,) in session.rows(query, [dataset, oldest])]
            latest = max(kept, key=lambda each: each.version)
            needed = {name for each in kept for name in each.state.attachments}
            query = (
                "select name from _parts where dataset = ? group by name having count(*) = count(columns_)"
            )
            # An attachment's name starts with its manifest's id. One beyond the head may be about to land.
            unneeded = [
                name
                for (name,) in session.rows(query, [dataset])
                if name not in needed and version_of(int(name.partition("-")[0])) <= latest.version
            ]
            _drop_parts(session, dataset, unneeded)
            refresh_view(session, dataset, latest.state)
        return 0

    def _has_tables(self, session: Session) -> bool:
        return self._layout.exists(session)


def _drop_parts(session: Session, dataset: str, names: Sequence[str]) -> None:
    """Drop parts. Each stops counting as a checkpoint first, and stays listed until its table is gone."""
    for name in names:
        session.run("delete from _parts where dataset = ? and name = ? and note is not null", [dataset, name])
        session.define(f"drop table if exists {part_table(dataset, name)}")
        session.run("delete from _parts where dataset = ? and name = ?", [dataset, name])
