"""Gives a `merge` or a `history` with no key that of its source table, or of the dataset it publishes."""

from collections.abc import Sequence

from patternops_core.contracts.backend import Ledger
from patternops_core.contracts.connection import KeyedSource
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import DatasetState
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.naming import locate_columns


class NoKeyError(TerminalError):
    """The source was reached, and has no key that will do."""


def lacks_key(stage: StagePlan) -> bool:
    definition = stage.definition
    write = definition.publish.write if definition.publish else definition.write
    return write.mode in ("merge", "history") and not write.key


def with_key(stage: StagePlan, key: Sequence[str]) -> StagePlan:
    definition, publish = stage.definition, stage.definition.publish
    write = {"write": (publish or definition).write.model_copy(update={"key": tuple(key)})}
    changed = {"publish": publish.model_copy(update=write)} if publish else write
    return stage.model_copy(update={"definition": definition.model_copy(update=changed)})


def stored_key(state: DatasetState) -> list[str]:
    return [name for name in state.terms.get("write.key", "").split(", ") if name]


def published_key(dataset: str, state: DatasetState) -> list[str]:
    if state.has_data and not stored_key(state):
        raise NoKeyError(f"{dataset} has no key to merge by; give this stage's `write` a `key`")
    return [*stored_key(state), *(HISTORY_COLUMNS[:1] if state.mode == "history" else ())]


def with_default_key(
    workspace: Workspace, ledger: Ledger, stage: StagePlan, *, replaying: bool = False
) -> StagePlan:
    """A replay takes the key that the stored rows have, and so needs no source."""
    if not lacks_key(stage):
        return stage
    if stage.definition.publish:
        return with_key(stage, published_key(stage.inputs[0], ledger.head(stage.inputs[0]).state))
    assert stage.connection
    stored = stored_key(ledger.head(stage.dataset).state) if replaying else []
    return with_key(
        stage, stored or source_key(workspace.create("connection", stage.connection), ledger, stage)
    )


def source_key(source: KeyedSource, ledger: Ledger, stage: StagePlan) -> list[str]:
    """Give the stage's names for its table's primary key."""
    definition, acquire = stage.definition, stage.definition.acquire
    assert acquire
    (names, key), where = source.primary_key(acquire.object), f"`{acquire.object}`"
    if not key or not set(key) <= set(names):
        raise NoKeyError(
            f"{where} has no primary key; name the columns that tell its rows apart in `write.key`"
        )
    known = ledger.head(stage.dataset).state.source_names
    found = locate_columns(definition, names, where, may_lack=definition.columns, known=known)
    columns = {names[origin.index]: name for name, origin in found.items() if not origin.steps}
    for each in key:
        declared = definition.columns.get(columns.get(each, ""))
        if each not in columns or (declared and declared.masking not in (None, "hash")):
            raise NoKeyError(
                f"`{each}` is in the primary key of {where}, so it must be kept, and masked by `hash` if at "
                "all; do that, or give another `write.key`"
            )
    return [columns[each] for each in key]
