"""Commits that no run makes: maintenance, erasure, renames, and masking stored rows."""

import secrets
from datetime import UTC, datetime

from sqlglot import exp

from patternops_core.contracts.audit import Act, own_identity
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.context import Window
from patternops_core.contracts.manifest import (
    DatasetState,
    Manifest,
    attachment_name,
    next_manifest_id,
    version_of,
)
from patternops_core.contracts.results import Counts


class Amendment:
    """One such commit, on top of one head."""

    def __init__(self, head: Snapshot, action: Act, like: Manifest | None = None) -> None:
        """`like` is the commit whose rows it carries on, if that is another dataset's."""
        self._head, self._action, self._last = head, action, like or head.manifest
        self._parent = head.manifest.id if head.manifest else None
        self._id = next_manifest_id(max(self._parent or 0, like.id if like else 0))
        self.version = version_of(self._id)
        self.attachments: dict[str, exp.Query] = {}

    def attach(self, purpose: str, rows: exp.Query) -> str:
        name = attachment_name(self._id, purpose)
        self.attachments[name] = rows
        return name

    def manifest(self, state: DatasetState, detail: str) -> Manifest:
        last, now = self._last, datetime.now(UTC)
        return Manifest(
            dataset=self._head.dataset,
            id=self._id,
            parent=self._parent,
            action=self._action,
            identity=own_identity(),
            detail=detail,
            mode=None,
            run_id=last.run_id if last else "",
            window=last.window if last else Window(now, now),
            attempt_id=secrets.token_hex(8),
            committed_at=now,
            definition=last.definition if last else "",
            inputs=last.inputs if last else {},
            counts=Counts(),
            checks=last.checks if last else (),
            notes={},
            passed_through=False,
            state=state,
        )
