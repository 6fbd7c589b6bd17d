"""One attempt at one stage: choose its handler, open the engine, get the rows, and commit or publish them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from patternops_core.contracts.attempt import Attempt, Input, Run
from patternops_core.contracts.audit import Act
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.errors import (
    CommitConflictError,
    GovernanceDenialError,
    QualityBreachError,
    StageError,
    TerminalError,
)
from patternops_core.contracts.manifest import Manifest, QuarantineBatch
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import CheckResult, Counts, ProjectBuild, StoredColumn
from patternops_core.echo.journal import Journal
from patternops_core.gate.commit import commit, commit_again, earlier_commit
from patternops_core.gate.maintenance.rename import restore_fresher
from patternops_core.gate.quarantine.replay import replay_candidate
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.runtime.attempts import open_attempt
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.default_keys import with_default_key
from patternops_core.runtime.deferring import OtherProfile
from patternops_core.runtime.handlers.choice import Producer, Publisher, handler_for
from patternops_core.runtime.handlers.derive import PassThrough
from patternops_core.runtime.handlers.models import BuildInWarehouse
from patternops_core.runtime.inputs import version_to_read
from patternops_core.runtime.migrating import migrate, source_of
from patternops_core.runtime.orphaned_models import refuse_orphaned_table
from patternops_core.runtime.outcomes import keep_profile, repeat_records, share_sample, stage_event
from patternops_core.runtime.purging import finish_purge, plan_purge
from patternops_core.runtime.reading import as_input
from patternops_core.runtime.request import RunRequest, typed_parameters
from patternops_core.runtime.reuse import Repeatable, may_be_reused, reusable_commit, reuse_key
from patternops_core.runtime.sizing import Sizer
from patternops_core.runtime.table_access import TableAccess
from patternops_core.runtime.table_classes import inheritance_of, record_publication
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.binding import NOW
from patternops_core.versions.time_travel import undone_refusal

log = logging.getLogger("patternops")


@dataclass
class Findings:
    """What is known of an attempt so far. It outlives an error, so that a failure can be reported with it."""

    counts: Counts = field(default_factory=Counts)
    checks: tuple[CheckResult, ...] = ()
    inputs: dict[str, int] = field(default_factory=dict)
    columns_read: dict[str, tuple[StoredColumn, ...]] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    manifest: Manifest | None = None
    delivered_before: bool = False
    columns: tuple[StoredColumn, ...] = ()
    """Of a model's table. Those of a dataset are in the manifest, as is its `build`."""
    build: ProjectBuild | None = None

    def warn(self, message: str) -> None:
        self.warnings[message] = None


@dataclass(frozen=True)
class Lifecycle:
    plan: Plan
    stage: StagePlan
    run: Run
    request: RunRequest
    attempt_id: str
    workspace: Workspace
    journal: Journal
    findings: Findings
    sizer: Sizer

    def carry_out(self, *, pass_through: bool = False) -> None:
        self.workspace.audit.keep_definition(self.stage.fingerprint, self.stage.meaning)
        if self.stage.model:
            self._build_model()
            return
        stage = with_default_key(
            self.workspace, self.workspace.store, self.stage, replaying=bool(self.request.replay)
        )
        replace(self, stage=stage)._carry_out(pass_through)

    def _carry_out(self, pass_through: bool) -> None:
        try:
            if self.request.replay:
                self._replay(*self.request.replay)
                return
            refuse_orphaned_table(self.workspace, self.plan, self.stage)
            deadline = Deadline(self.stage.policy.timeout, self.request.stop)
            handler = (
                PassThrough()
                if pass_through
                else handler_for(self.plan, self.stage, self.workspace, self.journal)
            )
            with self._initialise(deadline) as (attempt, head):
                if isinstance(handler, Publisher):
                    self._publish(attempt, handler, self._tables(deadline))
                else:
                    self._write(attempt, handler, head, self._tables(deadline))
        except GovernanceDenialError as denial:
            try:
                self._audit("denial", detail=self.workspace.secrets.redact(str(denial)))
                self.workspace.store.drop_checkpoints(self.stage.dataset)  # Their rows may not be stored.
            except (StageError, OSError) as error:  # It is a denial all the same, and must not fail softly.
                self.findings.warn(f"the denial may be missing from the audit log: {error}")
            raise

    def _build_model(self) -> None:
        if self.request.defer:
            with ExitStack() as closers:
                OtherProfile(self.workspace, self.request.defer, closers).refuse_shared_models(self.stage)
        self._audit("build")  # First, so that no kill lets a table change unrecorded.
        deadline = Deadline(self.stage.policy.timeout, self.request.stop)
        handler = BuildInWarehouse(
            self.plan,
            self.stage,
            self.run,
            self.request,
            self.workspace,
            self.journal,
            self._tables(deadline),
            self.findings.warn,
        )
        built = handler.carry_out(deadline)
        self._note_checks(built.outcome.checks)
        rows = built.outcome.rows or 0
        self.findings.counts = Counts(read=rows, written=rows)
        self.findings.columns, self.findings.build = built.columns, built.build
        if built.error:
            raise built.error

    def _tables(self, deadline: Deadline) -> TableAccess:
        return TableAccess(self.workspace, self.plan, self.stage, self.run, self.attempt_id, deadline.check)

    def _publish(self, attempt: Attempt, publisher: Publisher, tables: TableAccess) -> None:
        self._audit("publishing")  # First, so that no kill lets rows leave unrecorded.
        record_publication(self.workspace, attempt, is_pending=True, replaces=False)
        counts = tables.publish(partial(publisher.deliver, attempt))
        replaces = counts is not None and publisher.publish.write.mode == "replace"
        record_publication(self.workspace, attempt, is_pending=False, replaces=replaces)
        self._audit("published", counts or Counts())
        self.findings.counts, self.findings.delivered_before = counts or Counts(), counts is None

    def _write(self, attempt: Attempt, producer: Producer, head: Snapshot, tables: TableAccess) -> None:
        earlier = earlier_commit(attempt, head)
        finish_purge(self.workspace, attempt, head.manifest)
        if earlier:
            self.findings.manifest = earlier
            self.workspace.audit.catch_up(earlier)
            self._restore_fresher(attempt, head.manifest)
            return
        inputs = {name: each.snapshot for name, each in attempt.inputs.items()}
        undone = undone_refusal(attempt.backend.ledger, self.stage, attempt.head, inputs)
        if undone and not attempt.consent.yes:
            raise TerminalError(undone)
        purge = plan_purge(attempt, head)
        source = (
            producer.source_state(attempt)
            if isinstance(producer, Repeatable) and may_be_reused(attempt)
            else None
        )
        key = reuse_key(self.workspace, attempt, source) if source else None
        last = reusable_commit(attempt, key) if key and not (purge or self.request.force) else None
        if source and last and (manifest := commit_again(attempt, last, source.progress)):
            self._note_checks(manifest.checks)
            self.findings.manifest = manifest
            self.workspace.audit.catch_up(manifest)
            repeat_records(self.workspace, attempt, last.run_id)
            return
        if self.request.force and attempt.number == 1 and self.stage.sends_requests:
            _drop_checkpoints(attempt)
        with tables.acquiring(self.stage):
            candidate = producer.produce(attempt)
        self._note_checks(candidate.measured.checks)
        key = key if source and source.is_current() else None
        self._persist(attempt, replace(candidate, purge=purge, reuse_key=key), head)

    def _note_checks(self, checks: tuple[CheckResult, ...]) -> None:
        self.findings.checks = checks
        for check in checks:
            if check.on_fail == "warn" and not check.passed:
                self.findings.warn(f"the check `{check.name}` failed: {check.detail}")

    def _replay(self, batch: QuarantineBatch, corrections: Rows | None) -> None:
        with self._initialise(Deadline(None), self.stage.referenced) as (attempt, head):
            if head.manifest and head.manifest.action == "rename":  # This very attempt may have migrated it.
                same = (each for each in head.state.quarantine if each.version == batch.version)
                batch = next((each for each in same if each.rows == batch.rows), batch)
            if batch not in head.state.quarantine:
                raise CommitConflictError(
                    f"the quarantine of {self.stage.dataset} changed meanwhile; replay again"
                )
            loaded = attempt.backend.load(corrections) if corrections else None
            attempt, candidate = replay_candidate(attempt, batch, loaded)
            if candidate.measured.counts.written or corrections:
                self._persist(attempt, candidate, head)

    @contextmanager
    def _initialise(
        self, deadline: Deadline, reads: Sequence[str] | None = None
    ) -> Iterator[tuple[Attempt, Snapshot]]:
        run, zone = self.run, self.plan.definition.schedule.timezone
        request = self.request
        parameters = typed_parameters(self.plan, {**request.parameters, **run.parameters})
        record = partial(self.journal.decided, self.stage.name, request.attempt)
        size = self.sizer.begin(run.id, self.attempt_id, request.attempt, record)

        def open_inputs(backend: Backend) -> dict[str, Input]:
            inputs = {}
            other = OtherProfile(self.workspace, request.defer, closers) if request.defer else None
            if other:
                other.refuse_shared_destination(self.stage)
            for dataset in self.stage.reads if reads is None else reads:
                if other and not backend.ledger.head(dataset).state.has_data:
                    snapshot = version_to_read(other.ledger, self.plan, self.stage, run, dataset)
                    inputs[dataset] = other.as_input(backend, self.stage, snapshot)
                    log.info("%s: reads %s from the profile `%s`", self.stage.dataset, dataset, other.name)
                    continue
                snapshot = version_to_read(backend.ledger, self.plan, self.stage, run, dataset)
                if other and snapshot.manifest and snapshot.manifest.run_id != run.id:
                    self.findings.warn(
                        f"{dataset} is this profile's own, from {snapshot.manifest.committed_at:%Y-%m-%d}; "
                        f"to read that of `{other.name}`, run `patternops drop {dataset}`"
                    )
                in_place = self.stage.in_place.get(dataset)
                with self._tables(deadline).acquiring(in_place):
                    inputs[dataset] = as_input(self.workspace, deadline, backend, in_place, snapshot, size)
            self.findings.inputs = {dataset: each.version for dataset, each in inputs.items()}
            self.findings.columns_read.update({dataset: each.columns for dataset, each in inputs.items()})
            return inputs

        with (
            ExitStack() as closers,
            open_attempt(
                self.workspace, self.stage, run, zone, parameters, deadline, open_inputs, size
            ) as opened,
            self.sizer.watching(opened.backend),
        ):
            attempt = replace(
                opened,
                id=self.attempt_id,
                number=request.attempt,
                identity=request.identity,
                consent=request.consent_for(self.stage),
                source=source_of(self.workspace, opened),
                inherited=inheritance_of(self.workspace, self.stage),
                full_refresh=request.full_refresh,
                force=request.force,
                backfill=request.backfill,
                warn=self.findings.warn,
                record=record,
                progress=request.progress,
            )
            head = (
                opened.head
                if self.stage.verb == "publish"
                else migrate(self.workspace, self.plan, attempt, opened.head)
            )
            batch = head.state.batch
            if (
                batch
                and batch.now
                and batch.now > run.now
                and not (self.stage.per_window or self.stage.feeds_accumulator)
            ):
                # An old run that is done again must not bring back what was true at its own time.
                attempt = replace(attempt, run=replace(run, now=batch.now))
                attempt.backend.bind({NOW: (batch.now, "timestamp")})
            begins_from = Snapshot(self.stage.dataset, None) if request.full_refresh else head
            yield replace(attempt, head=begins_from, dataset_id=head.state.id or self.stage.dataset), head

    def _persist(self, attempt: Attempt, candidate: Candidate, head: Snapshot) -> None:
        try:
            manifest = commit(attempt, candidate, head)
        except QualityBreachError:
            self.findings.counts = candidate.counts(written=0)
            if latest := attempt.backend.ledger.head(self.stage.dataset).manifest:
                self.workspace.audit.catch_up(latest)
            share_sample(self.workspace, self.request, attempt, candidate)
            keep_profile(self.workspace, attempt, candidate)
            _drop_checkpoints(attempt)  # The source is about to be fixed.
            raise
        # Until the old values have gone, the attempt has not succeeded.
        finish_purge(self.workspace, attempt, manifest)
        self.findings.manifest = manifest
        if (
            own := manifest.attempt_id == attempt.id
        ):  # Else a concurrent attempt's batch is the one that counts.
            candidate.increment.after_commit()
        self.workspace.audit.catch_up(manifest)
        if own:
            share_sample(self.workspace, self.request, attempt, candidate)
            keep_profile(self.workspace, attempt, candidate)
        _drop_checkpoints(attempt)  # Last, since the sample and the profile are read from them.
        self._restore_fresher(attempt, manifest)

    def _restore_fresher(self, attempt: Attempt, latest: Manifest | None) -> None:
        is_old = latest and latest.state.batch and latest.state.batch.fresher
        if is_old and (manifest := restore_fresher(attempt.backend, self.stage.dataset)):
            self.workspace.audit.catch_up(manifest)

    def _audit(self, action: Act, counts: Counts | None = None, detail: str | None = None) -> None:
        event = stage_event(
            action, self.stage, self.run, self.request.identity, self.findings.inputs, counts, detail
        )
        self.workspace.audit.append([event])


def _drop_checkpoints(attempt: Attempt) -> None:
    acquire = attempt.stage.definition.acquire
    if acquire and (acquire.incremental or attempt.stage.sends_requests) and not attempt.backfill:
        attempt.backend.ledger.drop_checkpoints(attempt.stage.dataset)
