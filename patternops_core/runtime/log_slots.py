"""Which slot of a change log each stage reads through, and which positions hold a slot back."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name

from patternops_core.contracts.change_log import SLOT_PREFIX
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.manifest import LogPosition
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.registry import providers
from patternops_core.runtime.workspace import Workspace

_LONGEST_NAME = 40  # With the prefix and the digest, PostgreSQL's 63.


@dataclass(frozen=True)
class UsedSlot:
    name: str
    connection: Binding
    tables: list[tuple[str, str | None]]
    """Each table that is read through it, with its position if it has one."""


@dataclass(frozen=True)
class LogSlots:
    workspace: Workspace
    plan: Plan

    @property
    def stages(self) -> list[StagePlan]:
        return [each for each in self.plan.stages.values() if each.definition.reads_log and each.connection]

    def position(self, stage: StagePlan) -> LogPosition | None:
        """Give a stage's committed position. Until its first run after a rename, that has its former name."""
        heads = map(self.workspace.store.head, (stage.dataset, *stage.former_names))
        found = next(filter(None, (head.state.progress.log for head in heads)), None)
        assert stage.connection
        # A connection that the profile no longer has is taken to have been renamed.
        others = self.plan.environment.connections.keys() - {stage.connection.name}
        return None if found and found.connection in others else found

    def slot_of(self, stage: StagePlan) -> str:
        """Give the slot that the stage or a sibling reads already, so that it outlasts a rename."""
        sharing = (each for each in self.stages if each.connection == stage.connection)
        known = next(filter(None, map(self.position, (stage, *sharing))), None)
        return known.slot if known else self._new_slot(stage)

    def used(self) -> list[UsedSlot]:
        found: dict[str, UsedSlot] = {}
        for stage in self.stages:
            assert stage.connection
            assert stage.definition.acquire
            position = self.position(stage)
            name = position.slot if position else self.slot_of(stage)
            slot = found.setdefault(name, UsedSlot(name, stage.connection, []))
            slot.tables.append((stage.definition.acquire.object, position.at if position else None))
        return list(found.values())

    def positions_in(self, slot: str) -> list[str]:
        """A stage that has left the pipeline holds nothing back. If it returns, it is told of the gap."""
        return [each.at for each in map(self.position, self.stages) if each and each.slot == slot]

    def _new_slot(self, stage: StagePlan) -> str:
        """Name a slot for the store too, so that a developer's run takes no changes from production's."""
        assert stage.connection
        workspace, (kind, keeper) = self.workspace, self.plan.environment.keeper
        store: object = str(workspace.site.home)
        with suppress(ValueError, LookupError):
            if locator := providers.described(kind, keeper.type).locator:
                options = workspace.secrets.resolve(keeper.options)
                place = resolve_name(locator)(options, workspace.site, self.plan.name)
                store = place.namespace, place.name
        digest = hashlib.sha256(ascii((store, stage.connection.name)).encode()).hexdigest()
        return f"{SLOT_PREFIX}{self.plan.name[:_LONGEST_NAME]}_{digest[:8]}"
