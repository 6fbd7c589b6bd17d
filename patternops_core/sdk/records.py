"""A source that is written as one generator of records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from patternops_core.contracts.connection import Part, Reading


class RecordSource(ABC):
    """The base of a connection that acquires dicts. They are read as JSON records are."""

    @abstractmethod
    def records(self, reading: Reading) -> Iterable[Mapping[str, Any]]:
        """Yield what `reading.acquire.object` names. It is called once, and a missing key is NULL."""

    @abstractmethod
    def check(self) -> str:
        """Say what can be reached, for `doctor`, or raise a TerminalError or a TransientError."""

    def parts(self, reading: Reading) -> Sequence[Part]:
        # A provider's descriptor may import this module while DAGs are parsed, and Arrow is slow to import.
        from patternops_core.toolkit.formats.spool import SpooledRecords, as_json

        return [SpooledRecords(reading, lambda: map(as_json, self.records(reading)))]
