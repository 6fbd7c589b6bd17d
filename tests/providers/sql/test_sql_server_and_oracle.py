"""The statements that SQL Server and Oracle would get. They are compiled by SQLAlchemy, and never run."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, oracle
from sqlalchemy.engine.mock import MockConnection

from patternops_core.contracts.connection import Bound, Reading
from patternops_core.contracts.delivery import Delivery, Receipt
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Acquire
from patternops_core.providers.sql.oracle import Oracle
from patternops_core.providers.sql.sqlserver import SQLServer
from patternops_core.toolkit.database.connection import TableConnection
from tests.support.databases import as_rows, records

NOON = datetime.fromisoformat("2024-01-02 12:00")


class Result(list):
    def scalar(self):
        return self[0][0] if self else None

    def first(self):
        return self[0] if self else None

    def fetchmany(self, count):
        return []


class Server(MockConnection):
    """Notes statements, and reflects `tables` as SQLAlchemy does. `answers` holds rows by a query's words."""

    def __init__(self, kind, dialect, schema, monkeypatch):
        super().__init__(dialect, None)
        dialect.default_schema_name = schema
        self.statements, self.values, self.tables, self.answers, self.isolation = [], [], {}, {}, None
        self._kind = kind
        self.provider = TableConnection(self._open)
        monkeypatch.setattr(sa, "inspect", lambda connection: self)

    def _open(self, operation):
        database = object.__new__(self._kind)
        vars(database).update(
            connection=self, operation=operation, driver=None, exclusive=nullcontext, close=list, commit=list
        )
        return database

    def execute(self, statement, parameters=None, execution_options=None):
        compiled = statement.compile(dialect=self.dialect)
        self.values += (compiled.params or {}).values()
        if isinstance(statement, sa.schema.CreateTable):
            shown = self.dialect.normalize_name if self.dialect.requires_name_normalize else str
            columns = statement.element.columns
            self.tables[statement.element.name] = {shown(str(each.name)): each.type for each in columns}
        return self.exec_driver_sql(str(compiled))

    def exec_driver_sql(self, text):
        self.statements.append(" ".join(text.split()))
        return Result(next((rows for words, rows in self.answers.items() if words in text), ()))

    def scalar(self, statement):
        return self.execute(statement).scalar()

    def scalars(self, statement):
        return [value for (value,) in self.execute(statement)]

    def rollback(self):
        self.statements.append("rollback")

    def execution_options(self, isolation_level):
        self.isolation = isolation_level

    def has_schema(self, schema):
        return True

    def has_table(self, name, schema):
        return name in self.tables

    def get_columns(self, name, schema):
        return [{"name": column, "type": type_} for column, type_ in self.tables[name].items()]

    def part(self, table):
        (part,) = self.provider.parts(Reading(acquire=Acquire(object=table), scratch=None))
        return part

    def deliver(self, rows, types, mode="append"):
        receipt = Receipt(number=1, keys=(), note="")
        sent = {"types": types, "rows": as_rows(rows, types), "receipt": receipt}
        return self.provider.deliver(Delivery(table="orders", publisher="p.out", mode=mode, **sent))

    def last(self, start):
        return next(each for each in reversed(self.statements) if each.startswith(start))


@pytest.fixture
def sql_server(monkeypatch):
    dialect = mssql.dialect()
    dialect.server_version_info = (16,)
    dialect._setup_version_attributes()
    return Server(SQLServer, dialect, "dbo", monkeypatch)


@pytest.fixture
def oracle_server(monkeypatch):
    return Server(Oracle, oracle.dialect(), "shop", monkeypatch)


@pytest.mark.parametrize(("state", "isolation"), [(0, "SERIALIZABLE"), (1, "SNAPSHOT"), (3, "SERIALIZABLE")])
def test_sql_server_uses_snapshot_isolation_only_where_it_is_on(sql_server, state, isolation):
    sql_server.tables["orders"] = {"id": sa.INTEGER()}
    sql_server.answers["snapshot_isolation_state"] = [(state,)]

    sql_server.part("orders")

    assert (sql_server.statements[1], sql_server.isolation) == ("rollback", isolation)


def test_sql_server_compares_a_datetime_as_it_reads_it(sql_server):
    others = {"zoned": mssql.DATETIMEOFFSET(), "fixed": mssql.BINARY(4), "version": mssql.TIMESTAMP()}
    sql_server.tables["orders"] = {"at": mssql.DATETIME(), **others}
    part = sql_server.part("orders")

    records(part.narrowed([Bound("at", ">=", (NOON.replace(microsecond=7000),))]))

    assert sql_server.last("SELECT").count("CAST([dbo].[orders].[at] AS DATETIME2(3))") == 2
    assert [kind for _, kind in part.columns] == [
        pa.timestamp("us"),
        pa.timestamp("us", "UTC"),
        *[pa.binary()] * 2,
    ]


def test_sql_server_tables_keep_microseconds_and_zones(sql_server):
    types = {"wall": "datetime", "at": "timestamp", "v": "text"}

    assert sql_server.deliver([(NOON.replace(microsecond=1), NOON.replace(tzinfo=UTC), "😀")], types) == 1

    assert sql_server.last("CREATE TABLE") == (
        "CREATE TABLE [dbo].[orders] ( [wall] DATETIME2(6) NULL, [at] DATETIMEOFFSET(6) NULL, [v] NVARCHAR(max) NULL )"
    )


@pytest.mark.parametrize(
    ("native", "digits", "type_", "kept", "changed"),
    [
        (mssql.DATETIME(), 3, "datetime", NOON.replace(microsecond=10_000), NOON.replace(microsecond=1000)),
        (mssql.SMALLDATETIME(), 0, "datetime", NOON, NOON.replace(second=1)),
        (mssql.DATETIME2(), 3, "datetime", NOON.replace(microsecond=1000), NOON.replace(microsecond=1)),
        (mssql.VARCHAR(9), None, "text", "Kucera", "Kučera"),
        (mssql.BINARY(2), None, "binary", b"ab", b"a"),
    ],
)
def test_what_sql_server_would_change_is_refused(sql_server, native, digits, type_, kept, changed):
    sql_server.tables["orders"] = {"v": native}
    sql_server.answers["DATETIME_PRECISION"] = [("v", digits)]

    assert sql_server.deliver([(kept,)], {"v": type_}) == 1
    with pytest.raises(
        TerminalError, match=r"change the column to (datetime2\(6\)|nvarchar\(max\)|varbinary\(max\))"
    ):
        sql_server.deliver([(changed,)], {"v": type_})


@pytest.mark.parametrize("name", ["orders", "ORDERS", "shop.orders", "SHOP.ORDERS"])
def test_oracles_names_are_quoted_as_it_stores_them(oracle_server, name):
    stored = {"ID": sa.INTEGER(), "Mixed": sa.INTEGER(), "lower": sa.INTEGER(), "NUMBER": sa.INTEGER()}
    oracle_server.tables["ORDERS"] = {
        oracle_server.dialect.normalize_name(key): each for key, each in stored.items()
    }

    records(oracle_server.part(name))

    columns = ", ".join(f'"SHOP"."ORDERS"."{each}"' for each in stored)
    assert oracle_server.last("SELECT") == f'SELECT {columns} FROM "SHOP"."ORDERS"'


def test_oracle_tables_and_receipts_get_names_that_need_no_quotes(oracle_server):
    for types in ({"id": "integer", "at": "datetime"}, {"id": "integer", "more": "timestamp"}):
        oracle_server.deliver([], types)

    assert (
        oracle_server.last("CREATE TABLE")
        == 'CREATE TABLE "SHOP"."ORDERS" ( "ID" NUMBER(19), "AT" TIMESTAMP )'
    )
    assert (
        oracle_server.last("alter table") == 'alter table "SHOP"."ORDERS" add "MORE" TIMESTAMP WITH TIME ZONE'
    )
    assert oracle_server.last("UPDATE").count('"SHOP"."PATTERNOPS_RECEIPTS"."TABLE_NAME"') == 1


def test_oracle_reads_fractions_of_numbers_and_instants_in_utc(oracle_server):
    oracle_server.tables["ORDERS"] = {
        "id": oracle.NUMBER(10, 0),
        "price": oracle.NUMBER(10, 2),
        "free": oracle.NUMBER(),
        "raw": oracle.RAW(16),
        "at": oracle.TIMESTAMP(timezone=True),
    }
    part, in_tokyo = oracle_server.part("orders"), NOON.replace(tzinfo=timezone(timedelta(hours=9)))

    records(part.narrowed([Bound("AT", ">", (in_tokyo,))]))

    kinds = [pa.int64(), pa.decimal128(10, 2), "untyped", pa.binary(), pa.timestamp("us", "UTC")]
    assert [kind for _, kind in part.columns] == kinds
    assert 'sys_extract_utc("SHOP"."ORDERS"."AT")' in oracle_server.last("SELECT")
    assert (oracle_server.last("alter session")[-8:], oracle_server.values[-1]) == (
        "'+00:00'",
        NOON.replace(hour=3),
    )


@pytest.mark.parametrize(
    ("native", "type_", "kept", "changed"),
    [(oracle.DATE(), "datetime", NOON, NOON.replace(microsecond=1)), (oracle.VARCHAR2(9), "text", "\n", "")],
)
def test_what_oracle_would_change_is_refused(oracle_server, native, type_, kept, changed):
    oracle_server.tables["ORDERS"] = {"v": native}

    assert oracle_server.deliver([(kept,)], {"v": type_}) == 1
    with pytest.raises(TerminalError, match="its column `V` is"):
        oracle_server.deliver([(changed,)], {"v": type_})


@pytest.mark.parametrize("server", ["sql_server", "oracle_server"])
def test_a_merge_is_refused_before_anything_is_created(request, server):
    server = request.getfixturevalue(server)

    with pytest.raises(
        TerminalError, match="`merge` is not supported in this database; merge in the dataset"
    ):
        server.deliver([(1,)], {"id": "integer"}, "merge")
    assert server.tables == {}
