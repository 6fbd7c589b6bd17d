"""What a source holds, as metadata: for `discover`, and for drafting a pipeline."""

from typing import Protocol, runtime_checkable

from patternops_core.contracts.data import Data
from patternops_core.contracts.profiles import ColumnProfile

UNSETTLED = "unsettled"
"""In place of a type that only a run can infer."""
PROSE = "[A-Za-z][A-Za-z] +[A-Za-z][A-Za-z]"
"""Finds words in a row."""


class SurveyedColumn(ColumnProfile):
    source: str
    """Its name as the source spells it."""
    personal: tuple[str, ...] = ()
    """The kinds of personal data that it seems to hold."""
    prose: bool = False
    """Whether those are among other words."""
    hint: str | None = None


class Survey(Data):
    """A table or a file."""

    name: str
    read: dict[str, str] = {}
    """Guessed options, for a file that cannot be read without."""
    rows: int | None = None
    """None if it was not read to its end."""
    profiled_rows: int = 0
    """The figures are of so many of its first rows."""
    malformed_rows: int = 0
    columns: tuple[SurveyedColumn, ...] = ()
    key: tuple[str, ...] = ()
    """A table's primary key, by the source's names."""
    error: str | None = None

    @property
    def complete(self) -> bool:
        return self.rows == self.profiled_rows + self.malformed_rows


@runtime_checkable
class Listable(Protocol):
    def objects(self, pattern: str | None) -> list[str]:
        """What `acquire.object` can name, in order. `pattern` is as in a shell."""


@runtime_checkable
class Surveyor(Protocol):
    """A source that can measure its objects itself, so that no row leaves it."""

    def survey(self, name: str, most_rows: int) -> Survey:
        """Each column's `name` is its `source`. The core resolves names, and withholds ranges."""
