"""PyIceberg's private API is still as `internals.py` takes it to be."""

from contextlib import closing

import pyarrow as pa
import pytest

pytest.importorskip("pyiceberg")

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException

from patternops_core.providers.iceberg import internals

pytestmark = pytest.mark.iceberg


def test_files_are_written_and_of_two_commits_on_one_head_the_second_is_refused(tmp_path):
    rows = pa.table({"n": [1]})
    with closing(SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())) as catalog:
        catalog.create_namespace("s")
        catalog.create_table("s.t", rows.schema)
        first, second = (catalog.load_table("s.t").transaction() for _ in range(2))
        for each in (first, second):
            with each.update_snapshot().fast_append() as snapshot:
                (file,) = internals.write_data_files(each.table_metadata, rows, internals.file_io(each))
                snapshot.append_data_file(file)

        internals.commit_once(first)
        with pytest.raises(CommitFailedException):
            internals.commit_once(second)

        assert catalog.load_table("s.t").scan().to_arrow().to_pylist() == [{"n": 1}]


def test_a_rest_catalogs_requests_time_out(monkeypatch):
    sent = []

    def send(session, request, **options):
        sent.append(options["timeout"])
        raise EOFError

    monkeypatch.setattr("requests.Session.send", send)
    with pytest.raises(EOFError):
        internals.ImpatientCatalog("c", uri="http://127.0.0.1")

    assert sent == [internals.REST_SECONDS]
