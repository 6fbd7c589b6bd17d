"""Removes what a dataset, or all of a pipeline, has stored."""

from collections import defaultdict
from collections.abc import Sequence

from patternops_core.compiler.connections import abilities
from patternops_core.compiler.project import compile_path
from patternops_core.contracts.change_log import LogSource
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.definition.problems import UsageError, advice
from patternops_core.echo.table_builds import table_builds
from patternops_core.echo.table_columns import table_columns
from patternops_core.gate.maintenance import rename
from patternops_core.runtime.log_slots import LogSlots
from patternops_core.runtime.migrating import forget_values
from patternops_core.runtime.orphaned_models import is_still_written, orphans_among
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data.datasets import refuse_model


class Dropped(Data):
    dataset: str
    rows: int
    quarantined_rows: int


class Drop(Data):
    datasets: list[Dropped]
    slots: list[str]
    """The replication slots that no stage needs any more."""
    warnings: list[str]


def drop(workspace: Workspace, name: str, *, dry_run: bool) -> Drop:
    """It can be run again, as after a kill. Published tables and files stay as they are."""
    stored = workspace.store.datasets(unfinished=True)
    names = [each for each in stored if _is_named(each, name)]
    # First, since the datasets are all that may still lead to them.
    slots, warnings = _drop_slots(workspace, name, stored, dry_run=dry_run)
    left = _drop_models(workspace, name, dry_run=dry_run)
    warnings = [*warnings, *left]
    if not (names or slots or left):
        refuse_model(workspace, name)
        known = stored if "." in name else sorted({each.partition(".")[0] for each in stored})
        raise UsageError(f"nothing is stored as `{name}`; {advice(name, known)}")
    found = []
    with workspace.backend() as backend:
        for dataset in names:
            head = backend.ledger.head(dataset)
            quarantined = sum(batch.rows for batch in head.state.quarantine)
            found.append(Dropped(dataset=dataset, rows=head.state.total_rows, quarantined_rows=quarantined))
            if not dry_run:
                forget_values(workspace, [dataset])
                workspace.audit.catch_up(rename.remove(backend, head))
    return Drop(datasets=found, slots=slots, warnings=warnings)


def _drop_models(workspace: Workspace, name: str, *, dry_run: bool) -> list[str]:
    """Leave to others the tables that a model of this name no longer builds, and give a warning for each."""
    if not workspace.has_state:
        return []
    with table_columns(workspace.state) as records:
        named = [each for each in records.every() if _is_named(each.writer, name)]
    orphans = list(orphans_among(workspace, named))
    with table_columns(workspace.state) as records:
        for each in () if dry_run else orphans:
            records.mark_dropped(each)
    with table_builds(workspace.state) as builds:
        built = [each for each in builds.every() if _is_named(str(each.writer), name)]
    left = [each for each in built if not is_still_written(workspace, each)]
    with table_builds(workspace.state) as builds:
        for build in () if dry_run else left:
            builds.replace(build, None)
    freed = [each.table for each in orphans] + [each.table for each in left if each.is_model]
    tables = dict.fromkeys(map(str, freed))
    return [f"`{each}` stays in the warehouse, and is no longer taken for a model's table" for each in tables]


def _is_named(dataset: str, name: str) -> bool:
    return name in (dataset, dataset.partition(".")[0])


def _readers(
    workspace: Workspace, name: str, stored: Sequence[str]
) -> tuple[dict[tuple[str, str], set[str]], dict[str, set[str]]]:
    """List the tables whose datasets go, by slot and connection, and those that stay, by slot."""
    environment = workspace.environment
    positions = {each: workspace.store.head(each).state.progress.log for each in stored}
    going: dict[tuple[str, str], set[str]] = defaultdict(set)
    staying: dict[str, set[str]] = defaultdict(set)
    compiled = compile_path(environment.root, environment.profile)
    for dataset, at in positions.items():
        if at and _is_named(dataset, name):
            going[at.slot, at.connection].add(at.table)
        elif at and compiled.errors:  # A broken file may hold its stage.
            staying[at.slot].add(at.table)
    for slots in (LogSlots(workspace, plan) for plan in compiled.plans):
        for stage in slots.stages:
            acquire = stage.definition.acquire
            if acquire and _is_named(stage.dataset, name):  # Its first load may have failed.
                going[slots.slot_of(stage), acquire.from_].add(acquire.object)
            elif position := slots.position(stage):
                staying[position.slot].add(position.table)
    return going, staying


def _drop_slots(
    workspace: Workspace, name: str, stored: Sequence[str], *, dry_run: bool
) -> tuple[list[str], list[str]]:
    environment, (going, staying) = workspace.environment, _readers(workspace, name, stored)
    dropped, warnings = [], []
    for (slot, connection), tables in going.items():
        binding = environment.connections.get(connection)
        if not (binding and "log" in abilities(binding)):
            warnings.append(
                f"the profile no longer has the connection `{connection}`, so remove the replication slot "
                f"`{slot}` yourself, or its server keeps its log for ever"
            )
            continue
        source: LogSource = workspace.create("connection", binding)
        try:
            dropped += [slot] if slot not in staying and slot in source.slots() else []
            if not (dry_run or slot in staying):
                source.drop_slot(slot)
            for table in tables - staying[slot] if slot in staying and not dry_run else ():
                source.leave_out(slot, table)
        except StageError as error:
            fix = f"if that server is gone, take `{connection}` out of the profile first"
            raise TerminalError(
                f"nothing was dropped: {workspace.secrets.redact(str(error))}; {fix}"
            ) from None
    return dropped, warnings
