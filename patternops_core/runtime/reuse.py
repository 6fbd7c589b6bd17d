"""Tells when a stage would give the batch of its last commit again, so that it need not run."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from sqlglot import exp

from patternops_core.compiler.cache import installation
from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import ERASED_PEOPLE, Manifest
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.fields import uses_key
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_predicate, parse_query
from patternops_core.sql.binding import NOW, fix_clock
from patternops_core.versions.commits import fresher_commits


@dataclass(frozen=True)
class SourceState:
    """What a stage reads from outside the project."""

    digest: str = ""
    """Differs whenever the rows may."""
    progress: Mapping[str, Any] = field(default_factory=dict)
    """What the stage remembers of having looked."""
    is_current: Callable[[], bool] = lambda: True
    """Asked once the rows have been read, since the digest may no longer be theirs."""


@runtime_checkable
class Repeatable(Protocol):
    """A handler whose rows follow from its definition, its inputs and its source."""

    def source_state(self, attempt: Attempt) -> SourceState | None:
        """None if nothing can prove that the rows would be the same."""


def may_be_reused(attempt: Attempt) -> bool:
    """Say whether committing one batch twice leaves what committing it once does, whenever that is."""
    stage, inputs = attempt.stage.definition, attempt.inputs.values()
    return not (
        stage.incremental
        or stage.write_mode == "append"
        or stage.in_place
        or any(each.snapshot.state.in_place for each in inputs)
        or _reads_clock(attempt.stage)
        or fresher_commits(attempt, attempt.head)
    )


def reuse_key(workspace: Workspace, attempt: Attempt, source: SourceState) -> str:
    stage, environment = attempt.stage, workspace.environment
    erased = attempt.backend.ledger.head(ERASED_PEOPLE).manifest
    hashes = any(uses_key(each.masking) for each in stage.definition.columns.values())
    facts = (
        # The connection's settings may hold a password, which a digest would let someone guess.
        stage.model_dump_json(exclude={"connection", "placement"}),
        source.digest,
        {
            name: each.snapshot.manifest and each.snapshot.manifest.rows_id
            for name, each in attempt.inputs.items()
        },
        sorted(attempt.typed_parameters.items()),
        attempt.run.window if stage.per_window else None,
        attempt.zone,
        attempt.bind_mask_key() if hashes else None,
        erased and erased.id,
        (environment.profile, environment.production, environment.engine.type),
        (workspace.whereabouts(environment.scrubber), environment.scrub_patterns),
        installation.as_loaded(),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def reusable_commit(attempt: Attempt, key: str) -> Manifest | None:
    """Give the head, if it has this batch and its files are whole. Running again would replace a lost one."""
    head = attempt.head
    if not head.manifest or head.manifest.reuse_key != key or (head.state.batch and head.state.batch.fresher):
        return None
    try:
        attempt.backend.read(head)
        if batches := [
            each.attachment for each in head.state.quarantine if each.run_id == head.manifest.author
        ]:
            attempt.backend.read_attachments(head.dataset, batches)
    except TerminalError:
        return None
    return head.manifest


def _reads_clock(stage: StagePlan) -> bool:
    parsed = [parse_predicate(text) for text in stage.definition.predicates.values()]
    parsed += [parse_query(stage.sql, stage.pipeline)] if stage.sql else []
    trees = (fix_clock(exp.Paren(this=each.tree.copy())) for each in parsed if each.tree)
    return any(each.freshness for each in stage.definition.checks.values()) or any(
        hole.name == NOW for tree in trees for hole in tree.find_all(exp.Placeholder)
    )
