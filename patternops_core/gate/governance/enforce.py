"""Asks governance before a batch is committed or a row is published, with the classes that apply today."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import (
    GovernanceDenialError,
    PolicyUnreachableError,
    PolicyUnusableError,
    StageError,
    TransientError,
)
from patternops_core.contracts.governance import (
    CheckFacts,
    ColumnFacts,
    ConnectionFacts,
    Facts,
    GovernedAction,
    InputFacts,
)
from patternops_core.contracts.results import Action, CheckResult, Counts, Decision, StoredColumn
from patternops_core.definition.columns import NO_CLASS
from patternops_core.definition.fields import field_masks
from patternops_core.definition.problems import printable
from patternops_core.gate.governance.pii_detection import personal_looking
from patternops_core.gate.validate.staged import Staged
from patternops_core.policy.governance import (
    decide_detected,
    decide_governance,
    decide_publication,
    decide_undeclared,
    refusals_to_send,
)
from patternops_core.sql.measures import count_rows


def as_governed(attempt: Attempt, source: Input) -> tuple[StoredColumn, ...]:
    """The input's columns, with every class that today's definitions give to the values in them."""
    return governed_columns(attempt.stage.upstream_classes, attempt.backend.ledger, source.snapshot)


def governed_columns(
    declared: Mapping[str, str], ledger: Ledger, snapshot: Snapshot
) -> tuple[StoredColumn, ...]:
    """`declared` are the `upstream_classes` of the dataset's stage, or of one that reads it."""
    dataset, state = snapshot.dataset, snapshot.state
    if not (declared and snapshot.manifest):
        return state.columns
    oldest = {**state.oldest_inputs, dataset: snapshot.manifest.version}

    @cache
    def columns_of(name: str) -> dict[str, StoredColumn]:
        found = state if name == dataset else ledger.head(name).state
        return {each.name: each for each in found.columns}

    def classes_of(start: str) -> set[str]:
        found: set[str] = set()
        seen, pending = set(), [start]
        while pending:
            origin = pending.pop()
            owner, _, name = origin.rpartition(".")
            if origin in seen or declared.get(origin) == NO_CLASS:
                continue
            seen.add(origin)
            if name == "*":
                pending += [f"{owner}.{each}" for each in columns_of(owner)]
                continue
            stored = columns_of(owner).get(name)
            is_masked = stored and stored.mask and not field_masks(stored.mask)
            if not (stored and is_masked and stored.masked_since <= oldest.get(owner, stored.masked_since)):
                found.update(filter(None, [declared.get(origin)]))
                pending += stored.origins if stored else ()
        return found

    def governed(column: StoredColumn) -> StoredColumn:
        classes = {*column.classes, *classes_of(f"{dataset}.{column.name}")}
        classes |= {declared[origin] for origin in column.detected if origin in declared} - {NO_CLASS}
        undeclared = tuple(origin for origin in column.detected if origin not in declared)
        return column.model_copy(update={"classes": tuple(sorted(classes)), "detected": undeclared})

    return tuple(map(governed, state.columns))


@dataclass(frozen=True)
class Proposal:
    """What is about to be stored or sent."""

    action: GovernedAction
    columns: Sequence[StoredColumn]
    count: Callable[[], Counts]
    """Called only if a policy is asked, since counting may take a scan."""
    checks: Sequence[CheckResult] = ()
    rejected: bool = False
    passed_through: bool = False


def govern(attempt: Attempt, proposal: Proposal) -> None:
    """Returns only if the built-in rules and every policy allow it."""
    built_in = []
    if proposal.action == "publish":
        ((dataset, source),) = attempt.inputs.items()
        proposal = replace(proposal, columns=as_governed(attempt, source))
        built_in = _clearance(attempt, dataset, proposal.columns)
    _enforce(attempt, proposal, built_in)


def govern_sending(attempt: Attempt) -> None:
    """Return only if a function may have its connection. It could send anything that its inputs hold."""
    assert attempt.stage.connection
    sources = {name: attempt.inputs[name] for name in attempt.stage.inputs}
    columns = {name: as_governed(attempt, source) for name, source in sources.items()}
    built_in = [each for name in sources for each in _clearance(attempt, name, columns[name])]

    def count() -> Counts:
        rows = sum(count_rows(attempt.backend, each.relation) for each in sources.values())
        return Counts(read=rows, written=rows)

    _enforce(attempt, Proposal("publish", [*chain(*columns.values())], count), built_in)


def govern_requests(attempt: Attempt, requests: int) -> None:
    """Treat the columns of a parent that go into requests as a publication to their connection."""
    stage = attempt.stage
    assert stage.connection
    dataset = stage.inputs[0]
    sent = [each for each in as_governed(attempt, attempt.inputs[dataset]) if each.name in stage.sent_columns]
    denials = [
        Decision(action=Action.DENY, reason=each)
        for each in refusals_to_send(dataset, sent, stage.connection)
    ]
    detected = decide_detected({each.name: each.detected for each in sent}, stage.connection)
    proposal = Proposal("publish", sent, lambda: Counts(read=requests, written=requests))
    _enforce(attempt, proposal, [*denials, *filter(None, [detected])])


def _enforce(attempt: Attempt, proposal: Proposal, built_in: Sequence[Decision]) -> None:
    denied = any(each.action is Action.DENY for each in built_in)
    # No policy can lift a denial, and one that is down must not turn it into a retry.
    objections = {} if denied else _ask_policies(attempt, proposal)
    if decision := decide_governance(built_in, objections):
        attempt.record(decision)
        if decision.action is Action.DENY:
            raise GovernanceDenialError(decision.reason)


def govern_undeclared(attempt: Attempt, staged: Staged) -> Staged:
    """Mark the undeclared columns that look personal, or deny the batch.

    It is asked of rows that enter the project, before any of them is written, even to a checkpoint.
    """
    if not (kinds := personal_looking(attempt, staged)):
        return staged
    decision = decide_undeclared(kinds, production=attempt.governance.production)
    if decision.action is Action.DENY:
        attempt.record(decision)
        raise GovernanceDenialError(decision.reason)
    attempt.warn(decision.reason)
    marked = {name: staged.columns[name].with_detected(f"{attempt.stage.dataset}.{name}") for name in kinds}
    return replace(staged, columns={**staged.columns, **marked})


def _clearance(attempt: Attempt, dataset: str, columns: Sequence[StoredColumn]) -> list[Decision]:
    assert attempt.stage.connection
    classes = {each.name: each.classes for each in columns}
    decision = decide_publication(classes, attempt.stage.connection)
    source = attempt.inputs[dataset]
    if decision.action is Action.DENY and classes != {each.name: each.classes for each in source.columns}:
        cause = (
            f". {dataset} has rows from before that class or its mask was declared: fix a copy of the "
            "column with `patternops remask`, and rebuild what is computed from it with `--full-refresh`"
        )
        decision = decision.model_copy(update={"reason": decision.reason + cause})
    detected = decide_detected({each.name: each.detected for each in columns}, attempt.stage.connection)
    return [decision, detected] if detected else [decision]


def _ask_policies(attempt: Attempt, proposal: Proposal) -> dict[str, Sequence[str]]:
    if not attempt.governance.policies:
        return {}
    facts = _facts(attempt, proposal)
    objections: dict[str, Sequence[str]] = {}
    failures = []
    for name, ask in attempt.governance.policies.items():
        try:
            objections[name] = ask(facts)
        except StageError as error:
            failure = PolicyUnreachableError if isinstance(error, TransientError) else PolicyUnusableError
            failures.append(failure(f"the policy `{name}` cannot be asked: {printable(str(error))}"))
    if failures and not any(objections.values()):
        raise next((each for each in failures if isinstance(each, PolicyUnusableError)), failures[0])
    return objections


def _facts(attempt: Attempt, proposal: Proposal) -> Facts:
    stage = attempt.stage
    acquire, publish = stage.definition.acquire, stage.definition.publish
    return Facts(
        identity=attempt.identity,
        profile=attempt.governance.profile,
        production=attempt.governance.production,
        pipeline=stage.pipeline,
        stage=stage.name,
        verb=stage.verb,
        action=proposal.action,
        write_mode=publish.write.mode if publish else stage.definition.write_mode,
        full_refresh=attempt.full_refresh,
        passed_through=proposal.passed_through,
        rejected=proposal.rejected,
        source=_connection(stage.connection, attempt.object_name()) if acquire else None,
        destination=_connection(stage.connection, attempt.object_name() if publish or acquire else "")
        if proposal.action == "publish"
        else None,
        inputs=tuple(
            InputFacts(dataset=dataset, version=each.version, columns=_columns(each.columns))
            for dataset, each in attempt.inputs.items()
        ),
        columns=_columns(proposal.columns),
        checks=tuple(CheckFacts.model_validate(each, from_attributes=True) for each in proposal.checks),
        counts=proposal.count(),
    )


def _connection(binding: Binding | None, object_: str) -> ConnectionFacts:
    assert binding
    return ConnectionFacts(name=binding.name, type=binding.type, cleared=binding.cleared, object=object_)


def _columns(columns: Sequence[StoredColumn]) -> tuple[ColumnFacts, ...]:
    return tuple(ColumnFacts.model_validate(each, from_attributes=True) for each in columns)
