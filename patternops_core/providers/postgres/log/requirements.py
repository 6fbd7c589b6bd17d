"""What the server, the role and a table must have for the log to be read, each with the SQL that gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from patternops_core.definition.problems import listed
from patternops_core.providers.postgres.log.position import Shape
from patternops_core.toolkit.database.database import Database

_OLDEST_VERSION = 13
_WITH_GENERATED = "publish_generated_columns = stored"
_SERVER = """
    select current_setting('wal_level') as wal_level, pg_is_in_recovery() as is_standby,
        quote_ident(current_user) as role,
        exists(
            select from pg_roles where rolname = current_user and (rolreplication or rolsuper)
                or rolname = 'rds_replication' and pg_has_role(oid, 'usage')
        ) as may_replicate,
        has_database_privilege(current_database(), 'create') as may_create,
        cast(current_setting('max_replication_slots') as integer) as most_slots,
        (select count(*) from pg_replication_slots where slot_name <> :slot) as other_slots,
        p.oid is not null as has_publication, pg_has_role(p.pubowner, 'usage') as owns_publication,
        p.pubinsert and p.pubupdate and p.pubdelete and p.pubtruncate and p.pubviaroot as is_whole
    from (select) one left join pg_publication p on p.pubname = :slot
"""
# A partitioned table has no files of its own, and its partitions decide what is logged.
_TABLE = """
    with own as (
        select c.* from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where n.nspname = :schema and c.relname = :name
    ), parts as (
        select c.* from own, pg_class c
        where c.oid = own.oid or c.oid in (select relid from pg_partition_tree(own.oid))
    ), unlogged as (
        -- From 18 on, a publication can have stored generated columns, and one that is made here does.
        select a.* from parts, pg_attribute a where attrelid = parts.oid and attgenerated <> '' and not (
            attgenerated = 's' and :logs_generated and not exists(
                select from pg_publication p where pubname = :slot and to_jsonb(p) ->> 'pubgencols' <> 's'
            )
        )
    ), columns as (
        select a.* from own, pg_attribute a where a.attrelid = own.oid and a.attnum > 0 and not a.attisdropped
    ), keys as (
        select i.*, array(
            select cast(attname as text) from pg_attribute a
            where attrelid = i.indrelid and attnotnull and attgenerated = ''
                and attnum = any((cast(i.indkey as int2[]))[0 : i.indnkeyatts - 1])
                and not exists(
                    select from pg_constraint where conrelid = a.attrelid and conkey = array[a.attnum]
                        and contype = 'n' and not convalidated
                )
        ) as names,
        case relreplident when 'd' then indisprimary when 'i' then indisreplident end as is_identity
        from parts join pg_index i on i.indrelid = parts.oid
        where i.indisunique and i.indimmediate and i.indisvalid and i.indpred is null
    ), generated as (
        select parts.oid, (
            select jsonb_object_agg(attname, pg_get_expr(adbin, adrelid)) from unlogged
            join pg_attrdef on adrelid = attrelid and adnum = attnum where attrelid = parts.oid
        ) as expressions from parts
    ), member as (
        select p.xmin as version, r.oid, to_jsonb(r) as filters from own
        join pg_publication p on p.pubname = :slot
        left join pg_publication_rel r on r.prpubid = p.oid and r.prrelid = own.oid
        where own.oid in (select relid from pg_get_publication_tables(cast(p.pubname as text)))
    )
    select own.oid, own.relkind in ('r', 'p') as is_table, pg_has_role(own.relowner, 'usage') as is_owned,
        has_table_privilege(own.oid, 'select') as may_read, row_security_active(own.oid) as has_row_security,
        (
            select max(cast(attgenerated as text)) from unlogged join parts on parts.oid = attrelid
            where :logs_generated and (relreplident = 'f' or attnum in (
                select unnest(cast(indkey as int2[])) from keys where indrelid = attrelid and is_identity
            ))
        ) as generated_identity,
        (select count(distinct coalesce(expressions, '{}')) > 1 from generated) as partitions_differ,
        exists(
            select from pg_partition_ancestors(own.oid) join pg_publication_rel on prrelid = relid
            where relid <> own.oid and prpubid = (select oid from pg_publication where pubname = :slot)
        ) as has_published_parent,
        own.relkind = 'r' and exists(select from pg_inherits where inhparent = own.oid) as has_children,
        (select bool_and(relpersistence = 'p' and relkind in ('r', 'p')) from parts) as is_logged,
        (
            select json_agg(names) from keys where indrelid = own.oid and cardinality(names) = indnkeyatts
        ) as keys,
        (
            select json_agg(case when relreplident <> 'f' then coalesce((
                select names from keys where indrelid = parts.oid and is_identity
            ), '{}') end) from parts
        ) as identities,
        (select concat(version, ' ', oid) from member) as publication,
        (select coalesce(filters ->> 'prqual', filters ->> 'prattrs') is not null from member) as is_filtered,
        md5(concat_ws(
            ' ',
            (select array_agg(array[oid, relfilenode] order by oid) from parts),
            (select array_agg(concat(i.xmin) order by oid) from parts, pg_inherits i where inhrelid = oid),
            (
                select array_agg(attname order by attrelid, attnum) from parts, pg_attribute
                where attrelid = parts.oid and atthasmissing
            ),
            (
                select array_agg(pg_get_expr(adbin, adrelid) order by adrelid, adnum) from parts, pg_attrdef
                join pg_attribute on attrelid = adrelid and attnum = adnum and attgenerated <> ''
                where adrelid = parts.oid
            ),
            (
                select array_agg(enumlabel order by e.oid) from columns
                join pg_type t on t.oid = atttypid
                join pg_enum e on enumtypid in (t.oid, typelem, typbasetype)
            ),
            (
                select array_agg(field.attname order by field.attrelid, field.attnum) from columns
                join pg_type t on t.oid = columns.atttypid
                join pg_type composite on composite.oid in (t.oid, t.typelem, t.typbasetype)
                join pg_attribute field on field.attrelid = composite.typrelid
            ),
            left(pg_walfile_name(pg_current_wal_lsn()), 8)
        )) as storage,
        (
            select json_object_agg(attnum, json_build_array(attname, cast(atttypid as int8))) from columns
        ) as columns,
        array(
            select attnum from pg_attribute where attrelid = own.oid and attisdropped
            union select attnum from unlogged where attrelid = own.oid
        ) as unlogged,
        array(
            select cast(coalesce((
                select oid from pg_constraint where conrelid = indrelid and conindid = indexrelid
                    and contype in ('p', 'u')
            ), indexrelid) as int8) from keys where indrelid = own.oid
        ) as unique_keys,
        (select expressions from generated where oid = own.oid) as generated
    from own
"""


@dataclass(frozen=True)
class LoggedTable:
    name: str
    sql_name: str
    facts: Any

    @property
    def shape(self) -> Shape:
        return Shape.model_validate({name: getattr(self.facts, name) for name in Shape.model_fields})

    @property
    def generated(self) -> dict[str, str]:
        """The expression of each generated column that the log leaves out."""
        return self.facts.generated or {}

    def problems(self, slot: str, role: str, key: Sequence[str] | None = None) -> Iterator[str]:
        facts, name, instead = self.facts, f"`{self.name}`", "read it with a `cursor`"
        if not (facts.is_table and facts.is_logged):
            yield f"{name} is a view or an unlogged table, so its changes are in no log; {instead}"
            return
        if facts.has_children:
            yield f"other tables inherit from {name}, and their changes are logged as their own; {instead}"
        if facts.has_published_parent:
            yield f"{name} is a partition of a table that the pipeline reads too; filter that in a transform"
        if facts.partitions_differ:
            yield f"the partitions of {name} generate a column each in its own way; {instead}"
        if facts.generated_identity:  # That is `v` for a virtual column, which no publication can have.
            fix = (
                f"alter table {self.sql_name} replica identity using index KEY_INDEX"
                if facts.generated_identity == "v"
                else f"alter publication {slot} set ({_WITH_GENERATED})"
            )
            yield (
                f"the server refuses updates of {name} while it is published, since its replica identity has "
                f"a generated column; run: {fix};"
            )
        if not facts.may_read:
            yield f"the role may not read {name}; run: grant select on {self.sql_name} to {role};"
        if facts.has_row_security:
            yield f"row security hides rows of {name} that its log shows; run: alter role {role} bypassrls;"
        if facts.is_filtered:
            yield f"the publication has only part of {name}; remove its filter or its list of columns"
        yield from self._key_problems(key)

    def _key_problems(self, key: Sequence[str] | None) -> Iterator[str]:
        """Once a table with no identity is in a publication, the server refuses its updates and deletes."""
        keys, identities = self.facts.keys or [], self.facts.identities
        if not any(key is None or set(each) <= set(key) for each in keys):
            columns = f" of {listed(key)}" if key else ""
            yield (
                f"`{self.name}` has no primary key or unique index{columns} that is checked at once and "
                "allows no NULL, so its log cannot tell rows apart; add one, or read it with a `cursor`"
            )
        elif not all(each is None or (each and set(key or ()) <= set(each)) for each in identities):
            yield (
                f"the log would not say which row of `{self.name}` was deleted; run, for its partitions too: "
                f"alter table {self.sql_name} replica identity full;"
            )


def look_at(database: Database, slot: str, name: str) -> LoggedTable | None:
    located = database.locate(name)
    values = {**vars(located), "slot": slot, "logs_generated": _logs_generated(database)}
    facts = database.connection.execute(sa.text(_TABLE), values).first()
    sql_name = ".".join(
        database.quote(each).replace("%%", "%") for each in (located.schema or "", located.name)
    )
    return LoggedTable(name, sql_name, facts) if facts else None


def problems(database: Database, slot: str, names: Sequence[str], key: Sequence[str] | None) -> Iterator[str]:
    """List what keeps these tables from being read through a slot."""
    if (database.connection.dialect.server_version_info or ()) < (_OLDEST_VERSION,):
        yield f"the log is read from PostgreSQL {_OLDEST_VERSION} on; upgrade the server, or use a `cursor`"
        return
    server = database.connection.execute(sa.text(_SERVER), {"slot": slot}).one()
    if server.is_standby:
        yield "this server is a standby; give `url` the primary"
        return
    yield from _server_problems(server, slot)
    unpublished = []
    for name in names:
        if not (table := look_at(database, slot, name)):
            yield f"there is no table `{name}`; check its spelling, its case and its schema, or create it"
        elif found := list(table.problems(slot, server.role, key)):
            yield from found
        elif not table.facts.publication:
            unpublished.append(table)
    may_alter = server.owns_publication if server.has_publication else server.may_create
    if unpublished and not (may_alter and all(each.facts.is_owned for each in unpublished)):
        steps = [] if server.has_publication else [new_publication(database, slot)]
        steps += [f"begin; {publishing(slot, each)}; commit" for each in unpublished]
        names = listed([each.name for each in unpublished], 3)
        yield f"the role may not publish {names}; have the owner run: {'; '.join(steps)};"


def new_publication(database: Database, slot: str) -> str:
    generated = f", {_WITH_GENERATED}" if _logs_generated(database) else ""
    return f"create publication {slot} with (publish_via_partition_root = true{generated})"


def _logs_generated(database: Database) -> bool:
    return (database.connection.dialect.server_version_info or ()) >= (18,)


def publishing(slot: str, table: LoggedTable) -> str:
    """Without the lock, a server from before May 2025 loses changes if the table is being written to.

    Writers queue behind it, so the wait is short. The first lock stops no writer, and ends an autovacuum.
    """
    return (
        f"set local lock_timeout = '5s'; lock {table.sql_name} in share update exclusive mode; "
        f"set local lock_timeout = '500ms'; lock {table.sql_name} in share mode; "
        f"alter publication {slot} add table {table.sql_name}"
    )


def _server_problems(server: Any, slot: str) -> Iterator[str]:
    restart = "and restart the server"
    if server.wal_level != "logical":
        yield f"`wal_level` is `{server.wal_level}`; run: alter system set wal_level = logical; {restart}"
    if not server.may_replicate:
        yield (
            f"the role may not read the log; run: alter role {server.role} replication; "
            f"or on Amazon RDS: grant rds_replication to {server.role};"
        )
    if server.other_slots >= server.most_slots:
        yield (
            f"all {server.most_slots} replication slots are taken; drop one that is not used, or run: "
            f"alter system set max_replication_slots = {server.most_slots + 10}; {restart}"
        )
    if server.has_publication and not server.is_whole:
        yield (
            f"the publication leaves changes out; run: alter publication {slot} set "
            "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true);"
        )
