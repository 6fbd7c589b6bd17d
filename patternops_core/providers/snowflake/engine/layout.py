"""The tables in the engine's schema, which is the session's own.

| Table | Holds |
|---|---|
| `_STORE` | the format, and the end of the audit log |
| `_COMMITS` | manifests |
| `_PARTS` | the names and columns of attachments and checkpoints, which are the tables `_PART_…` |
| `_HEAD_…` | one row: a dataset's head, which is the fence, and its oldest version that is kept |
| `_ROWS_…` | a dataset's rows, each with the versions in which it came and went |
| `"pipeline.stage"` | a view of the rows that have not gone |

Snowflake enforces no key, so a table that must have one row is created with it. UPDATE locks a whole
table, so each dataset has its own head, and a commit only inserts into the tables that are shared.
"""

import hashlib
import re

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.snowflake.errors import MissingObjectError
from patternops_core.providers.snowflake.session import Session

FORMAT = 1
_LONGEST_STEM = 100
_TABLES = (
    "_commits (dataset varchar, version bigint, id bigint, found_by varchar, "
    "committed_at double, manifest varchar)",
    "_parts (dataset varchar, name varchar, columns_ varchar, note varchar)",
    # Last, since it marks the others as there.
    f"_store as select cast({FORMAT} as bigint) as format_, cast(null as varchar) as witness",
)
_HEAD = (
    "select cast(0 as bigint) as head, cast(0 as bigint) as oldest, cast(0 as bigint) as turn, "
    "cast('' as varchar) as shown"
)


def head_table(dataset: str) -> str:
    return _with_digest(f"_head_{dataset}", dataset)


def rows_table(dataset: str) -> str:
    return _with_digest(f"_rows_{dataset}", dataset)


def part_table(dataset: str, name: str) -> str:
    return _with_digest(f"_part_{dataset}", f"{dataset} {name}")


def stored_column(name: str, type_: str) -> str:
    """Name a stored column after its type too, so that older versions can be read after that changes."""
    return _with_digest(f"_{name}", f"{name} {type_}")


def _with_digest(name: str, meaning: str) -> str:
    """Make a name that needs no quotes, and that differs whenever `meaning` does."""
    stem = re.sub("[^A-Za-z0-9]", "_", name)[:_LONGEST_STEM]
    return f"{stem}_{hashlib.sha256(meaning.encode()).hexdigest()[:12]}".upper()


class Layout:
    def __init__(self) -> None:
        self._exists = False

    def exists(self, session: Session) -> bool:
        if not self._exists:
            try:
                ((found,),) = session.rows("select format_ from _store")
            except MissingObjectError:
                return False
            if found > FORMAT:
                raise TerminalError(
                    f"the engine's schema is in format {found}, and this release knows {FORMAT}; "
                    "upgrade PatternOps"
                )
            self._exists = True
        return True

    def create(self, session: Session) -> None:
        if not self.exists(session):
            for table in _TABLES:
                session.define(f"create table if not exists {table}")


def create_head(session: Session, dataset: str) -> None:
    session.define(f"create table if not exists {head_table(dataset)} as {_HEAD}")


def lock(session: Session, dataset: str) -> None:
    """Lock a dataset until the transaction ends.

    It is a statement of its own, since only one that begins after the wait is sure to see what was committed.
    """
    session.lock(head_table(dataset), "turn")
