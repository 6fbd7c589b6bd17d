"""One attempt's use of Athena. All that it writes lies in a private folder of the store."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from patternops_core.contracts.backend import FileStore
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.providers.athena.catalog import Catalog
from patternops_core.providers.athena.service import Athena, Row
from patternops_core.toolkit.transpiler.dialects.athena.syntax import identifier
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table

_PROBE = 1_234_567_890_123_456
_READ_MICROSECONDS: set[tuple[str, str]] = set()
_READ_FILES: set[tuple[str, str]] = set()
"""The workgroups that have shown each to this process."""


class Session:
    def __init__(self, athena: Athena, catalog: Catalog, store: FileStore) -> None:
        self._athena, self._catalog, self._store = athena, catalog, store
        self._opened = ExitStack()
        self._numbers = itertools.count()

    def over_files(self, paths: Sequence[str], types: Mapping[str, str]) -> str:
        """Give the query for these columns of Parquet files."""
        if {"timestamp", "datetime"} & set(types.values()):
            self._require_microseconds()
        folder = self._new_folder()
        with self._store.staging_area.creating(f"{folder}/files.txt") as stream:
            stream.write("".join(f"{path}\n" for path in paths).encode())
        table = self._catalog.create(types, folder, listed=True)
        names = [identifier(name.lower()) for name in types]
        return f"(select {listing(names)} from {table})"

    def write(self, rows: Table) -> list[str]:
        """Write the rows into a new table, and give its Parquet files."""
        folder = self._new_folder()
        table = self._catalog.create({f"c{at}": type_ for at, (_, type_) in enumerate(rows.columns)}, folder)
        query = self._run(f"insert into {table} ", rows.sql)
        files, count = self._store.staging_area.parquet_files(folder), self._athena.rows_inserted(query)
        # Athena may try a query again, and does not remove what a try has written.
        if (found := sum(map(self._rows_in, files))) != count:
            raise TransientError(f"the query {query} reports {count:,} rows, but its files hold {found:,}")
        return files

    def select(self, sql: str) -> list[Row]:
        """Run a query that gives few rows."""
        return self._result(self._run("", sql))

    def plan(self, sql: str) -> str:
        return "\n".join(line or "" for (line,) in self._result(self._send(f"explain {sql[1:-1]}"))).strip()

    def interrupt(self) -> None:
        self._athena.interrupt()

    def close(self) -> None:
        with self._opened:
            self._catalog.close()

    @cached_property
    def _folder(self) -> str:
        return self._opened.enter_context(self._store.staging_area.folder())

    def _new_folder(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"

    def _run(self, verb: str, bracketed: str) -> str:
        self._require_files()
        return self._send(verb + bracketed[1:-1])

    def _send(self, sql: str) -> str:
        return self._athena.run(sql, f"{self._folder}/results")

    def _result(self, query: str) -> list[Row]:
        # Athena reads a table whose files are gone as an empty one. This fails if they were cleared.
        self._store.staging_area.parquet_files(self._new_folder())
        return [row for page in self._athena.pages(query) for row in page]

    def _rows_in(self, file: str) -> int:
        with self._store.open_file(file) as stream:
            return int(pq.read_metadata(stream).num_rows)

    def _require_files(self) -> None:
        """Files that Athena overlooks or misreads give no error, only other rows. So known ones go first."""
        if self._athena.whereabouts in _READ_FILES:
            return
        file = self._probe_file(pa.table({"Second": [""], "first": ["é"]}))
        listed = self.over_files([file], dict.fromkeys(("first", "absent", "Second"), "text"))
        query = self._send(listed[1:-1])
        if self._result(query) != [["é", None, ""]]:
            raise TerminalError(
                f"Athena did not read a trial file in the store as it was written (query {query}); "
                "check that it reaches the same bucket as the worker, or use another engine"
            )
        _READ_FILES.add(self._athena.whereabouts)

    def _probe_file(self, rows: pa.Table) -> str:
        with self._store.staging_area.creating(file := f"{self._new_folder()}/probe.parquet") as stream:
            pq.write_table(rows, stream)
        return file

    def _require_microseconds(self) -> None:
        """Timestamps in files are read as the numbers that they are stored as, which AWS does not promise."""
        if self._athena.whereabouts in _READ_MICROSECONDS:
            return
        kinds = {"c0": "UTC", "c1": None}
        file = self._probe_file(
            pa.table({key: pa.array([_PROBE], pa.timestamp("us", zone)) for key, zone in kinds.items()})
        )
        sql = self.over_files([file], dict.fromkeys(kinds, "integer"))
        if self.select(sql) != [[str(_PROBE), str(_PROBE)]]:
            raise TerminalError(
                "this Athena does not read the store's timestamps exactly; use another engine"
            )
        _READ_MICROSECONDS.add(self._athena.whereabouts)
