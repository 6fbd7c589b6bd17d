"""Decodes version 1 of PostgreSQL's logical replication protocol, in which values are text."""

import struct
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

BEGIN, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BRIUDT"
_TEXT, _NULL, _NEW = b"tnN"
_EPOCH_MICROSECONDS = 946_684_800_000_000  # The protocol counts from the year 2000.
_length = struct.Struct(">I").unpack_from


class Missing(Enum):
    UNCHANGED = "a long value that an update left as it was, and the log therefore omits (TOAST)"
    UNKNOWN = "such a value that neither the log nor the table has any more"


Values = list[bytes | Missing | None]


class Commit(NamedTuple):
    lsn: int
    microseconds: int
    xid: int


@dataclass(frozen=True)
class Layout:
    """A table's columns, as they were when the changes that follow were made."""

    names: list[str]
    identity: frozenset[str]
    """Those whose old values are logged."""


def commit_of(begin: bytes) -> Commit:
    lsn, microseconds, xid = struct.unpack_from(">QqI", begin, 1)
    return Commit(lsn, microseconds + _EPOCH_MICROSECONDS, xid)


def layout_of(relation: bytes) -> Layout:
    _, _, rest = relation[5:].split(b"\0", 2)
    names, identity, at = [], set(), 3
    while at < len(rest):
        end = rest.index(b"\0", at + 1)
        names.append(rest[at + 1 : end].decode())
        if rest[at] & 1:
            identity.add(names[-1])
        at = end + 9
    return Layout(names, frozenset(identity))


def truncated_tables(truncate: bytes) -> list[int]:
    return [oid for (oid,) in struct.iter_unpack(">I", truncate[6:])]


def rows_of(change: bytes) -> tuple[Values | None, Values | None]:
    """Give a change's old and new row. An update has an old one only if the table's identity asks for it."""
    first, end = _row(change, 6)
    if change[5] == _NEW:
        return None, first
    return first, _row(change, end + 1)[0] if end < len(change) else None


def _row(message: bytes, at: int) -> tuple[Values, int]:
    values: Values = []
    add, count = values.append, message[at] << 8 | message[at + 1]
    at += 2
    for _ in range(count):
        kind = message[at]
        if kind == _TEXT:
            start = at + 5
            at = start + _length(message, at + 1)[0]
            add(message[start:at])
        else:
            add(None if kind == _NULL else Missing.UNCHANGED)
            at += 1
    return values, at
