"""The providers that come with the package pass the suite, and one that is subtly wrong does not."""

import sqlite3
from contextlib import closing

import pytest

from patternops_core.providers.duckdb.engine import DuckDBEngine
from patternops_core.testing.conformance import EngineConformance, FileConformance, TableConformance
from patternops_core.testing.conformance.bench import Bench
from tests.support import s3
from tests.support.databases import database, on  # noqa: F401
from tests.support.remote_folders import at, place  # noqa: F401


@pytest.mark.s3
@pytest.mark.xdist_group("duckdb on s3")
class TestDuckDBOnOneThreadOverS3(EngineConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls, s3_server):
        options = {key: s3_server[key] for key in ("endpoint", "access_key", "secret_key")}
        with closing(s3.Bucket(s3_server)) as bucket:
            yield {
                "engine": {"type": "duckdb", "threads": 1},
                "store": {"type": "delta", "path": f"s3://{bucket.name}/store", "s3": options},
            }


@pytest.mark.xdist_group("a wrong engine")
class TestTheSuiteItself:
    benches = vars(EngineConformance)["benches"]

    @pytest.fixture(scope="class")
    @classmethod
    def profile(cls):
        return {"engine": {"type": "duckdb", "memory_limit": "999MB"}}

    @pytest.mark.parametrize(
        ("setting", "case"),
        [
            ("integer_division = true", "division_of_integers"),
            ("default_null_order = 'nulls_first'", "nulls_in_a_window_order"),
            ("default_collation = 'nocase'", "order_of_text"),
        ],
    )
    def test_it_catches_an_engine_with_other_habits(self, benches, monkeypatch, setting, case):
        connect = DuckDBEngine._connect

        def with_a_habit(engine):
            connection = connect(engine)
            return (
                connection.execute(f"set global {setting}")
                if engine._options.memory_limit == "999MB"
                else connection
            )

        monkeypatch.setattr(DuckDBEngine, "_connect", with_a_habit)

        with pytest.raises(AssertionError, match="expected: "):
            EngineConformance().test_query(benches, case)

    def test_a_gap_that_is_not_refused_fails(self, benches, monkeypatch):
        monkeypatch.setattr(EngineConformance, "gaps", {"pivot": "claimed, but not refused"})

        with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
            EngineConformance().test_query(benches, "pivot")


def test_a_failure_shows_what_was_found(tmp_path):
    bench = Bench(tmp_path, {"connections": {"it": {"type": "files", "path": "out"}}})

    with pytest.raises(AssertionError, match=r"\['stale'\] == \['c'\]"):
        FileConformance().test_replace_leaves_only_the_new_rows(bench, lambda name: [{"v": "stale"}])


class TestFiles(FileConformance):
    @pytest.fixture(params=["csv", "jsonl", "parquet", "xlsx", "csv.zip", "jsonl.zst"])
    def connection(self, request):
        self.object = f"published.{request.param}"
        return {"type": "files", "path": "out"}


@at("azure", "gcs", "sftp")
class TestRemoteFiles(FileConformance):
    object = "published.csv.gz"

    @pytest.fixture
    def connection(self, place):  # noqa: F811
        return {"type": "files", **place.keys}


@on("postgres", "sql-postgresql", "sqlite", "mysql")
class TestDatabases(TableConformance):
    @pytest.fixture
    def connection(self, database):  # noqa: F811
        sqlalchemy_url = database.url.replace("postgresql://", "postgresql+psycopg://")
        return {"type": database.type, "url": sqlalchemy_url}


@pytest.mark.iceberg
class TestIceberg(TableConformance):
    object = "shop.published"

    @pytest.fixture
    def connection(self, tmp_path):
        pytest.importorskip("pyiceberg")
        return {
            "type": "iceberg",
            "catalog": "sql",
            "url": f"sqlite:///{tmp_path}/catalog.db",
            "warehouse": str(tmp_path / "lake"),
        }

    @pytest.fixture
    def read(self, connection):
        def rows(name):
            catalogs = pytest.importorskip("pyiceberg.catalog.sql")
            with closing(sqlite3.connect(connection["url"].removeprefix("sqlite:///"))) as tables:
                ((catalog,),) = tables.execute("select catalog_name from iceberg_tables")
            return (
                catalogs.SqlCatalog(catalog, uri=connection["url"])
                .load_table(name)
                .scan()
                .to_arrow()
                .to_pylist()
            )

        return rows
