"""Opens DuckDB sessions that can reach the store and their own scratch folder, and nothing else."""

import glob
import os
from pathlib import Path

import duckdb

from patternops_core.contracts.backend import Backend, FileStore
from patternops_core.contracts.provider import Site
from patternops_core.providers.duckdb.backend import DuckDBBackend
from patternops_core.providers.duckdb.errors import translated_errors
from patternops_core.providers.duckdb.provider import Options


class DuckDBEngine:
    def __init__(self, options: Options, site: Site) -> None:
        self._threads = options.threads or os.cpu_count() or 1
        self._memory_limit = options.memory_limit or f"{max(1024, 256 * self._threads)}MB"

    def open(self, store: FileStore, scratch: Path, zone: str) -> Backend:
        with translated_errors():
            connection = self._connect()
            connection.execute("set temp_directory = ?", [str(scratch / "spill")])
            connection.execute("set global TimeZone = ?", [zone])
            connection.execute("set global Calendar = 'gregorian'")  # Else the locale decides.
            connection.execute("set enable_progress_bar = false")
            if not store.is_local:  # Its copies of remote files would take memory that queries need.
                connection.execute("set enable_external_file_cache = false")
            # Files are read by escaped patterns, and those are checked as they are spelt.
            folders = [store.location, glob.escape(store.location), str(scratch)]
            connection.execute("set allowed_directories = ?", [folders])
            connection.execute("set enable_external_access = false")
        return DuckDBBackend(connection, store)

    def check(self) -> str:
        with translated_errors(), self._connect() as connection:
            connection.execute("select json_valid('1'), now() at time zone 'Europe/Berlin'")
        return f"DuckDB {duckdb.__version__}, {self._threads} threads, {self._memory_limit} of memory"

    def _connect(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(
            config={
                "threads": self._threads,
                "memory_limit": self._memory_limit,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
