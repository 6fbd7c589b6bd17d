"""An outside suite, as checks that the gate runs inside the engine. No row goes to the suite's own tool."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from patternops_core.definition.columns import Check
from patternops_core.definition.problems import listed
from patternops_core.definition.types import family

NUMBERS = ("integer", "decimal", "float")


class Expectation(Check):
    """One of a suite's checks. It has `expect` or `unique` to judge rows, or `holds` to judge the batch.

    Its SQL names columns in double quotes. NULL fails `expect`, and in `unique` equals NULL.
    """

    unique: tuple[str, ...] = ()
    description: str
    among: str = "true"
    """A predicate: the rows that it judges."""
    mostly: float = 1
    """The share of those that must pass for it to pass. The others are quarantined either way."""
    value: str | None = None
    """An expression on a row, for `holds` to aggregate."""
    counts_only: bool = False
    """Whether `holds` only counts values and tells them apart, so that their digests will do."""
    holds: str | None = None
    """A predicate on aggregates of `$value`, on `$rows`, on `$width`, and on `$columns` as in `,id,name,`."""
    takes: dict[str, tuple[str, ...]] = {}
    """The families of type for which it keeps its meaning, by column."""
    alike: tuple[str, ...] = ()
    """Columns that it compares with each other."""
    patterns: tuple[str, ...] = ()
    """The regular expressions in it."""

    @property
    def judges_batch(self) -> bool:
        return self.holds is not None

    @property
    def row_sql(self) -> dict[str, str]:
        return super().row_sql | {"among": self.among} | ({"value": self.value} if self.value else {})

    def type_mismatch(self, types: Mapping[str, str]) -> str | None:
        """Why it cannot judge columns of these types."""
        for name, families in self.takes.items():
            if name in types and family(types[name]) not in families:
                return (
                    f"`{name}` is {types[name]}, and this needs one of {listed(families)}; "
                    "declare the column so, or fix the suite"
                )
        compared = {family(types[name]) for name in self.alike if name in types}
        if len(compared) > 1 and not compared <= set(NUMBERS):
            return f"it compares {listed(self.alike)}, whose types differ; declare them alike"
        return None


@dataclass(frozen=True)
class Refusal:
    reason: str
    """Why an expectation cannot be run with the same meaning, and what to do."""


class Suite(Protocol):
    """It is read while DAGs are parsed, so it imports nothing heavy, and its options hold no references.

    It may list all that it reads in an attribute `files`. Without that, its project's plans are not cached.
    """

    def expectations(self, column: Callable[[str], str]) -> Iterator[tuple[str, Expectation | Refusal]]:
        """Each with a readable name, which may repeat. `column` gives our name for one of the suite's.

        Raises a StageError if the suite cannot be read.
        """

    def check(self) -> str: ...
