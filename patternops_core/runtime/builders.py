"""Keeps each project's builder warm for the stages of one run that share a process."""

import threading
from collections.abc import Callable

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import ModelBuilder


class Builders:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, ModelBuilder] = {}
        self._refusals: dict[str, str] = {}

    def get(self, key: str, start: Callable[[], ModelBuilder]) -> ModelBuilder:
        """Give the builder with this key, or start one if there is none or it has ended."""
        with self._lock:
            if key in self._open and not self._open[key].is_alive:
                self._open.pop(key).close()
            if key in self._refusals:  # Each stage would wait for seconds to be told the same.
                raise TerminalError(self._refusals[key])
            if key not in self._open:
                try:
                    self._open[key] = start()
                except TerminalError as error:
                    self._refusals[key] = str(error)
                    raise
            return self._open[key]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
