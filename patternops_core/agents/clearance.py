"""What of a dataset may go to an agent or a network, and the record that it went."""

from dataclasses import dataclass

from patternops_core.compiler.project import Project
from patternops_core.contracts.agents import AgentMessage, Records
from patternops_core.contracts.audit import Act, AuditEvent, own_identity
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import GovernanceDenialError, TerminalError
from patternops_core.contracts.governance import ColumnFacts, ConnectionFacts, Facts, InputFacts
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.results import Action, Counts, StoredColumn
from patternops_core.definition.problems import DefinitionError, UsageError, advice
from patternops_core.gate.governance.enforce import governed_columns
from patternops_core.policy.governance import DETECTED_CLASS, decide_governance
from patternops_core.runtime.workspace import Workspace


@dataclass(frozen=True)
class Receiver:
    name: str
    type: str
    """`agent`, or the network's."""
    cleared: tuple[str, ...]


def subscribed_stage(environment: Environment, dataset: str) -> StagePlan:
    """Compile a dataset's stage anew, so that a class that was just declared holds for the next rows."""
    pipeline, _, name = dataset.partition(".")
    project = Project(environment.root, environment.profile)
    if not (files := project.files_by_name.get(pipeline)):
        known = filter(None, project.files_by_name)
        raise TerminalError(f"unknown pipeline `{pipeline}`; {advice(pipeline, known, 'write it')}")
    try:
        stages = project.compile(files[0]).stages
    except (DefinitionError, UsageError):
        raise TerminalError(
            f"`{pipeline}` is broken, so its classes are unknown; `patternops validate` says why"
        ) from None
    known_stages = [each.name for each in stages.values() if each.definition.has_dataset]
    if name not in known_stages:
        raise TerminalError(f"there is no dataset {dataset}; {advice(name, known_stages)}")
    if stages[name].definition.in_place:
        raise TerminalError(f"{dataset} is left in place, so it has no new rows; subscribe to a copy")
    return stages[name]


def visible_columns(workspace: Workspace, receiver: Receiver, snapshot: Snapshot) -> list[StoredColumn]:
    stage = subscribed_stage(workspace.environment, snapshot.dataset)
    planned = {each.name: each for each in stage.columns}
    visible = []
    for column in governed_columns(stage.upstream_classes, workspace.store, snapshot):
        today = planned.get(column.name)
        detected = [DETECTED_CLASS] if column.detected else []
        classes = tuple(sorted({*column.classes, *detected, *(today.classes if today else ())}))
        awaits_mask = bool(today and today.mask) and not column.mask
        if set(classes) <= set(receiver.cleared) and not awaits_mask:
            visible.append(column.model_copy(update={"classes": classes}))
    return visible


def ask_policies(
    workspace: Workspace, receiver: Receiver, manifest: Manifest, columns: list[StoredColumn], rows: int
) -> None:
    """Ask the policies as for a `publish` stage, and raise if any objects."""
    governance, dataset = workspace.governance, manifest.dataset
    shown = tuple(ColumnFacts.model_validate(each, from_attributes=True) for each in columns)
    facts = Facts(
        identity=own_identity(),
        profile=governance.profile,
        production=governance.production,
        pipeline=dataset.partition(".")[0],
        stage=dataset.partition(".")[2],
        verb="publish",
        action="publish",
        write_mode="append",
        destination=ConnectionFacts(
            name=receiver.name, type=receiver.type, cleared=receiver.cleared, object=dataset
        ),
        inputs=(InputFacts(dataset=dataset, version=manifest.version, columns=shown),),
        columns=shown,
        counts=Counts(read=rows, written=rows),
    )
    decision = decide_governance([], {name: ask(facts) for name, ask in governance.policies.items()})
    if decision and decision.action is Action.DENY:
        audit(workspace, "denial", receiver, manifest, detail=decision.reason)
        raise GovernanceDenialError(decision.reason)


def audit(
    workspace: Workspace,
    action: Act,
    receiver: Receiver,
    manifest: Manifest,
    rows: int | None = None,
    detail: str | None = None,
) -> None:
    event = AuditEvent(
        action=action,
        identity=own_identity(),
        dataset=manifest.dataset,
        version=manifest.version,
        counts=None if rows is None else Counts(read=rows, written=rows),
        place=f"{receiver.type}: {receiver.name}",
        detail=detail,
    )
    workspace.audit.append([event])


def as_cleared(message: AgentMessage, cleared: tuple[str, ...]) -> AgentMessage | None:
    """Narrow a message to the classes that an agent is cleared for. Give None if it cannot be narrowed."""
    body = message.body
    if not isinstance(body, Records):
        return message if set(message.classes) <= set(cleared) else None
    barred = [name for name, classes in body.classes.items() if not set(classes) <= set(cleared)]
    if not barred:
        return message
    kept = {name: type_ for name, type_ in body.columns.items() if name not in barred}
    narrowed = {
        "columns": kept,
        "classes": {name: classes for name, classes in body.classes.items() if name in kept},
        "withheld": (*body.withheld, *barred),
        "rows": [{name: row.get(name) for name in kept} for row in body.rows],
    }
    left = body.model_copy(update=narrowed)
    return message.model_copy(update={"body": left, "classes": left.all_classes})
