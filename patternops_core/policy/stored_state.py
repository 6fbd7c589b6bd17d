"""Compares what a dataset's stored state belongs to with today's definition: the same, migrate, or refuse."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from patternops_core.contracts.attempt import Consent
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.manifest import DatasetState, SourceId
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.fields import added_mask, uses_key
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Stage
from patternops_core.definition.problems import listed
from patternops_core.definition.types import widens
from patternops_core.sql.naming import loose_name


@dataclass(frozen=True, kw_only=True)
class Today:
    """All that the stored state is compared with."""

    stage: StagePlan
    environment: Environment
    siblings: Collection[str] = ()
    """The datasets of its pipeline."""
    source: SourceId | None = None
    mask_key_id: str | None = None
    full_refresh: bool = False
    consent: Consent = Consent()  # noqa: RUF009


@dataclass(frozen=True, kw_only=True)
class Verdict:
    refusal: str | None = None
    """The cause, and the fix."""
    adopt: str | None = None
    """The former name whose stored state is to be carried over."""
    release: str | None = None
    """The former name that still holds a copy, since carrying it over was cut short."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """Each stored column's new name."""
    widen: Mapping[str, str] = field(default_factory=dict)
    """Each stored column's new type. The next commit applies it."""

    @property
    def change(self) -> Literal["same", "migrate", "refuse"]:
        return (
            "refuse"
            if self.refusal
            else "migrate"
            if self.adopt or self.release or self.rename or self.widen
            else "same"
        )


def compare(
    today: Today, own: DatasetState, others: Mapping[str, DatasetState], copied: str | None = None
) -> Verdict:
    """Decide whether a stage can go on from what is stored.

    `others` has the states under its former names, and under the name that it was renamed to.
    `copied` is the former name, if any, whose latest commit it has carried over already.
    """
    stage = today.stage
    holders = [name for name in stage.former_names if name != copied and others[name].has_data]
    if len(holders) + own.has_data > 1:
        both = [*holders, *([stage.dataset] if own.has_data else [])]
        return Verdict(
            refusal=f"both {both[0]} and {both[1]} hold data, so `was` cannot join them; "
            f"remove the one that is not wanted with `patternops drop {both[1]}`, or remove `was`"
        )
    successor = own.renamed_to
    if successor and not holders and successor not in today.siblings and others[successor].has_data:
        return Verdict(
            refusal=f"{stage.dataset} was renamed to {successor}, which has its rows; add `was: {successor}` "
            f"to take them back, or start empty after `patternops drop {stage.dataset}`"
        )
    adopt = next(iter(holders), None)
    stored = others[adopt] if adopt else own
    if today.full_refresh:
        return Verdict(refusal=refresh_refusal(today, stored), adopt=adopt, release=copied)
    names = {each.name for each in stored.columns}
    rename = {old: new for new, earlier in stage.renamed_columns.items() for old in earlier if old in names}
    if stage.definition.write_mode == "replace":  # The next batch takes the place of all of them.
        rename = {old: new for old, new in rename.items() if new not in names}
    after = with_renamed_columns(stored, rename)
    declared = _declared_columns(stage.definition, after)
    keeps_rows = bool(after.total_rows) and stage.definition.write_mode != "replace"
    refusals = (
        *_other_profile(today, stored),
        *_doubled_columns(stage.definition, stored, rename),
        *_other_mode(stage.definition, stored),
        *_other_terms(stage.definition, after),
        *_other_source(today, stored),
        *_other_keys(today, after),
        *(_unmasked_columns(today, stored) if keeps_rows else ()),
        *(column_clashes(stage.definition, declared, today.mask_key_id, after) if keeps_rows else ()),
    )
    types = {each.name: each.type for each in after.columns if each.settled and keeps_rows}
    widen = {
        name: each.type for name, each in declared.items() if name in types and widens(types[name], each.type)
    }
    return Verdict(
        refusal=next(iter(refusals), None), adopt=adopt, release=copied, rename=rename, widen=widen
    )


def refresh_refusal(today: Today, stored: DatasetState) -> str | None:
    """Say why a full refresh needs `--yes`, if it does."""
    if today.consent.yes or not stored.total_rows:
        return None
    if stored.mode != "history" and not today.environment.production:
        return None
    what = (
        "versions of a history, which no source can give again"
        if stored.mode == "history"
        else "rows in production"
    )
    return (
        f"a full refresh would drop {today.stage.dataset}: {stored.total_rows:,} {what}; add `--yes` to do it"
    )


def terms_of(stage: Stage) -> dict[str, str]:
    """What the stored rows and the deduplication state take for granted."""
    write, acquire = stage.write, stage.acquire
    terms = {
        "incremental": (
            acquire
            and acquire.incremental
            and ("changes" if acquire.per else acquire.incremental.by or f"cursor: {stage.cursor}")
        )
        or (stage.changes and f"changes: {stage.changes}"),
        "write.key": ", ".join(sorted(write.key)),
        "write.order_by": write.order_by if write.delete_when or write.mode == "history" else None,
    }
    return {key: value for key, value in terms.items() if isinstance(value, str) and value}


def log_selection(stage: Stage) -> str:
    """Digest what chooses a table's rows and columns. Once that changes, its log alone is not enough."""
    assert stage.acquire
    columns = sorted(
        (name, each.source, each.path, each.mask == "drop")
        for name, each in stage.columns.items()
        if stage.other_columns == "drop" or each.source or each.path or each.mask == "drop"
    )
    read = stage.acquire.read.model_dump(exclude_defaults=True)
    rows = stage.acquire.where, stage.write.delete_when, stage.write.missing == "keep", sorted(read.items())
    return hashlib.sha256(ascii((rows, stage.other_columns == "drop", columns)).encode()).hexdigest()[:16]


def with_renamed_columns(state: DatasetState, names: Mapping[str, str]) -> DatasetState:
    if not names:
        return state
    terms = dict(state.terms)
    for key in terms.keys() & {"write.key", "write.order_by"}:
        terms[key] = ", ".join(sorted(names.get(each, each) for each in terms[key].split(", ")))
    if (cursor := terms.get("incremental", "").removeprefix("cursor: ")) in names:
        terms["incremental"] = terms["incremental"].replace(f"cursor: {cursor}", f"cursor: {names[cursor]}")
    columns = tuple(
        each.model_copy(update={"name": names.get(each.name, each.name)}) for each in state.columns
    )
    return state.model_copy(update={"columns": columns, "terms": terms})


def masked_sources(stage: Stage) -> dict[str, str]:
    """Each masked column, by every loose name under which its values may have been stored before."""
    masked = {name: each for name, each in stage.columns.items() if each.masking}
    found = {
        loose_name(alias): name
        for name, each in masked.items()
        for alias in (name, each.source or name, *each.was)
    }
    # A declared column of the same source is the user's own choice.
    return {
        key: name
        for key, name in found.items()
        if key not in map(loose_name, stage.columns.keys() - masked.keys())
    }


def declared_masks(stage: Stage) -> dict[str, str]:
    return {name: each.masking for name, each in stage.columns.items() if each.masking}


def masked_parents(stage: Stage) -> dict[str, str]:
    """Each masked column that has a `path`, by the loose name of the column that it is taken out of."""
    return {
        loose_name(each.source or each.path.partition(".")[0]): name
        for name, each in stage.columns.items()
        if each.masking and each.path and (each.source or "." in each.path)
    }


def column_clashes(
    stage: Stage, arriving: Mapping[str, StoredColumn], key_id: str | None, stored: DatasetState
) -> Iterator[str]:
    """Say why these columns' rows cannot lie beside the stored ones, each time with the fix."""
    anew, masked_as = start_anew(stage), masked_sources(stage)
    if stage.write_mode == "history" and HISTORY_COLUMNS[0] not in {each.name for each in stored.columns}:
        yield f"the stored rows were not written as `history`; change the mode back, {anew}"
    for old in stored.columns:
        masked = masked_as.get(loose_name(old.name))
        if masked and not old.mask and old.name not in arriving:
            fix = "change it back"
            if masked == old.name and stage.columns[masked].mask == "drop":
                fix = "remove it with `patternops remask`"
            elif all(each.name != masked for each in stored.columns):
                fix = f"give it `was: {old.name}` and run `patternops remask`"
            yield f"`{masked}` is now masked, but stored rows hold it as `{old.name}`; {fix}, {anew}"
        if (new := arriving.get(old.name)) is None:
            continue
        if old.mask != new.mask and old.settled:
            before, after = (f"`mask: {each.mask}`" if each.mask else "no mask" for each in (old, new))
            fix = "mask them with `patternops remask`" if added_mask(old.mask, new.mask) else "change it back"
            yield f"`{new.name}` now has {after}, but stored rows have {before}; {fix}, {anew}"
        if uses_key(old.mask) and key_id not in (None, stored.mask_key_id):
            yield f"stored values of `{new.name}` were hashed under another mask key; use that key, {anew}"
        if old.type != new.type and old.settled and not widens(old.type, new.type):
            yield (
                f"`{new.name}` is now {new.type}, but is stored as {old.type}; declare it as {old.type}, "
                f"{anew}"
            )


def start_anew(stage: Stage) -> str:
    """A full refresh is refused where the broker no longer has the messages."""
    if stage.takes_messages:
        return "or start another dataset by giving the stage a new name"
    return "or start the dataset anew by running only its `--stage` with `--full-refresh`"


def _declared_columns(stage: Stage, stored: DatasetState) -> dict[str, StoredColumn]:
    """The stored columns, as far as the definition alone says what they now are."""
    found = {}
    for old in stored.columns:
        if (column := stage.columns.get(old.name)) and column.mask != "drop":
            # Only a run can tell whether a derived column copies a masked one.
            mask = column.masking if stage.acquire else column.mask or old.mask
            found[old.name] = old.model_copy(
                update={"mask": mask, "type": "text" if column.mask else column.type}
            )
    return found


def _unmasked_columns(today: Today, stored: DatasetState) -> Iterator[str]:
    if stored.unmasked and not (today.stage.can_rebuild or today.consent.yes):
        yield (
            f"its stored rows have {listed(stored.unmasked)}, computed from values that are masked now; give "
            "each a `mask` and run `patternops remask`, run once with `--yes` if they give nothing away, "
            f"{start_anew(today.stage.definition)}"
        )


def _other_profile(today: Today, stored: DatasetState) -> Iterator[str]:
    environment = today.environment
    shared = stored.has_data and stored.profile in environment.other_profiles
    if shared and not (environment.states_home or today.consent.keep_progress):
        yield (
            f"{today.stage.dataset} belongs to the profile `{stored.profile}`, whose rows would mix with "
            f"those of `{environment.profile}`; give each profile a `home` and a store of its own, or give "
            "both the same `home` to share them; if it is this profile's alone now, run once with "
            "`--keep-progress`"
        )


def _doubled_columns(stage: Stage, stored: DatasetState, rename: Mapping[str, str]) -> Iterator[str]:
    names = [rename.get(each.name, each.name) for each in stored.columns]
    for old, new in rename.items():
        if names.count(new) > 1:
            yield (
                f"`{new}` was `{old}`, but both are stored, so `was` cannot join them; remove `was`, "
                f"{start_anew(stage)}"
            )


def _other_mode(stage: Stage, stored: DatasetState) -> Iterator[str]:
    old, new = stored.mode, stage.write_mode
    if not stored.total_rows or old in (None, new, "replace"):
        return
    if new == "replace" or old == "history" or (old, new) == ("merge", "append"):
        harm = "wipe" if new == "replace" else "double" if new == "append" else "corrupt"
        yield (
            f"its {stored.total_rows:,} stored rows were written by `{old}`, and `{new}` would {harm} them; "
            f"put `write: {{mode: {old}}}` back, {start_anew(stage)}"
        )


def _other_terms(stage: Stage, stored: DatasetState) -> Iterator[str]:
    """Rows taken or keyed one way would be doubled by a stage that takes or keys them another."""
    if not (stored.total_rows or stored.progress.memories):
        return
    terms = terms_of(stage)
    if (
        stage.write_mode == "append"
        and (old := stored.terms.get("incremental"))
        and not stage.incremental
        and not old.startswith("changes:")
    ):
        yield (
            f"`incremental` was `{old}`, and without it every row would be appended again; put it back, "
            f"{start_anew(stage)}"
        )
    for key, new in terms.items():
        old = stored.terms.get(key)
        # A merge takes its own rows again without harm, and nothing depends on an order that was not there.
        harmless = old is None and stage.write_mode == "merge" and key != "write.key"
        # A log begins with a snapshot, which is compared with the stored rows.
        harmless |= key == "incremental" and stage.reads_log
        # The input is known by its origin, so it may be renamed.
        harmless |= bool(stage.changes and key == "incremental" and old and old.startswith("changes:"))
        if old != new and not harmless:
            before = f"was `{old}`" if old else "was not set"
            yield f"`{key}` {before} when the stored rows were written; change it back, {start_anew(stage)}"


def _other_keys(today: Today, stored: DatasetState) -> Iterator[str]:
    """A key or a cursor that is read or hashed another way no longer means what the stored ones do."""
    stage = today.stage.definition
    identifying = {*stage.write.key, *filter(None, [stage.cursor])} if stored.total_rows else ()
    for old in (each for each in stored.columns if each.name in identifying):
        new = stage.columns.get(old.name)
        if new and new.mask == old.mask == "hash" and old.masked_type not in (None, new.type):
            yield (
                f"`{old.name}` was hashed as {old.masked_type}, and as {new.type} a key could get another "
                f"hash; change it back, {start_anew(stage)}"
            )
        source = (new.source or (new.path or "").rpartition(".")[2] if new else None) or old.name
        names = {loose_name(each) for each in (source, *(new.was if new else ()))}
        if (
            stage.acquire
            and loose_name(old.source or old.name) not in names
            and not today.consent.keep_progress
        ):
            yield (
                f"`{old.name}` was read from `{old.source or old.name}`, and now from `{source}`; if that "
                "has the same values, run once with `--keep-progress`; if not, change it back, "
                f"{start_anew(stage)}"
            )


def _other_source(today: Today, stored: DatasetState) -> Iterator[str]:
    old, new = stored.source, today.source
    # A stage with `per` fetches all children again if its request has changed.
    if (
        not (old and new and (stored.progress.memories or stored.progress.consumed))
        or today.consent.keep_progress
        or today.stage.sent_columns
    ):
        return
    if today.stage.definition.changes:  # The input is known by its origin.
        same = True
    elif old.digests:
        same = not set(old.digests).isdisjoint(new.digests)
    else:  # Format 1 has only the names.
        by_cursor = today.stage.definition.cursor
        same = old.place == new.place if by_cursor else old.place.split(":")[0] == new.place.split(":")[0]
    memory = "cursor" if today.stage.definition.cursor else "list of loaded files"
    if today.stage.definition.changes:
        memory = "position in its input"
    if same and (changed := old.changed_parameters(new)):
        yield (
            f"the parameter `{changed[0]}` has another value, and the {memory} belongs to the earlier one; "
            "if both select the same rows, run once with `--keep-progress`; if not, give each value a stage "
            f"of its own, {start_anew(today.stage.definition)}"
        )
    edited = (key for key, each in old.reading.items() if set(each).isdisjoint(new.reading.get(key, each)))
    for key in edited if same else ():
        yield (
            f"`{key}` has changed, and the {memory} belongs to the earlier one; if the rows that were read "
            "before would come out the same, or are not read again and may stay as they are, run once with "
            f"`--keep-progress`; if not, change it back, {start_anew(today.stage.definition)}"
        )
    if not same:
        change = f"`{new.place}` now leads elsewhere" if old.place == new.place else f"it was `{old.place}`"
        yield (
            f"the source has changed ({change}), and the {memory} belongs to the earlier one; if both hold "
            "the same data, run once with `--keep-progress`; if not, read it in a new stage, "
            f"{start_anew(today.stage.definition)}"
        )
