"""How far a table's log has been read, and what the table was like then."""

from patternops_core.contracts.data import Data
from patternops_core.providers.postgres.log.pgoutput import Commit

_XIDS = 1 << 32


class Shape(Data):
    """All that can change a table's rows without a word in the log."""

    oid: int
    publication: str | None
    """Differs once the table has left the publication, or that has been altered. None if it is not in it."""
    storage: str
    """A digest of its files, partitions, defaults for old rows, types' members, and the server's timeline."""
    columns: dict[int, tuple[str, int]]
    """Each column's name and type, by its number."""
    unlogged: frozenset[int]
    """The numbers of the columns that the log leaves out: dropped ones, and generated ones if it has none."""
    unique_keys: frozenset[int]
    """The ids of its unique constraints and indexes. While one was away, two rows may have shared a key."""

    def follows_from(self, earlier: "Shape") -> bool:
        """Say whether the log leads from that table to this. It may have gained columns that began empty."""
        growing = {"columns", "unique_keys"}
        return (
            self.model_dump(exclude=growing) == earlier.model_dump(exclude=growing)
            and earlier.columns.items() <= self.columns.items()
            and earlier.unique_keys <= self.unique_keys
        )

    def added_since(self, earlier: "Shape") -> list[str]:
        return [name for number, (name, _) in self.columns.items() if number not in earlier.columns]

    def renamed_since(self, earlier: "Shape") -> dict[str, str]:
        both = self.columns.keys() & earlier.columns.keys() if self.oid == earlier.oid else ()
        names = ((earlier.columns[number][0], self.columns[number][0]) for number in both)
        return {old: new for old, new in names if old != new}


class Snapshot(Data):
    """Which transactions a read has seen."""

    xmax: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> "Snapshot":
        _, xmax, running = text.split(":")
        return cls(xmax=int(xmax) % _XIDS, running=frozenset(int(x) % _XIDS for x in running.split(",") if x))

    def sees(self, xid: int) -> bool:
        """The log has only the low 32 bits of an id. A slot keeps ids from going round meanwhile."""
        return 0 < (self.xmax - xid) % _XIDS < _XIDS // 2 and xid not in self.running


class Position(Data):
    """A transaction has been taken if it committed before `lsn`, or `snapshot` sees it.

    Both are needed, since commits do not become visible in the order in which they are logged.
    """

    lsn: int
    snapshot: Snapshot
    microseconds: int
    """The time that was given to the last change."""
    shape: Shape
    server_start: str
    previous_lsn: int
    """Where the table's position was before, or `lsn` if that did not hold the slot."""

    def covers(self, commit: Commit) -> bool:
        return commit.lsn < self.lsn or self.snapshot.sees(commit.xid)
