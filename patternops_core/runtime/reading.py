"""Opens a dataset for reading. One that is left in place may have changed, so it is checked again."""

from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Input, Run
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.errors import QualityBreachError, TerminalError
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation
from patternops_core.contracts.results import Action
from patternops_core.contracts.scaling import Size
from patternops_core.definition.types import parse_value
from patternops_core.gate.validate.measure import measure
from patternops_core.gate.validate.scan import compare_rows
from patternops_core.policy.quality import BatchFacts, decide_batch
from patternops_core.runtime.attempts import open_attempt
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import cast, column, named, select


def _read_in_place(
    workspace: Workspace,
    deadline: Deadline,
    reader: Backend,
    stage: StagePlan | None,
    snapshot: Snapshot,
    size: Size | None,
) -> Relation:
    """As the run that last checked it would read it now."""
    manifest, terms = snapshot.manifest, snapshot.state.in_place
    assert manifest
    assert terms
    if not (
        stage and stage.definition.acquire and stage.connection and stage.fingerprint == manifest.definition
    ):
        raise TerminalError(
            f"{snapshot.dataset} is read in place, and its definition has changed; run it first"
        )
    from patternops_core.runtime.handlers.acquire import load  # Most readers are spared its imports.

    run = Run(stage.pipeline, manifest.run_id, manifest.window, terms.now, {})
    values = {
        name: (parse_value(text, type_, terms.zone), type_)
        for name, (text, type_) in terms.parameters.items()
    }

    def open_inputs(backend: Backend) -> dict[str, Input]:
        heads = {dataset: backend.ledger.head(dataset) for dataset in stage.reads}
        return {
            dataset: as_input(workspace, deadline, backend, stage.in_place.get(dataset), head, size)
            for dataset, head in heads.items()
        }

    with open_attempt(workspace, stage, run, terms.zone, values, deadline, open_inputs, size) as attempt:
        attempt = replace(attempt, head=snapshot)
        source = workspace.create("connection", stage.connection)
        staged = compare_rows(attempt, load(attempt, stage.definition.acquire, source)[0])
        measured = measure(attempt, staged)
        decision = decide_batch(stage, BatchFacts(measured.counts, measured.checks, stored_rows=0))
        if decision.action is not Action.COMMIT:
            raise QualityBreachError(
                f"{snapshot.dataset} has changed since it was checked: {decision.reason}"
            )
        known = {each.name for each in snapshot.state.columns if not each.detected}
        if personal := [each.name for each in staged.stored if each.detected and each.name in known]:
            raise QualityBreachError(
                f"{snapshot.dataset} has changed since it was checked: `{personal[0]}` now looks like "
                "personal data; run that stage first"
            )
        found = {each.name for each in staged.stored}
        items = [
            named(cast(column(each.name) if each.name in found else exp.null(), each.type), each.name)
            for each in snapshot.state.columns
        ]
        items += [named(exp.Literal.string(manifest.run_id), RUN_ID), column(SOURCE)]
        loaded = reader.load(attempt.backend.stream(select(items, staged.accepted())))
        types = {**{each.name: each.type for each in snapshot.state.columns}, RUN_ID: "text", SOURCE: "text"}
        return reader.stage(
            select((named(cast(column(name), type_), name) for name, type_ in types.items()), loaded)
        )


def as_input(
    workspace: Workspace,
    deadline: Deadline,
    reader: Backend,
    stage: StagePlan | None,
    snapshot: Snapshot,
    size: Size | None = None,
) -> Input:
    """`stage` is the plan of the stage that yields it, if that leaves its rows in place.

    `size` is the reader's. The rows are checked at that size too, since both may share one driver.
    """
    if snapshot.manifest is None or not snapshot.state.has_data:
        raise TerminalError(f"it reads {snapshot.dataset}, which has no data yet; run that stage first")
    in_place = snapshot.state.in_place
    rows = (
        _read_in_place(workspace, deadline, reader, stage, snapshot, size)
        if in_place
        else reader.read(snapshot)
    )
    untyped = frozenset(each.name for each in snapshot.state.columns if not each.settled)
    return Input(snapshot, replace(rows, untyped=untyped), snapshot.manifest.version)
