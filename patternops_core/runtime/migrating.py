"""Brings a dataset's stored state in line with today's definition before a stage runs, or refuses."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from pkgutil import resolve_name

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import SourceId
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.telemetry import Location
from patternops_core.definition.fields import uses_key
from patternops_core.definition.pipeline import Acquire, Stage
from patternops_core.definition.placeholders import as_text
from patternops_core.definition.requests import names_in_text
from patternops_core.echo import feeds, profiles, samples
from patternops_core.gate.maintenance import rename
from patternops_core.policy.stored_state import Today, Verdict, compare
from patternops_core.registry import providers
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import WINDOW_PARAMETERS, parse_predicate, parse_query
from patternops_core.versions.commits import commits, recorded_state

_MAX_FORMS = 64


def plan_migration(plan: Plan, attempt: Attempt, head: Snapshot) -> tuple[Verdict, dict[str, Snapshot]]:
    """Compare the stored state with the definition, and raise a refusal. Nothing is written.

    The verdict comes with the heads under the dataset's other names.
    """
    stage, ledger = attempt.stage, attempt.backend.ledger
    others = {name: ledger.head(name) for name in filter(None, (*stage.former_names, head.state.renamed_to))}
    hashes = any(uses_key(each.masking) for each in stage.definition.columns.values())
    today = Today(
        stage=stage,
        environment=plan.environment,
        siblings=[each.dataset for each in plan.stages.values()],
        source=attempt.source,
        mask_key_id=attempt.bind_mask_key() if hashes else None,
        full_refresh=attempt.full_refresh,
        consent=attempt.consent,
    )
    states = {name: recorded_state(ledger, each) for name, each in others.items()}
    verdict = compare(today, recorded_state(ledger, head), states, _copied(attempt, head, others))
    if verdict.refusal:
        raise TerminalError(verdict.refusal)
    if verdict.adopt and attempt.definitions.has_stage(verdict.adopt):
        raise TerminalError(
            f"{verdict.adopt} is still a stage, and would lose its data; remove `was`, or that stage"
        )
    return verdict, others


def migrate(workspace: Workspace, plan: Plan, attempt: Attempt, head: Snapshot) -> Snapshot:
    """Obey the comparison, and give the head from which the stage goes on.

    Each step is a commit of its own, so after a kill the next run takes the steps that are left.
    """
    stage, backend, ledger = attempt.stage, attempt.backend, attempt.backend.ledger
    verdict, others = plan_migration(plan, attempt, head)
    if verdict.adopt or verdict.rename:
        origin = others[verdict.adopt] if verdict.adopt else head
        assert origin.manifest
        workspace.audit.catch_up(origin.manifest)
        workspace.audit.catch_up(rename.rename(backend, head, origin, verdict.rename))
        head = ledger.head(stage.dataset)
    if old := verdict.adopt or verdict.release:
        forget_values(workspace, [old])
        workspace.audit.catch_up(rename.remove(backend, others[old], stage.dataset))
    for name, other in others.items():
        if (
            other.state.removed
            and other.manifest
            and other.manifest.parent
            and ledger.at(name, other.manifest.parent)
        ):
            rename.clear_files(backend, name)
    return head


def forget_values(workspace: Workspace, datasets: Collection[str]) -> None:
    """Remove what the state database knows of these datasets' values."""
    samples.forget(workspace.state, datasets)
    profiles.forget_ranges(workspace.state, datasets)
    feeds.forget_findings(workspace.state, datasets)


def source_of(workspace: Workspace, attempt: Attempt) -> SourceId | None:
    """Name the source that a cursor or a list of loaded files belongs to. Offsets name their own."""
    stage = attempt.stage
    acquire = stage.definition.acquire
    if stage.definition.changes and stage.sql and not stage.per_window:
        return _filtered_changes(attempt, stage.sql)
    if not (acquire and acquire.incremental and stage.connection) or stage.definition.takes_messages:
        return None
    # A cursor goes on from one window to the next, but another parameter names another source.
    names = acquire.names if acquire.per else stage.definition.placeholders
    values = {
        name: attempt.parameters[name]
        for name in names
        if name not in (*WINDOW_PARAMETERS, *stage.sent_columns)
    }
    if None in values.values():
        return None  # `plan` has no value for a parameter without a default.
    named = attempt.object_name(values)
    # Files are remembered by their names within the connection, so any pattern can go on from them.
    name, query = (named, sorted(acquire.query.items())) if acquire.incremental.by != "files" else ("", [])
    asked: list[object] = [*query, *filter(None, [acquire.body, acquire.read.member])] if name else []
    if acquire.per:  # Unchanged parents are not asked for again, so all that selects their children counts.
        asked += [values, acquire.read.records, acquire.read.sheet, acquire.where]
    digests = (_digest((each, asked)) for each in _names_of(workspace, stage, name))
    return SourceId(
        place=f"{stage.connection.name}: {named}",
        digests=tuple(dict.fromkeys(digests)),
        parameters=_values_of(attempt, _selecting_names(acquire)),
        reading=_reading(stage.definition),
    )


def _filtered_changes(attempt: Attempt, sql: str) -> SourceId | None:
    """A transform sees each change once, so the rows that a parameter has filtered out do not come again."""
    tree = parse_query(sql, attempt.stage.pipeline).tree
    holes = tree.find_all(exp.Placeholder) if tree else ()
    names = {each.name for each in holes if each.find_ancestor(exp.Where, exp.Join, exp.Having, exp.Qualify)}
    values = _values_of(attempt, sorted(names.difference(WINDOW_PARAMETERS)))
    return SourceId(place="changes", parameters=values) if values else None


def _values_of(attempt: Attempt, names: Iterable[str]) -> dict[str, str]:
    values = {name: attempt.parameters.get(name) for name in names}
    return {name: _digest(as_text(value)) for name, value in values.items() if value is not None}


def _reading(stage: Stage) -> dict[str, tuple[str, ...]]:
    """Digest the keys that rows which are already loaded would have to be read again for."""
    acquire = stage.acquire
    if not acquire or stage.reads_log:  # A log takes a new snapshot by itself.
        return {}
    read, tree = acquire.read, parse_predicate(acquire.where).tree if acquire.where else None
    found: dict[str, object] = {"read.timezone": read.timezone}
    if stage.cursor and stage.write_mode == "append":  # A row that is read another way would look new.
        found |= {
            "read.decimal": read.decimal,
            "read.date_order": read.date_order,
            "read.nulls": sorted(read.nulls),
        }
    forms = _under_every_name(tree, stage) if tree else [None]
    return {"where": tuple(map(_digest, forms))} | {key: (_digest(each),) for key, each in found.items()}


def _under_every_name(condition: exp.Expr, stage: Stage) -> Iterator[str]:
    """Write a condition with its columns' names of today, and with their earlier ones."""
    used = {each.name for each in condition.find_all(exp.Column)}
    names = {name: (name, *each.was) for name, each in stage.columns.items() if name in used}
    for chosen in islice(product(*names.values()), _MAX_FORMS):
        renames, form = dict(zip(names, chosen, strict=True)), condition.copy()
        for each in form.find_all(exp.Column):
            each.set("this", exp.to_identifier(renames.get(each.name, each.name)))
        yield form.sql(comments=False)


def _selecting_names(acquire: Acquire) -> list[str]:
    """List the names, outside `object`, whose values choose which rows are taken."""
    tree = parse_predicate(acquire.where).tree if acquire.where else None
    in_where = [hole.name for hole in tree.find_all(exp.Placeholder)] if tree else []
    return sorted({*in_where, *(name for _, text in acquire.texts for name in names_in_text(text))})


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _names_of(workspace: Workspace, stage: StagePlan, name: str) -> Iterator[tuple[str, str]]:
    assert stage.connection
    binding, site = stage.connection, workspace.site
    found = Location(f"{binding.type} {binding.name}", name)
    with suppress(ValueError, LookupError):
        if locator := providers.described("connection", binding.type).locator:
            found = resolve_name(locator)(workspace.secrets.resolve(binding.options), site, name)
    yield found.namespace, found.name
    # A project may be moved, together with the files beside it.
    if found.namespace == "file":
        yield "project", os.path.relpath(found.name, site.root.resolve())
    elif found.namespace.startswith("sqlite://"):
        yield os.path.relpath(found.namespace.removeprefix("sqlite://"), site.root.resolve()), found.name


def _copied(attempt: Attempt, head: Snapshot, others: dict[str, Snapshot]) -> str | None:
    """The former name whose latest commit this dataset has carried over."""
    left = {
        (name, each.manifest.id) for name, each in others.items() if each.manifest and each.state.has_data
    }
    if not (left and head.state.former_names):
        return None
    for manifest in commits(attempt.backend.ledger, head.manifest):
        if manifest.continues:
            return manifest.continues[0] if manifest.continues in left else None
    return None
