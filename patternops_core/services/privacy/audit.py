"""Reading and checking a project's audit log."""

import json
from itertools import islice
from typing import Any

from patternops_core.definition.problems import UsageError, shown_path
from patternops_core.echo import audit
from patternops_core.echo.audit import AuditEntry, AuditFilter, AuditLog
from patternops_core.runtime.workspace import Workspace


def verify(workspace: Workspace, first: int, expected: str | None) -> audit.Verdict:
    return audit.verify(_up_to_date(workspace), first, expected)


def entries(workspace: Workspace, wanted: AuditFilter, limit: int) -> list[AuditEntry]:
    """List the newest entries that match, the oldest of them first."""
    return list(islice(_up_to_date(workspace).entries(wanted), limit))[::-1]


def definition(workspace: Workspace, digest: str) -> dict[str, Any]:
    text = _up_to_date(workspace).definition(digest)
    if text is None:
        raise UsageError(f"no definition has the hash `{digest}`; `audit show` gives each entry's")
    found: dict[str, Any] = json.loads(text)
    return found


def _up_to_date(workspace: Workspace) -> AuditLog:
    if not (workspace.has_state or workspace.store.audit_anchor() or workspace.store.datasets()):
        where = shown_path(workspace.environment.root)
        raise UsageError(f"nothing has run in {where}, so it has no audit log; give `--project`")
    workspace.audit.catch_up_all()
    return workspace.audit
