"""Removes one person's rows from everything that the project keeps."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from patternops_core.contracts.backend import Backend, Change, Ledger, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.contracts.manifest import Manifest
from patternops_core.definition.problems import UsageError, advice, listed
from patternops_core.definition.types import parse_value
from patternops_core.echo import history
from patternops_core.echo.audit import AuditFilter
from patternops_core.echo.table_columns import TableRecord, table_columns
from patternops_core.gate.governance.suppression import SuppressionList
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.maintenance.erase import Erasure, Subject
from patternops_core.runtime.migrating import forget_values
from patternops_core.runtime.related_columns import RelatedColumns, by_dataset
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.privacy.erasure_search import (
    DatasetSearch,
    merge_keys,
    plan_searches,
    references_to,
    scopes_of,
    searchable,
)
from patternops_core.sql.masks import key_id

MAX_VALUES = 1000
_MAX_ROUNDS = 20
_IN_OTHERS_ROWS = "it has the value in rows that may be other people's; to remove those too, erase by it"
_FROM_MODELS = (
    "it comes from a dbt model that was built from such rows; once the model is rid of them, run it again, "
    "with `--full-refresh` if it keeps its rows, and remove its old versions with `maintain --keep`"
)

_Kind = Literal["source", "destination", "export", "dataset", "column", "work"]
_PLACES: dict[str, _Kind] = {
    "commit": "source",
    "rejection": "source",
    "publishing": "destination",
    "export": "export",
}


class Erased(Data):
    dataset: str
    columns: list[str]
    rows: int
    held_rows: int
    near_misses: int
    other_versions: int


class Unreached(Data):
    kind: _Kind
    place: str
    why: str


class ErasureReport(Data):
    dry_run: bool
    datasets: list[Erased]
    """Each loses its old versions too, whether or not its latest has such rows."""
    unreached: list[Unreached]
    exact_columns: list[str] = []
    """The hashed columns, in which an e-mail address is found only as it was given, or in lower case."""


def erase(
    workspace: Workspace, name: str, values: Sequence[str], *, reason: str = "", dry_run: bool = True
) -> ErasureReport:
    """Remove the person's rows, and keep them out from now on. It can be run again, as after a kill."""
    _refuse_request(workspace, values, reason)
    with workspace.backend() as backend:
        related = RelatedColumns(backend)
        columns, subject = _identify(workspace, backend, related, name, values)
        references = references_to(backend, related, name, subject)
        spared = columns - related.with_copies(related.named(name), besides=references)
        columns -= spared
        searches = plan_searches(backend, related, columns, subject, spared)
        computed = related.computed_from(columns, besides=columns | spared)
        unreached = [
            *_derived(backend, searches),
            *(Unreached(kind="column", place=each, why=_IN_OTHERS_ROWS) for each in sorted(spared)),
            *_left_in(backend, searchable(related, columns), computed),
            *_computed_of(workspace, related, columns),
        ]
        if not dry_run:
            # First, so that no batch which starts from now on has the person.
            scopes, detail = (
                scopes_of(backend, name, columns),
                _detail(f"{len(values):,} values are kept out", name, reason),
            )
            keys = {
                scope: found
                for dataset, each in searches.items()
                for scope, found in merge_keys(backend, dataset, each.search).items()
            }
            _change_list(workspace, backend, lambda erased: erased.add(scopes, subject.texts, keys, detail))
        done = _erase_from_all(workspace, backend, searches, None if dry_run else reason)
        if not dry_run:
            _clear_unfinished(workspace, backend)
            _drop_versions_downstream(backend.ledger, searches)
            forget_values(workspace, searches)
    unreached += _clear_work(workspace, dry_run)
    copies = _acquired_from_models(workspace, related, searches)
    unreached += (Unreached(kind="dataset", place=each, why=_FROM_MODELS) for each in copies)
    unreached += places_outside(workspace, searches, copies)
    hashed = sorted(each for each in columns if related.masks[each] == "hash") if subject.addresses else []
    return ErasureReport(dry_run=dry_run, datasets=done, unreached=unreached, exact_columns=hashed)


def readmit(
    workspace: Workspace, name: str, values: Sequence[str], *, reason: str = "", dry_run: bool = True
) -> int:
    """Let later runs take these values' rows again, and say how many of them were kept out."""
    _refuse_request(workspace, values, reason)
    with workspace.backend() as backend:
        columns, subject = _identify(workspace, backend, RelatedColumns(backend), name, values)
        scopes = scopes_of(backend, name, columns)
        found = SuppressionList(backend, workspace.given_mask_keys).count(scopes, values)
        if found and not dry_run:
            detail = _detail(f"{found:,} values are readmitted", name, reason)
            _change_list(workspace, backend, lambda erased: erased.remove(scopes, subject.texts, detail))
    return found


def _refuse_request(workspace: Workspace, values: Sequence[str], reason: str) -> None:
    if not 0 < len(values) <= MAX_VALUES or not all(value.strip() for value in values):
        raise UsageError(f"give 1 to {MAX_VALUES:,} values, and none that is empty")
    if any(value.lower() in reason.lower() for value in values if len(value) > 3):
        raise UsageError("the reason goes into the audit log for good; leave the value out of it")
    if not workspace.store.datasets():
        raise UsageError("the project has no datasets; give its folder with `--project`")
    workspace.audit.catch_up_all()


def _identify(
    workspace: Workspace, backend: Backend, related: RelatedColumns, name: str, values: Sequence[str]
) -> tuple[set[str], Subject]:
    """Give the columns that a name stands for, and the values in each form that those may have."""
    columns = related.with_copies(related.named(name))
    if not columns:
        known = related.masks if "." in name else {each.rpartition(".")[2] for each in related.masks}
        raise UsageError(f"no dataset has had a column `{name}`; {advice(name, sorted(known))}")
    types = {type_ for each in columns for type_ in related.types.get(each, {"text"})}
    _refuse_in_vain(name, values, types, has_values=bool(searchable(related, columns)))
    computed = related.computed_from(columns, besides=columns, hashed_too=True)
    hashed = by_dataset(each for each in computed if related.masks.get(each) == "hash")
    key = _mask_key(workspace, backend, {*searchable(related, columns), *hashed})
    return columns, Subject(backend, values, types, key)


def _detail(what: str, name: str, reason: str) -> str:
    return f"{what}, by `{name}`" + (f": {reason}" if reason else "")


def _change_list(
    workspace: Workspace, backend: Backend, change: Callable[[SuppressionList], Manifest]
) -> None:
    for _ in range(_MAX_ROUNDS):
        with suppress(CommitConflictError):
            workspace.audit.catch_up(change(SuppressionList(backend, workspace.given_mask_keys)))
            return
    raise CommitConflictError("other erasures keep committing; wait for them, and try again")


def _refuse_in_vain(name: str, values: Sequence[str], types: Collection[str], *, has_values: bool) -> None:
    if not has_values:
        raise UsageError(f"`{name}` is masked so that no value can be found in it; erase by another column")

    def fits(text: str, type_: str) -> bool:
        with suppress(ValueError):
            return parse_value(text, type_) is not None
        return False

    for place, text in enumerate(values, start=1):
        if not any(fits(text, type_) for type_ in types):
            raise UsageError(f"`{name}` is {listed(sorted(types))}, and value {place} is not; fix it")


def _mask_key(workspace: Workspace, backend: Backend, datasets: Collection[str]) -> bytes | None:
    """Get the mask key that the rows were hashed with. Under another they would be missed in silence."""
    used: dict[str, str] = {}
    for dataset in datasets:
        state = backend.ledger.head(dataset).state
        used |= dict.fromkeys(
            filter(None, [state.mask_key_id, *(each.mask_key_id for each in state.quarantine)]), dataset
        )
    key = workspace.mask_key() if used else None
    for dataset in (dataset for each, dataset in used.items() if each != key_id(key or b"")):
        raise TerminalError(
            f"{dataset} holds hashes made under another mask key; use that key. Nothing was erased"
        )
    return key


def _erase_from_all(
    workspace: Workspace, backend: Backend, searches: Mapping[str, DatasetSearch], reason: str | None
) -> list[Erased]:
    """Erase from each dataset or, if `reason` is None, only count."""
    # Readers come first, so that after a kill their inputs still tell which rows are the person's.
    done = {
        each: _erase_from(workspace, backend, each, searches[each], reason)
        for each in reversed(list(searches))
    }
    for dataset in searches if reason is not None else ():
        if (last := backend.ledger.head(dataset).manifest) and last.action != "erasure":
            # A run has read an input before that was erased from.
            _erase_from(workspace, backend, dataset, searches[dataset], reason)
    return [
        each
        for name, each in sorted(done.items())
        if searches[name].search.names or each.rows or each.held_rows
    ]


def _erase_from(
    workspace: Workspace, backend: Backend, dataset: str, planned: DatasetSearch, reason: str | None
) -> Erased:
    names = planned.search.columns
    for _ in range(_MAX_ROUNDS):
        head = backend.ledger.head(dataset)
        erasure = Erasure(backend, head, planned.search)
        found = erasure.found
        if reason is not None:
            counts = f"{found.rows:,} rows and {found.held_rows:,} quarantined rows"
            counts += f", by {listed(names)}" if names else ""
            manifest, change = erasure.described(
                f"{counts}: {reason}" if reason else counts, rebuild=planned.rebuild
            )
            try:
                # Even if nothing matches: the commit fences off writers that still hold the old rows.
                backend.commit(head, manifest, change)
            except CommitConflictError:
                continue
            workspace.audit.catch_up(manifest)
            backend.ledger.drop_checkpoints(dataset)
            backend.ledger.prune(dataset, datetime.now(UTC))
        return Erased(dataset=dataset, columns=names, **vars(found))
    raise CommitConflictError(f"runs keep committing to {dataset}; pause them, and erase again")


def _drop_versions_downstream(ledger: Ledger, searched: Collection[str]) -> None:
    """A reader's old versions may hold rows of a person who has left the input, and they can be restored."""
    for dataset in set(ledger.datasets()).difference(searched):
        if not ledger.head(dataset).state.oldest_inputs.keys().isdisjoint(searched):
            ledger.prune(dataset, datetime.now(UTC))


def _clear_unfinished(workspace: Workspace, backend: Backend) -> None:
    """Remove all that unfinished first loads have left, since it has no lineage yet."""
    ledger = backend.ledger
    for dataset in ledger.datasets(unfinished=True):
        if ledger.head(dataset).manifest is None:
            head = Snapshot(dataset, None)
            manifest = Amendment(head, "erasure").manifest(
                head.state, "what an unfinished first load had left"
            )
            backend.commit(head, manifest, Change())
            workspace.audit.catch_up(manifest)
            ledger.drop_checkpoints(dataset)
            ledger.prune(dataset, datetime.now(UTC))


def _clear_work(workspace: Workspace, dry_run: bool) -> list[Unreached]:
    """Remove what killed attempts have left, which may be anyone's, unless an attempt may need it."""
    staging_area = workspace.staging_area
    if staging_area is None or staging_area.is_empty():
        return []
    if history.has_live_attempts(workspace.state):
        why = "it holds rows that a running stage may need; erase again once no stage runs"
        return [Unreached(kind="work", place="the store's work folder", why=why)]
    if not dry_run:
        staging_area.clear()
    return []


def _derived(backend: Backend, searches: Mapping[str, DatasetSearch]) -> Iterator[Unreached]:
    for dataset, each in sorted(searches.items()):
        if not each.is_complete:
            head, fix = backend.ledger.head(dataset), "its next run rebuilds it"
            if not each.rebuild:
                fix = "erase by another column, or run it with `--full-refresh`"
            elif head.state.progress.follows_deletes and head.manifest and len(head.manifest.inputs) > 1:
                fix += ", and needs `--yes` if that may change other rows"
            why = f"it is made from such rows, and not all can be told from other people's; {fix}"
            yield Unreached(kind="dataset", place=dataset, why=why)


def _computed_of(
    workspace: Workspace, related: RelatedColumns, columns: Collection[str]
) -> Iterator[Unreached]:
    """List the columns upstream that hold the value in another form, such as within a list."""
    with table_columns(workspace.state) as records:  # A model is no dataset, so nobody can erase by it.
        models = {each.writer for each in records.every() if each.is_model}
    for origin in (each for each in related.origins_of(columns) if each.rpartition(".")[0] not in models):
        why = "the value was computed or extracted from it; erase by a column of that dataset"
        yield Unreached(kind="column", place=origin, why=why)


def _left_in(
    backend: Backend, searched: Mapping[str, list[str]], derived: Collection[str]
) -> Iterator[Unreached]:
    """Report what may stay in the datasets that were searched."""
    for dataset, names in searched.items():
        for column in (each for each in derived if each.rpartition(".")[0] == dataset):
            why = "it is computed from the value, perhaps in other rows too; erase by it, or rebuild it"
            yield Unreached(kind="column", place=column, why=why)
        if backend.ledger.head(dataset).state.terms.get("incremental") in [
            f"cursor: {name}" for name in names
        ]:
            why = "it is the cursor, and each commit keeps the values that the cursor stood at"
            yield Unreached(kind="column", place=dataset, why=why)


def _models_from(workspace: Workspace, datasets: Collection[str]) -> list[TableRecord]:
    filters = (AuditFilter(dataset=each, actions=("publishing",)) for each in datasets)
    publishers = {entry.event.stage or "" for each in filters for entry in workspace.audit.entries(each)}
    with table_columns(workspace.state) as records:
        return records.built_from(publishers)


def _acquired_from_models(
    workspace: Workspace, related: RelatedColumns, searched: Collection[str]
) -> list[str]:
    """Give the other datasets that these have reached through a warehouse, however many times."""
    found: set[str] = set()
    while True:
        models = {each.writer for each in _models_from(workspace, {*searched, *found})}
        if not (new := set(related.downstream(models)) - {*models, *searched, *found}):
            return sorted(found)
        found |= new


def places_outside(
    workspace: Workspace, datasets: Collection[str], unsearched: Collection[str] = ()
) -> Iterator[Unreached]:
    """List sources and destinations from the audit log, which also has those that no pipeline names now."""
    found: dict[tuple[str, str], Unreached] = {}
    for dataset in sorted({*datasets, *unsearched}):
        for entry in workspace.audit.entries(AuditFilter(dataset=dataset, actions=tuple(_PLACES))):
            kind, place = _PLACES[entry.event.action], entry.event.place
            why = (
                "its rows are kept out from now on, but it may still have those of"
                if kind == "source"
                else "it was given rows of"
            )
            if place and not (kind == "source" and dataset in unsearched):
                found[kind, place] = Unreached(kind=kind, place=place, why=f"{why} {dataset}")
    for each in _models_from(workspace, {*datasets, *unsearched}):
        why = f"{each.writer} builds it from such rows; rebuild it in full once they have gone"
        if each.is_never_refreshed or each.is_dropped:
            why = (
                f"{each.writer} built it from such rows, and no full refresh removes them; delete them there"
            )
        found["model", str(each.table)] = Unreached(kind="destination", place=str(each.table), why=why)
    return (found[key] for key in sorted(found))
