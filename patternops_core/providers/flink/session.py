"""One attempt's use of Flink. All that it writes lies in a private folder of the store."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from urllib.parse import quote

from patternops_core.contracts.backend import FileStore
from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.flink.library import edition
from patternops_core.providers.flink.service import Flink
from patternops_core.toolkit.transpiler.dialects.flink.syntax import native, quoted
from patternops_core.toolkit.transpiler.terms import Table

SETTINGS = {
    "execution.runtime-mode": "batch",
    # Rows go from task to task through memory, where the default would write them all to disk.
    "execution.batch-shuffle-mode": "ALL_EXCHANGES_PIPELINED",
    "jobmanager.scheduler": "Default",
    "pipeline.operator-chaining.enabled": "true",
    # Trying again is the policy's job, and a task that did would find its file there.
    "restart-strategy.type": "none",
    "table.dml-sync": "false",
    "table.exec.legacy-cast-behaviour": "disabled",
    # Splitting generated code is slow. Unsplit, that of the adaptive aggregate does not compile.
    "table.generated-code.max-length": "30000",
    "table.exec.local-hash-agg.adaptive.enabled": "false",
    "pipeline.name": "patternops",
}

Columns = Sequence[tuple[str, str]]


class Session:
    def __init__(self, flink: Flink, store: FileStore, settings: Mapping[str, str]) -> None:
        self._flink, self._store = flink, store
        self._opened = ExitStack()
        self._opened.callback(flink.close)
        self._numbers = itertools.count()
        self._settings = settings
        self._definitions: dict[str, str] = {}
        self._handle = ""
        self._declared: set[str] = set()

    def over_files(self, files: Sequence[str], columns: Columns) -> str:
        """Give the name of a table with these of their columns."""
        return self._define(columns, {"files": files})

    def write(self, rows: Table) -> list[str]:
        """Write the rows as Parquet, and give the files."""
        folder = self._new_folder()
        numbered = [(f"c{at}", type_) for at, (_, type_) in enumerate(rows.columns)]
        sink = self._define(numbered, {"folder": [folder]})
        self._flink.finish(self._answer(f"insert into {sink} {rows.sql[1:-1]}"))
        files = self._store.staging_area.parquet_files(folder)
        if not (files and files[0].endswith(f"-of-{len(files)}.parquet")):
            raise TerminalError(
                "what Flink wrote is not in the store; each of its machines needs that under the same path"
            )
        return files

    def explain(self, rows: Table) -> str:
        return self._answer(f"explain {rows.sql[1:-1]}")

    def interrupt(self) -> None:
        self._flink.interrupt()

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _folder(self) -> str:
        return self._opened.enter_context(self._store.staging_area.folder())

    def _new_folder(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"

    def _define(self, columns: Columns, options: Mapping[str, Iterable[str]]) -> str:
        name = f"files_{next(self._numbers)}"
        fields = (f"c{at} {native(type_)}" for at, (_, type_) in enumerate(columns))
        names, types = zip(*columns, strict=True)
        given = ", ".join(
            f"'{key}' = '{' '.join(map(quote, values))}'"
            for key, values in {
                "connector": ["patternops"],
                "names": names,
                "types": types,
                **options,
            }.items()
        )
        self._definitions[name] = f"create temporary table {name} ({', '.join(fields)}) with ({given})"
        return name

    def _answer(self, sql: str) -> str:
        if not (self._handle and self._flink.is_open(self._handle)):
            self._handle, self._declared = open_session(self._flink, self._settings), set()
            self._opened.callback(self._flink.close_session, self._handle)
        for name in self._definitions.keys() & set(re.findall("files_[0-9]+", sql)) - self._declared:
            self._flink.declare(self._handle, self._definitions[name])
            self._declared.add(name)
        return self._flink.answer(self._handle, sql)


def open_session(flink: Flink, settings: Mapping[str, str]) -> str:
    session = flink.open_session({**settings, **SETTINGS})
    try:
        flink.declare(session, f"load module patternops with ('edition' = {quoted(edition())})")
    except BaseException:
        flink.close_session(session)
        raise
    return session
