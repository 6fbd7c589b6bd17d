"""Tables in Glue, by which Athena finds files. They hold no rows, and last as long as an attempt."""

import itertools
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from patternops_core.contracts.errors import StageError
from patternops_core.providers.athena.errors import translated_errors
from patternops_core.toolkit.transpiler.dialects.athena.syntax import identifier, native

_PREFIX = "patternops_work_"
_MARK = {"patternops_format": "1"}
_PARQUET = "org.apache.hadoop.hive.ql.io.parquet."
_LIST_OF_FILES = {
    "InputFormat": "org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat",
    "OutputFormat": "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
}
_FILES = {key: f"{_PARQUET}MapredParquet{key}" for key in _LIST_OF_FILES}
_IN_HIVE = {"varchar": "string", "varbinary": "binary", "integer": "int"}
_AT_ONCE = 100
_LONGEST_ATTEMPT = timedelta(days=7)


class Catalog:
    def __init__(self, client: Any, database: str) -> None:
        self.database = database
        self._client = client
        self._names = (f"{_PREFIX}{own}_{n}" for own in [secrets.token_hex(8)] for n in itertools.count())
        self._made: list[str] = []

    def require_database(self) -> None:
        with translated_errors(f"read the database `{self.database}`"):
            self._client.get_database(Name=self.database)

    def create(self, types: Mapping[str, str], folder: str, *, listed: bool = False) -> str:
        """A table of the Parquet files in a folder or, if `listed`, of those that a text file there names."""
        self._made.append(name := next(self._names))
        table = {
            "Name": name,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"EXTERNAL": "TRUE", "parquet.compression": "SNAPPY", **_MARK},
            "PartitionKeys": [],
            "StorageDescriptor": {
                "Columns": [{"Name": key.lower(), "Type": _hive(type_)} for key, type_ in types.items()],
                "Location": f"{folder}/",
                "NumberOfBuckets": -1,
                "SerdeInfo": {"SerializationLibrary": f"{_PARQUET}serde.ParquetHiveSerDe", "Parameters": {}},
                **(_LIST_OF_FILES if listed else _FILES),
            },
        }
        # The name is new, so if it exists, a request was sent again.
        with (
            translated_errors(f"create a table in the database `{self.database}`"),
            suppress(self._client.exceptions.AlreadyExistsException),
        ):
            self._client.create_table(DatabaseName=self.database, TableInput=table)
        return f"{identifier(self.database)}.{name}"

    def close(self) -> None:
        """Drops its own tables, and those that killed attempts left long ago."""
        with suppress(StageError), translated_errors("drop tables"):
            if self._made:
                self._drop(self._made)
                self._drop(self._abandoned())

    def _abandoned(self) -> list[str]:
        pages = self._client.get_paginator("get_tables").paginate(
            DatabaseName=self.database, Expression=f"{_PREFIX}.*"
        )
        return [
            table["Name"]
            for page in pages
            for table in page["TableList"]
            if table["Name"].startswith(_PREFIX)
            and table.get("Parameters", {}).items() >= _MARK.items()
            and table["CreateTime"] < datetime.now(UTC) - _LONGEST_ATTEMPT
        ]

    def _drop(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _AT_ONCE):
            self._client.batch_delete_table(
                DatabaseName=self.database, TablesToDelete=names[start : start + _AT_ONCE]
            )


def _hive(type_: str) -> str:
    return _IN_HIVE.get(native(type_), native(type_))
