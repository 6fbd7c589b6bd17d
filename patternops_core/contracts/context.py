"""What a `use` stage, and a transform's `dataframe` function, are given."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from patternops_core.contracts.errors import TerminalError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_NOTE_BYTES = 4096


@dataclass(frozen=True)
class Window:
    """The stretch of time that a run covers, in UTC: from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    def overlaps(self, other: Window) -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class StageInput:
    """A committed dataset, already checked and masked. It can be read any number of times."""

    schema: pa.Schema
    _open: Callable[[], Iterable[pa.RecordBatch]] = field(repr=False)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows a batch at a time, in bounded memory."""
        return iter(self._open())

    def table(self) -> pa.Table:
        """All rows at once."""
        import pyarrow as pa

        return pa.Table.from_batches(self.batches(), self.schema)


@dataclass(frozen=True, kw_only=True)
class FrameContext:
    """All that the transform's SQL can see."""

    inputs: Mapping[str, Any]
    """A DataFrame for each dataset that the SQL reads: `stage`, or `other_pipeline.stage`."""
    parameters: Mapping[str, Any]
    window: Window
    now: datetime


@dataclass(frozen=True, kw_only=True)
class StageContext:
    pipeline: str
    stage: str
    run_id: str
    attempt: int
    """Counts from 1."""
    window: Window
    now: datetime
    """Fixed for the whole run, like `now()` in SQL."""
    parameters: Mapping[str, Any]
    inputs: Mapping[str, StageInput]
    """By the names under the stage's `inputs`."""
    notes: Mapping[str, Mapping[str, Any]]
    """What the stages before this one noted in this run, by stage."""
    noted: dict[str, Any] = field(default_factory=dict)
    """What this stage has noted so far."""
    _client: Any = field(default=None, repr=False)

    @property
    def connection(self) -> Any:
        """The stage's `connection`, ready to use: a client for an API, a database or a folder."""
        if self._client is None:
            raise TerminalError("the stage has no connection; name one of the profile's as its `connection`")
        return self._client

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"patternops.stage.{self.pipeline}.{self.stage}")

    def note(self, key: str, value: Any) -> None:
        """Leave a small JSON value for later stages. Notes are stored as they are, without masks."""
        try:
            text = json.dumps({**self.noted, key: value}, allow_nan=False)
        except (TypeError, ValueError):
            raise TerminalError(
                f"the note `{key}` is not JSON; use text, numbers, lists and mappings"
            ) from None
        if len(text) > MAX_NOTE_BYTES:
            raise TerminalError(f"notes are over the limit of {MAX_NOTE_BYTES} bytes; return data as rows")
        self.noted.update(json.loads(text))
