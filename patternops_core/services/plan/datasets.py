"""Takes a stage that yields a dataset through a run's own steps, with no rows, and notes what comes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Change, Snapshot
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.manifest import DatasetState, LastBatch, Purge, version_of
from patternops_core.contracts.plan import Plan, StagePlan, dataset_name
from patternops_core.contracts.relation import MALFORMED, SOURCE, UNTYPED, Batch
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.fields import uses_key
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.definition.problems import listed
from patternops_core.definition.types import family, widens
from patternops_core.gate.incremental.cursors import Cursor
from patternops_core.gate.maintenance import rename
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.validate.scan import scan_batch
from patternops_core.gate.validate.schema_evolution import evolved_columns, oldest_inputs, with_pasts
from patternops_core.gate.validate.staged import Staged
from patternops_core.intake.parent_columns import inherited_from_parent, parent_columns
from patternops_core.pathway.increments import changed_rows
from patternops_core.pathway.transform import derived_batch, transform_batch, untraced
from patternops_core.policy.governance import detected_after_declaration
from patternops_core.policy.stored_state import declared_masks, terms_of
from patternops_core.registry import providers
from patternops_core.registry.stages import unmet_by_inputs
from patternops_core.runtime.migrating import plan_migration, source_of
from patternops_core.runtime.purging import plan_purge, rebuild_marks
from patternops_core.runtime.related_columns import RelatedColumns
from patternops_core.services.plan.dry_run import DryWorkspace, no_rows
from patternops_core.services.plan.report import Findings
from patternops_core.sql.analysis import WINDOW_PARAMETERS, columns_in, parse_query
from patternops_core.sql.build import select
from patternops_core.sql.lineage import Shape, may_read, trace
from patternops_core.sql.naming import loose_name


@dataclass
class Doubts:
    """What is not known of datasets' columns before they are run."""

    incomplete: set[str] = field(default_factory=set)
    """The datasets that may have more columns than their predicted ones."""
    untyped: set[tuple[str, str]] = field(default_factory=set)
    """The columns whose types only rows can tell, with their datasets."""


@dataclass
class DatasetRun:
    workspace: DryWorkspace
    plan: Plan
    stage: StagePlan
    findings: Findings
    doubts: Doubts
    purge: Purge | None = None
    rebuilds: bool = False
    """Whether an incremental stage would start over from its whole input."""

    @property
    def head(self) -> Snapshot:
        return self.workspace.ledger.head(self.stage.dataset)

    def migrate(self, attempt: Attempt) -> None:
        """Carry out the renames, in memory."""
        findings, backend, dataset = self.findings, attempt.backend, self.stage.dataset
        try:
            attempt = replace(attempt, source=source_of(self.workspace, attempt))
        except StageError as error:
            findings.unknown.append(f"whether its source is still the same: {error}")
        try:
            verdict, others = plan_migration(self.plan, attempt, self.head)
            if verdict.adopt or verdict.rename:
                rename.rename(backend, self.head, others.get(verdict.adopt or "", self.head), verdict.rename)
            if old := verdict.adopt or verdict.release:
                rename.remove(backend, others[old], dataset)
            if verdict.adopt:
                findings.own.append(f"it was {verdict.adopt}, whose rows, progress and receipts carry over")
            for old, new in verdict.rename.items():
                declared = self.stage.definition.columns.get(new)
                reasons = findings.own if declared and declared.was else findings.inherited
                reasons.append(f"the column `{old}` is renamed to `{new}`")
            if verdict.change == "migrate":
                findings.stored_rows = "migrated"
            self.purge = plan_purge(replace(attempt, head=self.head), self.head)
        except TerminalError as error:
            findings.refuse(error)
            # The rest of the plan is still about the rows that it would take over.
            holders = [
                each for each in map(backend.ledger.head, self.stage.former_names) if each.state.has_data
            ]
            if holders and not self.head.state.has_data:
                rename.rename(backend, self.head, holders[0], {})

    def predict(self, attempt: Attempt, *, other_source_columns: bool) -> tuple[StoredColumn, ...]:
        """Give the columns that the dataset would have, or as many as are known if it is refused."""
        stage, attempt = self.stage, replace(attempt, head=self.head)
        expected = self._expected(other_source_columns=other_source_columns)
        try:
            batch = self._of_sql(attempt) if stage.sql else self._of_columns(attempt, expected)
            staged = self._with_detected(scan_batch(attempt, batch))
            if stage.definition.cursor and stage.definition.acquire and stage.definition.acquire.incremental:
                Cursor(attempt, stage.definition.acquire.incremental, staged)
            kept = DatasetState() if stage.definition.write_mode == "replace" else self.head.state
            columns = evolved_columns(attempt, staged, kept)
        except TerminalError as error:
            self._report(attempt, error)
            if stage.sql and not stage.columns_complete:
                self.doubts.incomplete.add(stage.dataset)
            return expected + self._history_columns()
        self._review_on_engine(attempt)
        self._note_overflow(columns, kept)
        return self._without_guesses(columns)

    def commit(self, attempt: Attempt, columns: Sequence[StoredColumn]) -> None:
        """Leave the dataset as its readers would find it, in memory."""
        stage, head, before = self.stage.definition, self.head, self.head.state
        # As an amendment it is no batch, so that it does not count among the windows that have been run.
        amendment = Amendment(head, "maintenance")
        manifest, replaces = amendment.manifest(before, ""), stage.write_mode == "replace"
        version, is_rebuilt = version_of(manifest.id), replaces or self.rebuilds or not before.total_rows
        key_ids = [each.mask_key_id for each in attempt.inputs.values()]
        if any(uses_key(each.masking) for each in stage.columns.values()):
            key_ids.insert(0, attempt.bind_mask_key())
        hashes = any(uses_key(each.mask) for each in columns)
        former = {
            name: (*before.former_columns.get(name, ()), *old)
            for name, old in self.stage.renamed_columns.items()
        }
        state = {
            "origin": before.origin or manifest.id,
            "removed": False,
            "renamed_to": None,
            "mode": stage.write_mode,
            "terms": terms_of(stage),
            "columns": with_pasts(columns, before, version),
            "former_columns": before.former_columns | former,
            "has_source": stage.acquire is not None,
            "masks": declared_masks(stage),
            "mask_key_id": next(filter(None, key_ids), before.mask_key_id) if hashes else None,
            "batch": LastBatch(run_id=attempt.run.id, version=version, now=attempt.run.now)
            if replaces
            else None,
            "oldest_inputs": oldest_inputs(attempt, DatasetState() if is_rebuilt else before),
        }
        run = {"mode": stage.write_mode, "run_id": attempt.run.id, "window": attempt.run.window}
        backend = attempt.backend
        backend.commit(
            head, manifest.model_copy(update={**run, "state": before.model_copy(update=state)}), Change()
        )
        if self.purge and self.purge.masks:
            for other, mark in rebuild_marks(backend, RelatedColumns(backend), head.dataset, self.purge):
                if mark:
                    backend.commit(other, mark, Change())

    def shapes(self) -> dict[str, Shape]:
        heads = map(self.workspace.ledger.head, self.stage.inputs)
        return {
            each.dataset: Shape.of(each.dataset, (one.name for one in each.state.columns)) for each in heads
        }

    def _expected(self, *, other_source_columns: bool) -> tuple[StoredColumn, ...]:
        """Give the columns that the definition and the stored rows lead one to expect, without the SQL."""
        stage, state = self.stage.definition, self.head.state
        stored = {each.name: each for each in state.columns}
        taken = {
            loose_name(alias)
            for name, each in stage.columns.items()
            for alias in (name, *each.was, *([each.source] if each.source and not each.path else []))
        }
        found = {
            name: each
            for name, each in ({} if self.stage.columns_complete else stored).items()
            if taken.isdisjoint(map(loose_name, (name, state.source_names.get(name, name))))
        }
        is_open = not (stage.acquire and stored) or other_source_columns
        if is_open and not (self.stage.sql or self.stage.columns_complete):
            self.doubts.incomplete.add(self.stage.dataset)
            named = {*stage.named_columns}.union(*map(columns_in, stage.predicates.values())) - {SOURCE}
            for name in sorted(named - found.keys()):
                found[name] = StoredColumn(name=name, type="text", settled=False)
        for each in self.stage.columns:
            old = stored.get(each.name, StoredColumn(name=each.name, type="text", settled=False))
            typed = {"type": each.type, "settled": True, "mask": each.mask} if each.type else {}
            found[each.name] = old.model_copy(update={**typed, "classes": each.classes or old.classes})
        if "history" in (stage.write_mode, state.mode):
            found = {name: each for name, each in found.items() if name not in HISTORY_COLUMNS}
        self.doubts.untyped |= {
            (self.stage.dataset, name)
            for name, each in found.items()
            if not (each.settled or name in stored or self.stage.sql)
        }
        order = {name: at for at, name in enumerate(stored)}
        return tuple(sorted(found.values(), key=lambda each: order.get(each.name, len(order))))

    def _with_detected(self, staged: Staged) -> Staged:
        """Take it that personal data is found again where it was found before."""
        declared, columns = self.stage.definition.columns, dict(staged.columns)
        for old in () if self.stage.sql else self.head.state.columns:
            if old.name in columns:
                found = detected_after_declaration(declared.get(old.name), old.detected, traced=False)
                columns[old.name] = columns[old.name].with_detected(*found)
        return replace(staged, columns=columns)

    def _history_columns(self) -> tuple[StoredColumn, ...]:
        names = HISTORY_COLUMNS if self.stage.definition.write_mode == "history" else ()
        return tuple(StoredColumn(name=name, type="timestamp") for name in names)

    def _of_sql(self, attempt: Attempt) -> Batch:
        stage, state = self.stage, attempt.head.state
        if changes := stage.definition.changes:
            source = attempt.inputs[dataset_name(changes, stage.pipeline)].snapshot
            # With no rows to count, an input is seen to have lost some only where that is certain. Whether
            # an erasure has been followed cannot be told that way.
            if source.state.rows_erased and len(stage.inputs) > 1 and not state.awaits_rebuild:
                self.findings.unknown.append(f"whether it has followed the erasures in {source.dataset}")
                attempt = replace(attempt, head=Snapshot(stage.dataset, None))
            self.rebuilds = changed_rows(attempt)[1].rebuilds
        return transform_batch(attempt, stage.sql or "")[0]

    def _of_columns(self, attempt: Attempt, expected: Sequence[StoredColumn]) -> Batch:
        """Stand in for a source or for outside code, which is taken to give the columns that it has given."""
        stage, backend = self.stage.definition, attempt.backend
        types = {each.name: each.type for each in expected} | {
            name: each.type for name, each in stage.columns.items()
        }
        untyped = {
            each.name: UNTYPED for each in expected if not each.settled and each.name not in stage.columns
        }
        if stage.acquire:
            types = {name: each.type for name, each in parent_columns(attempt).items()} | types
            empty = no_rows(backend, types | {SOURCE: "text", MALFORMED: "boolean"})
            return Batch(empty, attempt.zone, untyped, inherited_from_parent(attempt))
        read = [each.name for dataset in self.stage.inputs for each in attempt.inputs[dataset].columns]
        if unmet := list(unmet_by_inputs(str(stage.use), self.stage.metadata, read)):
            raise TerminalError(". ".join(unmet))
        if not types:
            return Batch(no_rows(backend, {SOURCE: "text", MALFORMED: "boolean"}), attempt.zone)
        names = [(name in stage.columns and stage.columns[name].source) or name for name in types]
        rows = select([exp.Star()], no_rows(backend, types))
        batch = derived_batch(attempt, rows, "the stage", names, untraced(attempt, names))
        return replace(batch, source_types=untyped)

    def _report(self, attempt: Attempt, error: TerminalError) -> None:
        """Refuse, unless the error may come only of what is not known yet."""
        stage, message = self.stage, str(error)
        incomplete = [each for each in stage.reads if each in self.doubts.incomplete]
        doubted = incomplete if "column" in message else []
        if stage.sql and (tree := parse_query(stage.sql, stage.pipeline).tree):
            shape, certain = trace(tree, self._open_shapes())
            guessed = [
                each for each, name in self.doubts.untyped if each in stage.inputs and may_read(tree, name)
            ]
            if message.startswith("the SQL cannot run"):
                issues = certain or trace(tree, self.shapes())[1]
                message = issues[0].message + self._about_sources(attempt) if issues else message
                doubted = [] if certain else incomplete if issues else guessed
            else:
                doubted = (doubted if stage.referenced or not shape.complete else []) or guessed
        if not doubted:
            self.findings.refuse(message)
            return
        self.findings.unknown.append(
            f"whether it can run, since only a run tells all columns of {', '.join(sorted({*doubted}))}; "
            f"with those that are known: {message.partition('; use one of')[0]}"
        )
        self.doubts.untyped |= {(stage.dataset, each.name) for each in stage.columns if not each.type}

    def _open_shapes(self) -> dict[str, Shape]:
        """As `shapes`, but an input may have further columns where that is in doubt."""
        shapes = self.shapes().items()
        return {name: replace(each, complete=name not in self.doubts.incomplete) for name, each in shapes}

    def _about_sources(self, attempt: Attempt) -> str:
        sources = [name for name in self.stage.inputs if attempt.inputs[name].snapshot.state.has_source]
        if not sources or self.doubts.incomplete.issuperset(sources):
            return ""
        return f" (if the source of {sources[0]} has gained it, declare it under that stage's `columns`)"

    def _without_guesses(self, columns: Sequence[StoredColumn]) -> tuple[StoredColumn, ...]:
        """Pass the inputs' doubts on. A type that was computed from a guess is one too."""
        stage, doubts = self.stage, self.doubts
        tree = parse_query(stage.sql, stage.pipeline).tree if stage.sql else None
        if tree is None:
            return tuple(columns)
        is_open = not (stage.columns_complete or doubts.incomplete.isdisjoint(stage.inputs))
        if is_open and not trace(tree, self._open_shapes())[0].complete:
            doubts.incomplete.add(stage.dataset)
        guesses = {f"{dataset}.{name}" for dataset, name in doubts.untyped}
        undeclared = (each for each in columns if each.name not in stage.definition.columns)
        guessed = {each.name for each in undeclared if guesses & {*each.origins}}
        doubts.untyped |= {(stage.dataset, name) for name in guessed}
        unsettled = {"type": "text", "settled": False}
        return tuple(each.model_copy(update=unsettled) if each.name in guessed else each for each in columns)

    def _review_on_engine(self, attempt: Attempt) -> None:
        """Ask the profile's engine again, with the types that validation could not know."""
        stage = self.stage
        if not stage.sql or (stage.strategy and stage.strategy.kind == "dataframe"):
            return
        tables = {
            name: {each.name: each.type if each.settled else None for each in attempt.inputs[name].columns}
            for name in stage.inputs
        }
        parameters = {name: each.type for name, each in self.plan.definition.parameters.items()}
        parameters |= dict.fromkeys(WINDOW_PARAMETERS, "timestamp")
        engine = providers.described("engine", self.plan.environment.engine.type)
        tree = parse_query(stage.sql, stage.pipeline).tree
        assert tree is not None
        for _, message in engine.review_sql(tree, tables, parameters):
            self.findings.refuse(message)

    def _note_overflow(self, columns: Sequence[StoredColumn], kept: DatasetState) -> None:
        types = {each.name: each.type for each in kept.columns if each.settled and kept.total_rows}
        wider = [each for each in columns if each.name in types and widens(types[each.name], each.type)]
        if wider:
            self.findings.stored_rows = "migrated"
        if decimals := [each.name for each in wider if family(each.type) == "decimal"]:
            self.findings.unknown.append(
                f"whether every stored value of {listed(decimals)} fits its new type"
            )
