"""Walks the stages in the order of a run, each over what those before it would have left."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from patternops_core.compiler.project import Compiled, Project, Projects
from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.plan import Plan, StagePlan, dataset_name
from patternops_core.contracts.results import StageResult, StoredColumn
from patternops_core.definition.discovery import pipeline_name
from patternops_core.definition.problems import UsageError, listed, shown_path
from patternops_core.runtime.default_keys import NoKeyError, lacks_key, stored_key, with_default_key, with_key
from patternops_core.runtime.inputs import version_to_read
from patternops_core.services.plan.datasets import DatasetRun, Doubts
from patternops_core.services.plan.differences import Comparison, Difference, schema_changes
from patternops_core.services.plan.dry_run import NO_STATE, DryWorkspace
from patternops_core.services.plan.models import orphaned_models, plan_model, plan_table_access
from patternops_core.services.plan.orphans import claimed_datasets, orphaned
from patternops_core.services.plan.publishing import PublishRun, publications, published_columns
from patternops_core.services.plan.report import DatasetPlan, Effect, Findings, ProjectPlan
from patternops_core.services.plan.stored_rows import StoredRowsAdvice
from patternops_core.services.project.definitions import load, reviewed
from patternops_core.services.project.project_lineage import completions
from patternops_core.versions.commits import batches_of
from patternops_core.versions.time_travel import undone_refusal


def plan_path(path: Path, profile: str | None) -> ProjectPlan:
    """Plan the pipelines at a path, and their readers in the rest of the project."""
    chosen = load(path, profile)
    roots = sorted({plan.environment.root for plan in chosen.plans})
    if len(roots) > 1:
        raise UsageError(f"{listed(map(shown_path, roots))} are projects of their own; give one of them")
    files = Project(roots[0], profile).files_by_name.values() if roots else ()
    return plan_changes(chosen, Projects(profile).compile_all(file for each in files for file in each))


def plan_changes(chosen: Compiled, project: Compiled) -> ProjectPlan:
    """Plan the `chosen` pipelines. `project` has all of their project's."""
    # Importing a `use` stage would leave its bytecode in the project.
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if reviewed(chosen).errors:
            raise chosen.error
    finally:
        sys.dont_write_bytecode = writes_no_bytecode
    if not chosen.plans:
        return ProjectPlan(datasets={})
    with ExitStack() as closers:
        workspace = DryWorkspace(chosen.plans[0].environment, closers)
        found = _Planner(workspace, chosen.plans, project).datasets()
    return ProjectPlan(datasets={name: _redacted(each, workspace) for name, each in found.items()})


class _Planner:
    def __init__(self, workspace: DryWorkspace, chosen: Sequence[Plan], project: Compiled) -> None:
        self._workspace, self._ledger = workspace, workspace.ledger
        self._chosen = {plan.name: plan for plan in chosen}
        self._plans = {plan.name: plan for plan in project.plans} | self._chosen
        self._written: dict[str, StagePlan] = {}
        """Each stage as it was written, without a key that it takes by default."""
        self._unknown_keys: set[str] = set()
        self._broken = {pipeline_name(file) or "": error for file, error in project.errors.items()}
        self._found: dict[str, DatasetPlan] = {}
        self._effects: dict[str, Effect] = {}
        self._blocked: dict[str, str] = {}
        """The refused stage that each one waits for, or itself."""
        self._backfilled: set[str] = set()
        self._doubts = Doubts()

    def datasets(self) -> dict[str, DatasetPlan]:
        order = TopologicalSorter(
            {name: sorted(plan.upstream_pipelines) for name, plan in self._plans.items()}
        )
        for plan in filter(None, map(self._plans.get, order.static_order())):
            is_chosen = plan.name in self._chosen
            for stage in plan.stages.values():
                if is_chosen or any(map(self._has_changed, stage.reads)):
                    found = self._plan_stage(plan, stage)
                    if is_chosen or found.change != "none":
                        self._found[stage.dataset] = found
            for name, reason in plan.left_out.items() if is_chosen else ():
                left_out = f"the profile `{plan.environment.profile}` leaves it out, since {reason}"
                self._found[f"{plan.name}.{name}"] = DatasetPlan(change="none", reasons=(left_out,))
        for dataset, orphan in self._orphans():
            # A `publish` stage may have taken its name.
            if own := self._found.get(dataset):
                orphan = own.model_copy(update={"reasons": (*own.reasons, *orphan.reasons, orphan.fix)})
            self._found[dataset] = orphan
        return self._found | dict(self._broken_readers())

    @cached_property
    def _built(self) -> dict[str, StageResult] | None:
        """Give each stage's last completion. None if the state database cannot be read."""
        workspace = self._workspace
        return (
            None
            if workspace.state_problem and workspace.state_problem != NO_STATE
            else completions(workspace)
        )

    def _has_changed(self, dataset: str) -> bool:
        return dataset in self._found and self._found[dataset].change != "none"

    def _plan_stage(self, plan: Plan, stage: StagePlan) -> DatasetPlan:
        findings = Findings()
        waited_for = [*stage.reads, *(f"{plan.name}.{name}" for name in stage.waits_for)]
        if blocker := next(filter(None, map(self._blocked.get, waited_for)), None):
            findings.inherited.append(f"it waits for {blocker}, which would be refused")
        changed = [name for name in stage.table_writers if self._has_changed(f"{plan.name}.{name}")]
        findings.inherited += [f"it comes after `{name}`, whose table may change" for name in changed]
        plan_table_access(self._workspace, self._chosen, plan, stage, findings, is_blocked=bool(blocker))
        if findings.refusal:
            self._blocked[stage.dataset] = stage.dataset
            return findings.as_plan()
        if stage.model:
            plan_model(self._workspace, stage, self._built, findings)
            self._blocked |= {stage.dataset: blocker} if blocker else {}
            return findings.as_plan()
        findings.effect.rows = bool(changed)
        self._written[stage.dataset], stage = stage, self._keyed(stage, findings)
        if (
            stage.verb == "publish"
            and (blocker or lacks_key(stage))
            and lacks_key(self._written[stage.dataset])
        ):
            return findings.as_plan()  # Nothing tells what it would send, or by which key.
        try:
            with self._workspace.attempt(plan, stage, findings.unknown) as attempt:
                self._choose_versions(plan, attempt, findings)
                (self._publication if stage.verb == "publish" else self._dataset)(plan, attempt, findings)
        except TerminalError as error:
            if all(self._ledger.head(each).state.has_data for each in stage.reads):
                raise
            findings.is_new = not self._ledger.head(stage.dataset).state.has_data
            if plan.name in self._chosen and not blocker:
                findings.refuse(error)
            else:
                findings.unknown.append(f"whether it can run: {error}")
        if plan.environment.policies and (findings.is_new or findings.own or findings.inherited):
            names = listed(each.name for each in plan.environment.policies)
            findings.unknown.append(f"what the policies {names} say, which are asked about real batches")
        self._effects[stage.dataset] = findings.effect
        if findings.refusal or blocker:
            self._blocked[stage.dataset] = blocker or stage.dataset
        return findings.as_plan()

    def _keyed(self, stage: StagePlan, findings: Findings) -> StagePlan:
        """Ask the source for the key that a stage does not state. No row is read."""
        try:
            return with_default_key(self._workspace, self._ledger, stage)
        except StageError as error:
            if isinstance(error, NoKeyError) and self._unknown_keys.isdisjoint(stage.inputs):
                findings.refuse(error)
            else:
                findings.unknown.append(f"what its key is: {error}")
            self._unknown_keys.add(stage.dataset)
            return with_key(stage, stored_key(self._ledger.head(stage.dataset).state))

    def _choose_versions(self, plan: Plan, attempt: Attempt, findings: Findings) -> None:
        """Look for other pipelines' batches. Which window a run asks for is not known."""
        for dataset in (each for each in attempt.stage.reads if not each.startswith(f"{plan.name}.")):
            try:
                version_to_read(self._ledger, plan, attempt.stage, attempt.run, dataset)
            except TerminalError as error:
                if dataset in attempt.stage.window_batches:
                    findings.unknown.append(f"whether its window has a batch; for a run now, {error}")
                else:
                    findings.refuse(error)

    def _dataset(self, plan: Plan, attempt: Attempt, findings: Findings) -> None:
        stage, ledger = attempt.stage, self._ledger
        run = DatasetRun(self._workspace, plan, stage, findings, self._doubts)
        run.migrate(attempt)
        inputs = {name: each.snapshot for name, each in attempt.inputs.items()}
        if undone := undone_refusal(ledger, stage, run.head, inputs):
            findings.refuse(undone)
        before, comparison = (
            run.head.state,
            Comparison(self._workspace, self._written[stage.dataset], run.shapes()),
        )
        last = next(batches_of(ledger, run.head), None) if before.has_data else None
        own = comparison.since(last.definition, last.dataset.partition(".")[0]) if last else Difference()
        columns = run.predict(attempt, other_source_columns=own.other_source_columns)
        advice = StoredRowsAdvice(ledger, plan, stage, findings, self._backfilled)
        if before.has_data:
            self._take(comparison, own, findings)
            is_stale = self._take_columns(comparison, own, findings, before.columns, columns)
            if run.rebuilds and before.awaits_rebuild:
                findings.inherited.append("values that it was made from have been erased or masked")
            rebuilds = run.rebuilds and (is_stale or before.awaits_rebuild)
            if is_stale and not (rebuilds or own.effect) and (followed := self._followed(stage)):
                findings.stored_rows = self._found[followed].stored_rows
                findings.consequences.append(f"its rows change as those of {followed} do")
            else:
                advice.for_dataset(comparison, is_stale=is_stale, rebuilds=rebuilds)
        else:
            findings.is_new, findings.effect = True, Effect(rows=True)
            findings.own.append(f"nothing is stored yet; it {stage.summary}")
            advice.for_new_dataset()
        if run.purge:
            findings.consequences.append("old versions that hold values which are masked now are removed")
        self._note_unknown(stage, findings, {each.name for each in before.columns})
        run.commit(attempt, columns)

    def _publication(self, plan: Plan, attempt: Attempt, findings: Findings) -> None:
        stage, workspace = attempt.stage, self._workspace
        last = next(publications(workspace, stage), None)
        sent = published_columns(attempt, last) if last and last.place == stage.place else None
        if last:
            comparison = Comparison(workspace, self._written[stage.dataset], {})
            own = comparison.since(last.definition or "", (last.stage or "").partition(".")[0])
            self._take(comparison, own, findings)
            changes = schema_changes(sent, attempt.inputs[stage.inputs[0]].columns) if sent else ()
            findings.inherited += [f"in what it sends, {each.words}" for each in changes]
            findings.inherited += [
                f"in what it sends, `{each.source}` is renamed to `{each.name}`"
                for each in sent or ()
                if each.source != each.name
            ]
        elif workspace.state_problem and workspace.store.head(stage.inputs[0]).state.has_data:
            findings.unknown.append(f"what it has published so far: {workspace.state_problem}")
            self._take(Comparison(workspace, self._written[stage.dataset], {}), Difference(), findings)
        else:
            findings.is_new = True
            findings.own.append(f"nothing has been published yet; it {stage.summary}")
        is_complete = stage.inputs[0] not in self._doubts.incomplete
        PublishRun(workspace, attempt, findings, sent, is_complete).carry_out()
        if last:
            windows = (each.window for each in publications(workspace, stage) if each.window)
            StoredRowsAdvice(self._ledger, plan, stage, findings, self._backfilled).for_publication(windows)

    def _take(self, comparison: Comparison, own: Difference, findings: Findings) -> None:
        inherited, reasons = comparison.through_inputs(self._effects)
        findings.own += own.reasons
        findings.inherited += reasons
        findings.effect, findings.sql_diff = findings.effect | own.effect | inherited, own.sql_diff

    def _take_columns(
        self,
        comparison: Comparison,
        own: Difference,
        findings: Findings,
        before: Sequence[StoredColumn],
        after: Sequence[StoredColumn],
    ) -> bool:
        """Add the changes to its columns, and say whether its stored rows would now be made otherwise."""
        stage, effect = comparison.stage, findings.effect
        changes = [] if findings.refusal else list(schema_changes(before, after))
        if stage.sql and stage.dataset in self._doubts.incomplete:
            changes = [each for each in changes if each.kind != "removed"]
        (findings.own if own.reasons else findings.inherited).extend(each.words for each in changes)
        # A reader finds a new class in its own predicted columns, and no value changes with it.
        effect.columns |= {each.column for each in changes if each.kind != "classified"}
        widened = {each.column for each in changes if each.kind == "widened"} - own.effect.columns
        effect.rows |= comparison.decides_rows((effect.columns - widened) & {each.name for each in before})
        return effect.rows or bool(effect.columns - widened - _migrated(stage, before, after))

    def _followed(self, stage: StagePlan) -> str | None:
        """Give the input whose changes an incremental stage takes row by row, if no other one changes."""
        followed = dataset_name(stage.definition.changes or "", stage.pipeline)
        changed = [each for each in stage.reads if self._effects.get(each)]
        return followed if stage.can_rebuild and changed == [followed] and followed in self._found else None

    def _note_unknown(self, stage: StagePlan, findings: Findings, stored: set[str]) -> None:
        definition = stage.definition
        if stage.project:
            findings.unknown.append(f"whether the files of the project `{stage.project.name}` have changed")
        elif code := stage.code or definition.dataframe:
            findings.unknown.append(f"whether the code of `{code}` has changed")
        if definition.connection:
            findings.unknown.append(f"what it would do with `{definition.connection}`, which was not opened")
        declared = [name for name, each in definition.columns.items() if each.mask != "drop"]
        if stored and definition.acquire and (added := [name for name in declared if name not in stored]):
            findings.unknown.append(f"whether the source has {listed(added)}")
        combines_rows = definition.changes and not stage.row_by_row and definition.write.missing != "keep"
        if combines_rows and stored and any(map(self._effects.get, stage.inputs)):
            findings.unknown.append(
                f"whether {definition.changes} loses or changes rows that were counted, which is refused"
            )

    def _orphans(self) -> Iterator[tuple[str, DatasetPlan]]:
        """Give those of the chosen pipelines, and of pipelines that no file has any more."""
        claimed = {name for plan in self._plans.values() for name in claimed_datasets(plan)}
        others = {*self._plans, *self._broken} - self._chosen.keys()
        stages = (stage for plan in self._chosen.values() for stage in plan.stages.values())
        new = [each for each in stages if each.definition.has_dataset and not self._was_stored(each)]
        for dataset in self._workspace.store.datasets():
            pipeline = dataset.partition(".")[0]
            # A file whose name cannot be read may be any pipeline.
            is_elsewhere = pipeline in others or ("" in self._broken and pipeline not in self._chosen)
            if dataset in claimed or is_elsewhere or pipeline.startswith("_"):
                continue
            head = self._ledger.head(dataset)
            if head.state.has_data or head.state.quarantine:
                yield dataset, orphaned(head, new)
        if self._built:
            yield from orphaned_models(self._workspace, self._chosen)

    def _was_stored(self, stage: StagePlan) -> bool:
        names = (stage.dataset, *stage.former_names)
        return any(self._workspace.store.head(name).state.has_data for name in names)

    def _broken_readers(self) -> Iterator[tuple[str, DatasetPlan]]:
        """Give the readers in other pipelines that no longer compile, as when a column of theirs has gone."""
        if not self._broken:
            return
        changed = {name for name in self._found if self._has_changed(name)}
        changed |= {old for name in changed for old in self._ledger.head(name).state.former_names}
        reads: dict[str, set[str]] = {}
        for head in map(self._ledger.head, self._workspace.store.datasets()):
            if head.manifest and head.state.has_data:
                reads[head.dataset] = set(head.manifest.inputs)
        for event in publications(self._workspace):
            reads.setdefault(event.stage or "", set(event.inputs))
        for dataset, inputs in reads.items():
            pipeline = dataset.partition(".")[0]
            if pipeline in self._broken and (read := sorted(inputs & changed)):
                problems = [str(each).partition("\n")[0] for each in self._broken[pipeline].problems]
                reasons = (f"it reads {read[0]}, and its pipeline is not valid", *problems)
                fix = f"bring the pipeline `{pipeline}` in line with the change"
                yield dataset, DatasetPlan(change="refused", reasons=reasons, fix=fix)


def _redacted(found: DatasetPlan, workspace: DryWorkspace) -> DatasetPlan:
    redact = workspace.secrets.redact
    texts = {key: tuple(map(redact, getattr(found, key))) for key in ("reasons", "unknown")}
    return found.model_copy(update={**texts, "fix": found.fix and redact(found.fix)})


def _migrated(stage: StagePlan, before: Sequence[StoredColumn], after: Sequence[StoredColumn]) -> set[str]:
    """Give the acquired columns whose stored values are already as defined, by `remask` or by a rename."""
    stored = {each.name: each for each in before} if stage.definition.acquire else {}
    found = set()
    for new in after:
        old, declared = stored.get(new.name), stage.definition.columns.get(new.name)
        is_alike = old and (old.type, old.mask) == (new.type, new.mask)
        if is_alike and old and declared and not declared.path and (declared.was or old.masked_since):
            found.add(new.name)
    return found
