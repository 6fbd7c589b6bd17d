"""The way of every call: read its arguments, decide, audit, act, and bound the reply."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patternops_core.compiler.environment import load_settings
from patternops_core.contracts.audit import acting_for
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import GovernanceDenialError, StageError, classify_os_error
from patternops_core.contracts.governance import Safety
from patternops_core.definition.problems import DefinitionError, UsageError, listed, printable
from patternops_core.mcp import definition_tools, history_tools, version_tools, write_tools
from patternops_core.mcp.replies import Document, bounded, learn_secrets, problems_in, without_values
from patternops_core.mcp.tool import Arguments, Call, Paged, Tool
from patternops_core.policy.governance import is_within
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.catalog import Catalog
from patternops_core.services.runs.calls import GovernedCall

TOOLS = {
    each.name: each
    for each in (
        Tool(definition_tools.list_pipelines, "read"),
        Tool(definition_tools.validate_pipelines, "read"),
        Tool(definition_tools.plan_pipelines, "read", reaches_outside=True),
        Tool(definition_tools.explain_pipeline, "read"),
        Tool(definition_tools.trace_lineage, "read"),
        Tool(history_tools.list_runs, "read"),
        Tool(history_tools.get_run, "read"),
        Tool(history_tools.list_failures, "read"),
        Tool(history_tools.get_profile, "read"),
        Tool(history_tools.summarise_quarantine, "read"),
        Tool(version_tools.list_versions, "read"),
        Tool(version_tools.diff_dataset, "read"),
        Tool(write_tools.run_pipeline, "write", reaches_outside=True),
        Tool(write_tools.backfill_pipeline, "write", reaches_outside=True),
        Tool(write_tools.replay_quarantine, "write", reaches_outside=True),
        Tool(write_tools.erase_subject, "destructive"),
    )
}
CALLER = "mcp"
_LONGEST_ERROR = 4000  # Cut only after redaction, or half of a secret would be left.


@dataclass(frozen=True)
class Offer:
    """What the person who started the server has opened to agents."""

    environment: Environment
    """As it was then. Its root and the name of its profile stay; the rest is read again for each call."""
    allowed: Safety = "read"

    @property
    def tools(self) -> dict[str, Tool]:
        return {name: each for name, each in TOOLS.items() if is_within(each.safety, self.allowed)}


def answer(offer: Offer, name: str, given: dict[str, Any], report: Callable[[str], None]) -> Document | str:
    """Answer a call with a reply, or a message that starts with `denied:`, `invalid:` or `failed:`."""
    exchange = _Exchange(offer, name, report)
    try:
        with acting_for(CALLER):
            return exchange.run(given)
    except (Exception, SystemExit) as error:  # A module of the project may exit as it is imported.
        return exchange.message_of(error)


class _Exchange:
    def __init__(self, offer: Offer, name: str, report: Callable[[str], None]) -> None:
        self._offer, self._tool, self._report = offer, TOOLS.get(name), report
        self._workspace = Workspace(offer.environment)
        self._protected: list[str] = []

    def run(self, given: dict[str, Any]) -> Document:
        try:
            call = self._open()
            if self._tool is None:
                raise UsageError(f"there is no such tool; use one of {listed(self._offer.tools)}")
            asked = self._tool.read(given)
        except Exception:
            self._governed().refuse("the tool or its arguments are wrong, or the profile file is broken")
            raise
        self._protected, governed = asked.protected, self._governed()
        try:
            target = asked.target(call)
        except Exception:
            # The error names what the project has, so only a caller whom the policies allow hears it.
            why = "the call does not fit the project, or its definitions are broken"
            governed.refuse(why, asked.known_target(call))
            raise
        governed.admit(target)
        try:
            reply = self._tool.function(call, asked)
        except BaseException as error:
            governed.conclude(target, "cancelled" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        governed.conclude(target, reply.outcome)
        return bounded(reply, *_paging(asked))

    def message_of(self, error: BaseException) -> str:
        if isinstance(error, DefinitionError):
            kind, text = "invalid", "\n".join(map(str, problems_in(error, self._workspace)))
        elif isinstance(error, UsageError):
            kind, text = "invalid", str(error)
        else:
            kind, text = "denied" if isinstance(error, GovernanceDenialError) else "failed", _cause(error)
        learn_secrets(self._workspace)
        text = printable(without_values(self._workspace.secrets.redact(text), self._protected), keep="\n")
        more = f"… (the first {_LONGEST_ERROR:,} of {len(text):,} characters)"
        return f"{kind}: {text[:_LONGEST_ERROR]}{more if len(text) > _LONGEST_ERROR else ''}"

    def _open(self) -> Call:
        """Load the profile anew.

        If it is broken, the refusal goes into the log that the server began with.
        """
        started = self._offer.environment
        self._workspace = Workspace(load_settings(started.root, started.profile).environment)
        return Call(self._workspace, Catalog(self._workspace.environment), self._report)

    def _governed(self) -> GovernedCall:
        name, safety = (self._tool.name, self._tool.safety) if self._tool else ("an unknown tool", "read")
        return GovernedCall(self._workspace, name, safety, self._offer.allowed)


def _paging(asked: Arguments) -> tuple[int, int | None]:
    return (asked.offset, asked.limit) if isinstance(asked, Paged) else (0, None)


def _cause(error: BaseException) -> str:
    if isinstance(error, StageError):
        return str(error)
    if isinstance(error, OSError):
        return str(classify_os_error(error, f"use {error.filename}" if error.filename else "go on"))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "/".join(Path(frame.filename).parts[-2:])
    return f"unexpected {type(error).__name__} at {place}:{frame.lineno} (its message is withheld)"
