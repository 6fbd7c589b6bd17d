"""A workspace in which the runtime's own code can run without a trace.

It has the store's real manifests, but every dataset is empty, the engine is an in-memory DuckDB whatever
the profile's is, and commits stay in memory.
"""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, cast

from sqlglot import exp

from patternops_core.compiler.bindings import EMBEDDED_ENGINE, EMBEDDED_STORE
from patternops_core.contracts.attempt import Attempt, Input, Run, Scrubbing
from patternops_core.contracts.backend import Backend, Change, Ledger, Snapshot
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.governance import Governance
from patternops_core.contracts.manifest import ERASED_PEOPLE, Manifest, row_types
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.scaling import Size
from patternops_core.echo.audit import AuditLog
from patternops_core.echo.database import Database
from patternops_core.gate.governance.suppression import LIST_COLUMNS
from patternops_core.gate.quarantine.store import read_quarantine
from patternops_core.policy.windows import last_complete_window
from patternops_core.runtime.attempts import open_attempt
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.definitions import ProjectDefinitions
from patternops_core.runtime.reading import as_input
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.engine_plans import values_now
from patternops_core.sql import build

NO_STATE = "there is no state database here"


class DryLedger:
    """The store's commits, and on top of them those that a run would make."""

    def __init__(self, stored: Ledger) -> None:
        self._stored = stored
        self._heads: dict[str, Snapshot] = {}
        self._parents: dict[int, Manifest | None] = {}
        """By the id of each commit that exists only here."""

    def commit(self, head: Snapshot, manifest: Manifest) -> None:
        self._heads[head.dataset] = Snapshot(head.dataset, manifest)
        self._parents[manifest.id] = head.manifest

    def hide(self, dataset: str) -> None:
        self._heads[dataset] = Snapshot(dataset, None)

    def datasets(self) -> list[str]:
        return sorted(
            {*self._stored.datasets(), *(key for key, each in self._heads.items() if each.manifest)}
        )

    def head(self, dataset: str) -> Snapshot:
        if dataset not in self._heads:
            self._heads[dataset] = self._stored.head(dataset)
        return self._heads[dataset]

    def find(self, dataset: str, key: str) -> Snapshot | None:
        return self._stored.find(dataset, key)

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        latest = self.head(dataset).manifest
        if not (latest and manifest_id in self._parents):
            return self._stored.at(dataset, manifest_id)
        return next(
            (Snapshot(dataset, each) for each in self.history(latest) if each.id == manifest_id), None
        )

    def history(self, latest: Manifest) -> Iterator[Manifest]:
        each: Manifest | None = latest
        while each and each.id in self._parents:
            yield each
            each = self._parents[each.id]
        if each:
            yield from self._stored.history(each)

    def drop_checkpoints(self, dataset: str) -> None:
        pass

    def prune(self, dataset: str, before: datetime) -> int:
        return 0


class _DryBackend:
    """Passes queries on to a session that cannot reach the store."""

    def __init__(self, session: Backend, ledger: DryLedger) -> None:
        self._session, self.ledger = session, ledger

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        return no_rows(self._session, row_types(snapshot.state))

    def read_attachments(self, dataset: str, names: Sequence[str]) -> Relation:
        if dataset == ERASED_PEOPLE:
            return no_rows(self._session, dict.fromkeys(LIST_COLUMNS, "text"))
        return read_quarantine(self._session, Snapshot(dataset, None))

    def commit(self, head: Snapshot, manifest: Manifest, change: Change) -> None:
        self.ledger.commit(head, manifest)


def no_rows(backend: Backend, types: Mapping[str, str]) -> Relation:
    nulls = [build.named(build.cast(exp.null(), type_), name) for name, type_ in types.items()]
    return backend.stage(exp.Select(expressions=nulls).where(exp.false()))


class DryWorkspace(Workspace):
    def __init__(self, environment: Environment, closers: ExitStack) -> None:
        super().__init__(environment)
        folder = closers.enter_context(tempfile.TemporaryDirectory(prefix="patternops-plan-"))
        apart = {"home": folder, "engine": EMBEDDED_ENGINE, "store": EMBEDDED_STORE}
        self._sandbox = Workspace(environment.model_copy(update=apart), keep_alive=closers)
        self._definitions = ProjectDefinitions(environment)
        self.dry_ledger = DryLedger(self.store)

    @property
    def ledger(self) -> Ledger:
        return cast(Ledger, self.dry_ledger)

    @cached_property
    def state(self) -> Database:
        if self.state_problem:
            raise TerminalError(self.state_problem)
        return Database(self.state_url, migrates=False)

    @cached_property
    def state_problem(self) -> str | None:
        """Why the state database cannot be read. It is tried once, since a server may be slow to fail."""
        try:
            if not self.has_state:
                return NO_STATE
            AuditLog(Database(self.state_url, migrates=False), self.store).definition("")
        except StageError as error:
            return str(error)
        return None

    @property
    def governance(self) -> Governance:
        """No policy is asked, since it would be told of counts and checks that are not real."""
        return replace(super().governance, policies={})

    def make_home(self) -> None:
        pass

    def scrubbing(self, backend: Backend) -> Scrubbing:
        return Scrubbing(self.environment.scrubber, self.environment.scrub_patterns, lambda text: text)

    @contextmanager
    def backend(self, zone: str = "UTC", size: Size | None = None) -> Iterator[Backend]:
        with self._sandbox.backend(zone) as session:
            yield cast(Backend, _DryBackend(session, self.dry_ledger))

    def mask_key(self) -> bytes:
        return self._mask_key[0]

    @cached_property
    def _mask_key(self) -> tuple[bytes, str | None]:
        """The key that a run would use, or a stand-in with the reason. A first run would generate one."""
        file = self.site.home / "mask.key"
        try:
            key = self.given_mask_key() or (file.read_text().strip() if file.exists() else None)
        except (StageError, OSError) as error:
            self.dry_ledger.hide(ERASED_PEOPLE)
            return secrets.token_bytes(32), str(error)
        return (os.fsencode(key) if key else secrets.token_bytes(32)), None

    @contextmanager
    def attempt(self, plan: Plan, stage: StagePlan, unknown: list[str]) -> Iterator[Attempt]:
        """Open the attempt of a run started now. What cannot be known here is added to `unknown`."""
        now, deadline, key_problem = datetime.now(UTC), Deadline(None), self._mask_key[1]
        run = Run(plan.name, f"plan-{secrets.token_hex(8)}", last_complete_window(plan.windows, now), now, {})

        def open_inputs(backend: Backend) -> dict[str, Input]:
            heads = (_as_if_stored(self.ledger.head(dataset)) for dataset in stage.reads)
            return {head.dataset: as_input(self, deadline, backend, None, head) for head in heads}

        zone = plan.definition.schedule.timezone
        with open_attempt(self, stage, run, zone, values_now(plan), deadline, open_inputs) as opened:

            def stored_key_id() -> str:
                unknown.append(f"whether the mask key is that of the stored hashes: {key_problem}")
                names = (stage.dataset, *stage.former_names, *stage.reads)
                states = [self.ledger.head(name).state for name in names]
                ids = (id_ for each in states for id_ in (each.mask_key_id, each.progress.digest_key_id))
                return next(filter(None, ids), "") if opened.bind_mask_key() else ""

            bind = stored_key_id if key_problem else opened.bind_mask_key
            yield replace(opened, definitions=self._definitions, bind_mask_key=bind)


def _as_if_stored(head: Snapshot) -> Snapshot:
    """A dataset that is left in place would else be read from its source."""
    if not (head.manifest and head.state.in_place):
        return head
    state = head.state.model_copy(update={"in_place": None})
    return replace(head, manifest=head.manifest.model_copy(update={"state": state}))
