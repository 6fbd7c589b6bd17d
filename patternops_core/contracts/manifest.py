"""The immutable description of a commit. It, not Echo's database, is the authority on what happened."""

import secrets
from datetime import datetime
from typing import Any

from patternops_core.contracts.data import Data
from patternops_core.contracts.results import CheckResult, Counts, StoredColumn
from patternops_core.definition.pipeline import WriteMode

MANIFEST_FORMAT = 1

_RANDOM_BITS = 31


class QuarantineBatch(Data):
    id: int
    """The id of the manifest that added it."""
    run_id: str
    rows: int
    breach: bool = False
    """Its batch was rejected. It lasts until the next commit."""


class Manifest(Data):
    format: int = MANIFEST_FORMAT
    dataset: str
    id: int
    parent: int | None

    # This commit.
    mode: WriteMode | None
    """None for a rejected batch, which commits its quarantined rows and no data."""
    run_id: str
    attempt_id: str
    committed_at: datetime
    definition: str
    """The stage's fingerprint."""
    inputs: dict[str, int]
    counts: Counts
    checks: tuple[CheckResult, ...]
    notes: dict[str, Any]
    passed_through: bool

    # The dataset after it.
    total_rows: int | None
    """None until a batch has been accepted."""
    columns: tuple[StoredColumn, ...]
    has_source: bool
    mask_key_id: str | None
    """Tells one mask key from another, and gives neither away."""
    quarantine: tuple[QuarantineBatch, ...]

    @property
    def version(self) -> int:
        return version_of(self.id)


def next_manifest_id(parent: int | None) -> int:
    """An id that grows with each commit, differs between racing writers, and fits a 64-bit integer."""
    return (version_of(parent or 0) + 1) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)


def version_of(manifest_id: int) -> int:
    return manifest_id >> _RANDOM_BITS
