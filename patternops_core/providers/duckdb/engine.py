"""Opens DuckDB sessions that can reach the store and a scratch folder, and nothing else."""

import glob
import itertools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from patternops_core import disk
from patternops_core.contracts.backend import Backend, FileStore
from patternops_core.contracts.provider import Site
from patternops_core.providers.duckdb.backend import DuckDBBackend
from patternops_core.providers.duckdb.errors import translated_errors
from patternops_core.providers.duckdb.provider import Options

_Connection = duckdb.DuckDBPyConnection
_SESSIONS = itertools.count()
_SHARE_OF_MACHINE = 0.25
"""For one stage. An orchestrator runs several at once, and Python and Arrow need memory too."""
_LEAST_MEGABYTES = 1024
_POOLED_BY_DEFAULT = 3


class DuckDBEngine:
    _has_seen_protected_values = False
    """For the whole process: freed memory passes from one database to the next."""

    def __init__(self, options: Options, site: Site) -> None:
        DuckDBEngine._has_seen_protected_values |= site.protects_values
        self._options = options
        self._site = site
        self._warm: ExitStack | None = None
        self._shared: tuple[_Connection, Path] | None = None
        self._sessions = 0
        self._overlaps = 0
        self._lock = threading.Lock()

    @contextmanager
    def kept_warm(self) -> Iterator[None]:
        """Starting DuckDB takes longer than a small stage does."""
        try:
            with ExitStack() as self._warm:
                yield
        finally:
            self._warm = self._shared = None

    def open(self, store: FileStore, scratch: Path, zone: str) -> Backend:
        with translated_errors(), ExitStack() as closers:
            overlaps = self._overlaps
            # A remote store is reached through a file system that belongs to one session.
            if store.is_local and (shared := self._shared_database(store)):
                database, scratch = shared
                self._grant_memory(database, +1)
                closers.callback(self._grant_memory, database, -1)
            else:
                database = closers.enter_context(closing(self._start(store, scratch)))
            catalog = f"_session_{next(_SESSIONS)}"
            with database.cursor() as cursor:
                cursor.execute(f"attach ':memory:' as {catalog}")
            closers.callback(_detach, database, catalog)

            def connect(zone: str) -> _Connection:
                cursor = database.cursor()
                cursor.execute(f"use {catalog}; set enable_progress_bar = false; set TimeZone = ?", [zone])
                return cursor

            def had_company() -> bool:
                return self._overlaps > overlaps

            return DuckDBBackend(connect, zone, store, scratch, closers.pop_all(), had_company)

    def check(self) -> str:
        with translated_errors(), self._connect() as connection:
            probe = "select current_setting('threads'), json_valid('1'), now() at time zone 'Europe/Berlin'"
            ((threads, *_),) = connection.execute(probe).fetchall()
        return f"DuckDB {duckdb.__version__}, {threads} threads, {self._memory_limit} of memory"

    def _shared_database(self, store: FileStore) -> tuple[_Connection, Path] | None:
        with self._lock:
            if self._warm and not self._shared:
                scratch = self._warm.enter_context(disk.scratch_folder(self._site.home / "scratch"))
                self._shared = self._warm.enter_context(closing(self._start(store, scratch))), scratch
            return self._shared

    def _grant_memory(self, database: _Connection, sessions: int) -> None:
        """Each session brings its own limit to the pool."""
        amount = self._memory_limit.rstrip("MGTiB ")
        with self._lock:
            before, self._sessions = self._sessions, self._sessions + sessions
            self._overlaps += 0 < before < self._sessions
            if min(before, self._sessions):
                shares = (
                    self._sessions if self._options.memory_limit else min(self._sessions, _POOLED_BY_DEFAULT)
                )
                limit = f"{float(amount) * shares}{self._memory_limit.removeprefix(amount)}"
                with suppress(duckdb.OutOfMemoryException), database.cursor() as cursor:
                    cursor.execute("set memory_limit = ?", [limit])

    def _start(self, store: FileStore, scratch: Path) -> _Connection:
        connection = self._connect()
        connection.execute("set temp_directory = ?", [str(scratch / "spill")])
        encrypts = self._options.encrypt_spill
        if self._has_seen_protected_values if encrypts is None else encrypts:
            # A buffer spills whole, and its unused part may hold freed memory: source values, or the key.
            # Any cipher but the built-in one needs an extension that would have to be downloaded.
            connection.execute("set force_mbedtls_unsafe = true; set temp_file_encryption = true")
        connection.execute("set global Calendar = 'gregorian'")  # Else the locale decides.
        if not store.is_local:  # Its copies of remote files would take memory that queries need.
            connection.execute("set enable_external_file_cache = false")
        # Files are read by escaped patterns, and those are checked as they are spelt.
        folders = [store.location, glob.escape(store.location), str(scratch), glob.escape(str(scratch))]
        connection.execute("set allowed_directories = ?", [folders])
        connection.execute("set enable_external_access = false")
        return connection

    def _connect(self) -> _Connection:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        connection = duckdb.connect(
            config=config | self._options.model_dump(include={"threads"}, exclude_none=True)
        )
        self._memory_limit = self._options.memory_limit or _default_memory(connection)
        return connection.execute("set memory_limit = ?", [self._memory_limit])


def _default_memory(connection: _Connection) -> str:
    """DuckDB's own default is 80% of the machine's memory, or of its container's."""
    query = "select parse_formatted_bytes(current_setting('memory_limit')) / 0.8 / 1e6"
    ((megabytes,),) = connection.execute(query).fetchall()
    return f"{max(megabytes * _SHARE_OF_MACHINE, min(megabytes / 2, _LEAST_MEGABYTES)):.0f}MB"


def _detach(database: _Connection, catalog: str) -> None:
    with suppress(duckdb.Error), database.cursor() as cursor:
        cursor.execute(f"detach {catalog}")
