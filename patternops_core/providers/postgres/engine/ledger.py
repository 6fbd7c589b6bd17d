"""The tables in the engine's schema, and the commits of every dataset as rows in them.

| Table | Holds |
|---|---|
| `_store` | the format, and the end of the audit log |
| `_datasets` | each dataset's head, which is the fence, and its oldest version that is kept |
| `_commits` | manifests |
| `_parts` | the names and columns of attachments and checkpoints, which are the tables `_part_…` |
| `_rows_…` | a dataset's rows, each with the versions in which it was added and removed |
| `pipeline.stage` | a view of the current rows |
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime

from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.toolkit.engine.warehouse import WarehouseLedger, read_manifest

FORMAT = 1
_LONGEST_NAME = 63
_TABLES = """
    create table {0}._store (format integer not null, witness text);
    insert into {0}._store values ({1});
    create table {0}._datasets (name text primary key, head bigint, oldest bigint not null default 0);
    create table {0}._commits (
        dataset text, version bigint, id bigint not null, keys text[] not null,
        committed_at timestamptz not null, manifest text not null, primary key (dataset, version)
    );
    create table {0}._parts (
        dataset text, name text, columns text not null, note text, primary key (dataset, name)
    )
"""


def identifier(name: str) -> str:
    """Quote a name. A long one gets a digest, since PostgreSQL would cut it and two could be the same."""
    if len(name.encode()) > _LONGEST_NAME:
        name = _with_digest(name, name)
    return '"' + name.replace('"', '""') + '"'


def stored_column(name: str, type_: str) -> str:
    """Name a stored column after its type too, so that older versions can be read after that changes."""
    return identifier(_with_digest(name, f"{name} {type_}"))


def _with_digest(name: str, meaning: str) -> str:
    return f"{name.encode()[:48].decode(errors='ignore')}_{hashlib.sha256(meaning.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Layout:
    name: str

    @property
    def schema(self) -> str:
        return identifier(self.name)

    def rows(self, dataset: str) -> str:
        return f"{self.schema}.{identifier(f'_rows_{dataset}')}"

    def view(self, dataset: str) -> str:
        return f"{self.schema}.{identifier(dataset)}"

    def part(self, dataset: str, name: str) -> str:
        return f"{self.schema}.{identifier(_with_digest(f'_part_{dataset}', f'{dataset} {name}'))}"

    def exists(self, session: Session) -> bool:
        # Unlike a look-up by name, a query sees at once what another session has just created.
        query = "select 1 from pg_tables where schemaname = %s and tablename = '_store'"
        if not session.one(query, [self.name]):
            return False
        if (found := session.one(f"select format from {self.schema}._store")) > FORMAT:
            raise TerminalError(
                f"the schema `{self.name}` is in format {found}, and this release knows {FORMAT}; "
                "upgrade PatternOps"
            )
        return True

    def create(self, session: Session) -> None:
        if self.exists(session):
            return
        with session.transaction():
            session.run("select pg_advisory_xact_lock(hashtext(%s))", [f"patternops {self.name}"])
            if not self.exists(session):
                # IF NOT EXISTS would ask for the right to create schemas, even with this one there.
                if not session.one("select 1 from pg_namespace where nspname = %s", [self.name]):
                    session.run(f"create schema {self.schema}")
                session.run(_TABLES.format(self.schema, FORMAT))

    def lock(self, session: Session, dataset: str) -> int | None:
        """Lock a dataset until the transaction ends, and return its head."""
        session.run(
            f"insert into {self.schema}._datasets (name) values (%s) on conflict do nothing", [dataset]
        )
        head: int | None = session.one(
            f"select head from {self.schema}._datasets where name = %s for update", [dataset]
        )
        return head


class PostgresLedger(WarehouseLedger[Session]):
    placeholder = "%s"

    def __init__(self, layout: Layout, connect: Callable[[], AbstractContextManager[Session]]) -> None:
        super().__init__(connect)
        self._layout, self.prefix = layout, f"{layout.schema}."
        self._exists = False

    def datasets(self, *, unfinished: bool = False) -> list[str]:
        query = f"select name from {self.prefix}_datasets where head is not null or %s"
        return sorted(name for (name,) in self._rows(query, [unfinished]))

    def find(self, dataset: str, key: str) -> Snapshot | None:
        return self._latest(dataset, "%s = any(keys)", key)

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        kept = f"version >= (select oldest from {self.prefix}_datasets where name = dataset)"
        return self._latest(dataset, f"id = %s and {kept}", manifest_id)

    def set_audit_anchor(self, text: str) -> None:
        with self._connect() as session:
            self._layout.create(session)
            session.run(f"update {self.prefix}_store set witness = %s", [text])

    def drop_checkpoints(self, dataset: str) -> None:
        if self.checkpoints(dataset):
            with self._connect() as session, session.transaction():
                self._drop_parts(session, dataset, "note is not null", [])

    def prune(self, dataset: str, before: datetime) -> int:
        """Remove old versions. A crash leaves nothing to remove, since a commit is one transaction."""
        layout, freed = self._layout, 0
        if not self.head(dataset).manifest:
            return 0
        with self._connect() as session:
            with session.transaction():
                layout.lock(session, dataset)
                oldest = session.one(
                    f"""update {self.prefix}_datasets set oldest = greatest(oldest, (
                        select max(version) from {self.prefix}_commits
                        where dataset = name and committed_at <= %s
                    )) where name = %s returning oldest""",
                    [before, dataset],
                )
                query = f"select manifest from {self.prefix}_commits where dataset = %s and version >= %s"
                kept = (read_manifest(text) for (text,) in session.run(query, [dataset, oldest]))
                needed = sorted({name for each in kept for name in each.state.attachments})
                freed = self._drop_parts(
                    session, dataset, "note is null and name <> all(%s::text[])", [needed]
                )
                gone = session.one(
                    f"""with gone as (delete from {layout.rows(dataset)} r where _went <= {oldest}
                        returning pg_column_size(r) as size) select sum(size) from gone"""
                )
            if gone:
                session.run(f"vacuum (analyze) {layout.rows(dataset)}")
        return freed + int(gone or 0)

    def _drop_parts(self, session: Session, dataset: str, condition: str, values: Sequence[object]) -> int:
        query = f"delete from {self.prefix}_parts where dataset = %s and {condition} returning name"
        freed = 0
        for (name,) in session.rows(query, [dataset, *values]):
            table = self._layout.part(dataset, name)
            freed += session.one("select pg_total_relation_size(%s::regclass)", [table])
            session.run(f"drop table {table}")
        return freed

    def _has_tables(self, session: Session) -> bool:
        self._exists = self._exists or self._layout.exists(session)
        return self._exists
