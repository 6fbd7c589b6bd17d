"""Reads datasets from another profile's store, and writes nothing there."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from typing import cast as as_a

from sqlglot import exp

from patternops_core import disk
from patternops_core.compiler.bindings import EMBEDDED_ENGINE
from patternops_core.compiler.environment import load_settings
from patternops_core.contracts.attempt import Input
from patternops_core.contracts.backend import Backend, Engine, FileStore, ReadsOtherStores, Snapshot
from patternops_core.contracts.errors import GovernanceDenialError, TerminalError
from patternops_core.contracts.manifest import row_types
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.relation import Relation
from patternops_core.definition.problems import UsageError, listed
from patternops_core.gate.governance.enforce import governed_columns
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.build import cast, column, named, select
from patternops_core.sql.lineage import may_read


class OtherProfile:
    """What it opens lasts until `closers` closes."""

    def __init__(self, own: Workspace, name: str, closers: ExitStack) -> None:
        self._own, self.name, self._closers = own, name, closers
        self._environment = environment = load_settings(own.environment.root, name).environment
        self.workspace = Workspace(environment)
        self.workspace.secrets = own.secrets  # So that the attempt keeps them out of its messages.
        self.ledger = self.workspace.store
        self._files = as_a(FileStore, self.ledger) if environment.store else None
        if name == own.environment.profile or self._shares_store():
            raise UsageError(
                f"the profile `{name}` has the store that is in use; choose another with `--profile`, and "
                "unset PATTERNOPS_HOME"
            )

    def governed(self, snapshot: Snapshot, declared: Mapping[str, str]) -> Snapshot:
        """Add the classes that today's definitions give. Their origins are not in the reader's own store."""
        assert snapshot.manifest
        state = snapshot.state.model_copy(
            update={"columns": governed_columns(declared, self.ledger, snapshot)}
        )
        return replace(snapshot, manifest=snapshot.manifest.model_copy(update={"state": state}))

    def barred_columns(self, snapshot: Snapshot) -> dict[str, list[str]]:
        """Give the columns that must not leave the profile, each with the classes that bar it."""
        cleared = set(self._environment.cleared_for_defer)
        columns = snapshot.state.columns if self._environment.production else ()
        return {each.name: sorted(barring) for each in columns if (barring := set(each.classes) - cleared)}

    def refusal(self, snapshot: Snapshot, names: Collection[str]) -> GovernanceDenialError:
        classes = sorted({each for name in names for each in self.barred_columns(snapshot)[name]})
        return GovernanceDenialError(
            f"{listed(names)} of {snapshot.dataset} in the profile `{self.name}` is {listed(classes)} and "
            f"not masked; leave it out or, if other profiles may read it, give `{self.name}` "
            f"`cleared_for_defer: [{', '.join(classes)}]`"
        )

    def read(self, reader: Backend, snapshot: Snapshot) -> Relation:
        """Barred columns are NULL, and their values are never read."""
        if snapshot.state.in_place:
            raise TerminalError(
                f"{snapshot.dataset} stores no rows in `{self.name}` either; run that stage here"
            )
        types, barred = row_types(snapshot.state), self.barred_columns(snapshot)

        def allowed(rows: Relation) -> exp.Query:
            values = (exp.null() if name in barred else column(name) for name in types)
            return select(map(named, map(cast, values, types.values()), types), rows)

        rows = (
            reader.read_from(self._files, snapshot)
            if self._files and isinstance(reader, ReadsOtherStores)
            else None
        )
        rows = rows or reader.load(self._backend.stream(allowed(self._backend.read(snapshot))))
        untyped = frozenset(each.name for each in snapshot.state.columns if not each.settled)
        return replace(reader.view(allowed(rows), list(types)), untyped=untyped)

    def refuse_shared_destination(self, stage: StagePlan) -> None:
        """A trial must not overwrite what the other profile has published."""
        own = stage.connection if stage.sends else None
        theirs = self._environment.connections.get(own.name) if own else None
        is_built_in = own and not theirs and own.name not in self._own.environment.connections
        if own and (is_built_in or (theirs and (theirs.type, theirs.options) == (own.type, own.options))):
            harm = (
                f"`{self.name}` publishes to the same `{own.name}`, so this would overwrite its rows"
                if stage.verb == "publish"
                else f"`{self.name}` has the same `{own.name}`, which this stage's function may change"
            )
            raise TerminalError(
                f"{harm}; give this profile a connection `{own.name}` of its own, or leave this stage out"
            )

    def refuse_shared_models(self, stage: StagePlan) -> None:
        """A trial must not rebuild the other profile's models."""
        assert stage.project
        other, name = self._environment, stage.project.name
        theirs = [other.projects.get(name), stage.connection and other.connections.get(stage.connection.name)]
        settings = [each and (each.type, each.options) for each in (*theirs, stage.project, stage.connection)]
        if settings[:2] == settings[2:]:
            raise TerminalError(
                f"`{self.name}` builds the project `{name}` in the same place, so this would overwrite its "
                "tables; give this profile's project a `schema` or a `target` of its own"
            )

    def as_input(self, reader: Backend, stage: StagePlan, snapshot: Snapshot) -> Input:
        if not snapshot.state.has_data:
            raise TerminalError(
                f"it reads {snapshot.dataset}, which has no data here or in `{self.name}`; run that stage "
                "first"
            )
        if stage.sends:
            sent = "published" if stage.verb == "publish" else "given to a stage with a `connection`"
            raise TerminalError(
                f"only this profile's own datasets are {sent}; run {snapshot.dataset} here, or leave "
                "this stage out"
            )
        snapshot = self.governed(snapshot, stage.upstream_classes)
        if needed := [
            name for name in self.barred_columns(snapshot) if _needs(stage, snapshot.dataset, name)
        ]:
            raise self.refusal(snapshot, needed)
        assert snapshot.manifest
        rows = self.read(reader, snapshot)
        if not stage.sql:  # Outside code is streamed its inputs, which a back end does only of what it holds.
            rows = replace(reader.stage(select(rows.columns, rows)), untyped=rows.untyped)
        return Input(snapshot, rows, snapshot.manifest.version, self.name)

    @cached_property
    def _backend(self) -> Backend:
        if not self._files:
            return self._closers.enter_context(self.workspace.backend())
        # The other profile's own engine would keep its scratch files in that profile's home.
        self._own.make_home()
        scratch = self._closers.enter_context(disk.scratch_folder(self._own.site.home / "scratch"))
        engine: Engine = self._own.create("engine", EMBEDDED_ENGINE)
        return self._closers.enter_context(closing(engine.open(self._files, scratch, "UTC")))

    def _shares_store(self) -> bool:
        own = self._own
        return (
            bool(self._files and own.environment.store)
            and as_a(FileStore, own.store).location == as_a(FileStore, self.ledger).location
        )


def _needs(stage: StagePlan, dataset: str, name: str) -> bool:
    targets = (each.references.in_ for each in stage.definition.checks.values() if each.references)
    if dataset in stage.referenced and any(each.rpartition(".")[2] == name for each in targets):
        return True
    tree = parse_query(stage.sql, stage.pipeline).tree if stage.sql else None
    return dataset in stage.inputs and (tree is None or may_read(tree, name))
