"""All that the provider needs of PyIceberg beyond its public API. Its test fails if any changes."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile
from pyiceberg.table import CreateTableTransaction, Transaction
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import AssertCreate, AssertRefSnapshotId, AssertTableUUID

REST_SECONDS = (10, 120)
"""To connect, and to wait for an answer."""


class ImpatientCatalog(RestCatalog):  # type: ignore[misc]
    """A REST catalog whose requests time out."""

    def _create_session(self) -> Any:
        session = super()._create_session()
        session.request = partial(session.request, timeout=REST_SECONDS)
        return session


def file_io(transaction: Transaction) -> FileIO:
    return transaction._table.io


def write_data_files(metadata: TableMetadata, rows: pa.Table, io: FileIO) -> Iterable[DataFile]:
    """Write rows as the table's files, and commit nothing."""
    files: Iterable[DataFile] = _dataframe_to_data_files(metadata, rows, io)
    return files


def commit_once(transaction: Transaction) -> None:
    """Commit on the head that was read. `commit_transaction` would retry after a rival, and double rows."""
    table = transaction._table
    if isinstance(transaction, CreateTableTransaction):
        requirements = [AssertCreate()]
    else:
        head = AssertRefSnapshotId(ref="main", snapshot_id=table.metadata.current_snapshot_id)
        others = (each for each in transaction._requirements if not isinstance(each, AssertRefSnapshotId))
        requirements = [AssertTableUUID(uuid=table.metadata.table_uuid), head, *others]
    table._do_commit(transaction._updates, tuple(requirements))
