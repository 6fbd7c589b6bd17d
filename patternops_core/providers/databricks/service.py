"""The Statement Execution API. All SQL passes through here, and nothing else knows how it travels."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from patternops_core.contracts.errors import (
    StageError,
    StageTimeoutError,
    TerminalError,
    ThrottledError,
    TransientError,
)
from patternops_core.providers.databricks.errors import of_answer, of_statement
from patternops_core.providers.databricks.provider import Options
from patternops_core.providers.databricks.transport import Transport

MOST_BYTES = 16 << 20
TRIES = 4
"""Of a request that only reads, so that a hiccup does not waste a long statement. No other is repeated."""
FIRST_PAUSE = 0.2
_LONGEST_PAUSE, _GROWTH, _LONGEST_WAIT = 5.0, 1.5, 30.0
_WAIT = "5s"
"""The shortest that the API allows. Until it is over, there is no id by which to cancel."""
_LINKS = {"disposition": "EXTERNAL_LINKS", "format": "ARROW_STREAM"}
_INLINE = {"disposition": "INLINE", "format": "JSON_ARRAY"}

_T = TypeVar("_T")
_Json = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Result:
    statement: str
    columns: list[str]
    rows: int | None
    first_chunk: _Json


class Warehouse:
    def __init__(self, options: Options, transport: Transport) -> None:
        self._options, self._transport = options, transport
        self._interrupted = threading.Event()

    @property
    def whereabouts(self) -> tuple[str, str]:
        return self._options.host, self._options.warehouse

    def description(self) -> _Json:
        """It does not start a stopped one."""
        return self._get(f"warehouses/{self._options.warehouse}", "find the warehouse")

    def run(self, sql: str, *, large: bool = False) -> Result:
        """To its end. A stopped warehouse starts, and the statement is PENDING meanwhile."""
        if (size := len(sql.encode())) > MOST_BYTES:
            raise TerminalError(
                f"a statement would have {size:,} bytes of SQL, and Databricks takes {MOST_BYTES:,}; "
                "give the stage fewer columns, or split it"
            )
        self._interrupted.clear()
        request = {"statement": sql, "warehouse_id": self._options.warehouse}
        request |= {"wait_timeout": _WAIT, "on_wait_timeout": "CONTINUE", **(_LINKS if large else _INLINE)}
        answer = self._call("statements", "start a statement", request)
        if not re.fullmatch(r"[\w-]{1,100}", statement := str(answer.get("statement_id", "")), re.ASCII):
            raise TerminalError("cannot start a statement: the answer is not Databricks'; check `host`")
        try:
            answer = self._last_answer(statement, answer)
        except BaseException:
            self._cancel(statement)
            raise
        if _state(answer) != "SUCCEEDED":
            raise of_statement(statement, {"state": None, **answer.get("status", {})})
        manifest = answer.get("manifest", {})
        if manifest.get("truncated"):
            raise TerminalError(f"the result of the statement {statement} is too large, and was cut short")
        columns = [each["name"] for each in manifest.get("schema", {}).get("columns", ())]
        return Result(statement, columns, manifest.get("total_row_count"), answer.get("result", {}))

    def tables(self, result: Result) -> Iterator[pa.Table]:
        """A chunk at a time, in order. Values that came inline are texts."""
        chunk, count = result.first_chunk, 0
        while True:
            links = chunk.get("external_links") or []
            for table in (
                (self._linked(result.statement, each) for each in links) if links else _inline(chunk)
            ):
                count += len(table)
                yield table
            if (following := (links[-1] if links else chunk).get("next_chunk_index")) is None:
                break
            chunk = self._chunk(result.statement, following)
        if result.rows is not None and count != int(result.rows):
            raise TransientError(f"the statement {result.statement} has {result.rows} rows, but {count} came")

    def reopened(self, result: Result) -> Result | None:
        """None if it is closed, which fetching its last chunk may do, or has expired."""
        with suppress(_GoneError):
            answer = self._get(f"statements/{result.statement}", f"find the result of {result.statement}")
            if _state(answer) == "SUCCEEDED":
                return replace(result, first_chunk=answer.get("result", {}))
        return None

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        self._transport.close()

    def _last_answer(self, statement: str, answer: _Json) -> _Json:
        pause = FIRST_PAUSE
        while _state(answer) in ("PENDING", "RUNNING"):
            self._pause(pause)
            answer = self._get(f"statements/{statement}", f"follow the statement {statement}")
            pause = min(pause * _GROWTH, _LONGEST_PAUSE)
        return answer

    def _cancel(self, statement: str) -> None:
        """If it runs on for all that, it has nothing to write."""
        with suppress(StageError):
            self._call(f"statements/{statement}/cancel", "cancel a statement", {})

    def _chunk(self, statement: str, index: int) -> _Json:
        self._pause(0)
        return self._get(
            f"statements/{statement}/result/chunks/{int(index)}", f"fetch the result of {statement}"
        )

    def _linked(self, statement: str, link: _Json) -> pa.Table:
        usable = [link]

        def download() -> pa.Table:
            if not usable:  # Only then, since the last chunk's link may have closed the statement.
                usable.append(self._chunk(statement, link.get("chunk_index", 0))["external_links"][0])
            (fresh,) = usable
            doing = f"download the result of {statement} from the workspace's storage"
            if not fresh["external_link"].startswith(("https://", f"{self._options.host}/")):
                raise TerminalError(f"cannot {doing}: its link is not under TLS")
            answer = self._transport.send(fresh["external_link"], fresh.get("http_headers") or {}, doing)
            if answer.is_client_error:  # A link lasts 15 minutes, and each cloud refuses in its own way.
                usable.clear()
            if answer.status_code != 200:
                raise TransientError(f"cannot {doing}: it answered {answer.status_code}")
            try:
                return pa.ipc.open_stream(answer.content).read_all()
            except (pa.ArrowException, OSError):
                raise TransientError(f"cannot {doing}: it is damaged") from None

        return self._patiently(download)

    def _get(self, path: str, doing: str) -> _Json:
        return self._patiently(partial(self._call, path, doing))

    def _patiently(self, read: Callable[[], _T]) -> _T:
        for tried in range(TRIES - 1):
            try:
                return read()
            except TransientError as error:
                asked = error.pause.total_seconds() if isinstance(error, ThrottledError) else 0
                if asked > _LONGEST_WAIT or isinstance(error, _GoneError):
                    raise
                self._pause(max(asked, FIRST_PAUSE * 4**tried))
        return read()

    def _pause(self, seconds: float) -> None:
        if self._interrupted.wait(seconds):
            raise StageTimeoutError("the query was interrupted")

    def _call(self, path: str, doing: str, body: _Json | None = None) -> _Json:
        headers = {"Authorization": f"Bearer {self._options.token}", "User-Agent": "patternops"}
        answer = self._transport.send(f"{self._options.host}/api/2.0/sql/{path}", headers, doing, body)
        # Only a statement that was removed, 12 hours on, is promised a 404.
        if answer.status_code in (400, 404, 410) and path.startswith("statements/"):
            raise _GoneError(f"cannot {doing}: Databricks no longer has it, and keeps a result for an hour")
        if answer.status_code != 200:
            raise of_answer(answer, doing)
        with suppress(ValueError):
            if isinstance(found := answer.json(), dict):
                return found
        raise TerminalError(f"cannot {doing}: the answer is not Databricks'; check `host`")


class _GoneError(TransientError):
    """Only running the statement again can help."""


def _state(answer: _Json) -> str:
    return str(answer.get("status", {}).get("state"))


def _inline(chunk: _Json) -> list[pa.Table]:
    columns = [pa.array(each, pa.string()) for each in zip(*chunk.get("data_array") or (), strict=True)]
    return [pa.table({f"c{at}": each for at, each in enumerate(columns)})] if columns else []
