"""The quarantine as a workflow: list what is in it, export it for fixing, and replay it."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from patternops_core import disk
from patternops_core.compiler.environment import local_connection
from patternops_core.contracts.audit import AuditEvent, own_identity
from patternops_core.contracts.backend import Backend
from patternops_core.contracts.connection import Reading, Source
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import EncodingError
from patternops_core.contracts.manifest import QUARANTINE_ROW, QuarantineBatch
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import REASONS, RUN_ID, SOURCE, Rows
from patternops_core.definition.discovery import absolute
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.problems import UsageError, advice
from patternops_core.definition.reading import Read
from patternops_core.gate.quarantine.store import own_columns, read_quarantine
from patternops_core.runtime.replay import replay_batch
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import fill, select
from patternops_core.sql.measures import records

MAX_CORRECTIONS = 1_048_576  # The rows of a spreadsheet.

# What a spreadsheet would run as a formula, or spoil as a number. An apostrophe keeps it text.
_NOT_PLAIN = re.compile(r"$|\s*[=+@'\t\r]|\s*-(?![0-9]+(\.[0-9]+)?$)|0[0-9]|[0-9]{12}|[0-9]+[eE][0-9]+$")
# What it would turn into a date, a number or a truth value, though its column is text.
_RETYPED = re.compile(
    r"(?i)\s*(true|false|[-($€£]*[0-9.][-0-9/.,:%) ]*([ap]m)?"
    r"|([0-9]+[- ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]?[0-9]*)\s*$"
)


class Quarantined(Data):
    """What one stage holds in quarantine."""

    dataset: str
    rows: int
    reasons: dict[str, int]
    """Rows by reason, most first. A row can have several."""
    batches: tuple[QuarantineBatch, ...]
    sample: list[dict[str, Any]]
    """The newest rows, without their classified columns."""


class Replay(Data):
    dataset: str
    released: int
    """Rows that left the quarantine. A newer stored row may have superseded some."""
    written: int
    held: int
    not_replayable: int
    """Of those held: rows of a rejected batch, or of one that has been replaced."""
    unknown: int
    """Rows of the corrections that are not, or no longer, there to be replayed."""


def quarantined_rows(plan: Plan, stage: str | None, run_id: str | None, sample: int) -> list[Quarantined]:
    stages = (
        [_stage(plan, stage)]
        if stage
        else [each for each in plan.stages.values() if each.definition.has_dataset]
    )
    with Workspace(plan.environment).backend() as backend:
        return [_held(backend, each, run_id, sample) for each in stages]


def export(plan: Plan, stage: str, target: Path) -> int:
    """Write the quarantined rows as CSV for a spreadsheet, and return their number."""
    if target.suffix.lower() != ".csv":
        raise UsageError("an export is a CSV file; end its name in .csv")
    if target.exists():
        raise UsageError(f"{target} exists, and may hold corrections; remove it, or give another name")
    workspace, written = Workspace(plan.environment), 0
    with workspace.backend() as backend, disk.replacing(absolute(target)) as draft:
        head = backend.ledger.head(_stage(plan, stage).dataset)
        held = read_quarantine(backend, head)
        event = AuditEvent(
            action="export",
            identity=own_identity(),
            dataset=head.dataset,
            version=head.manifest.version if head.manifest else None,
            definition=head.manifest.definition or None if head.manifest else None,
            place=os.fsencode(absolute(target)).decode(errors="replace"),
            detail=f"{_rows(head.state.quarantine):,} quarantined rows",
        )
        workspace.audit.append([event])
        names = [QUARANTINE_ROW, *own_columns(held), REASONS, SOURCE, RUN_ID]
        types = {each.name: each.type for each in head.state.columns}
        texts = [types.get(name) == "text" for name in names]
        # The byte order mark makes Excel read UTF-8.
        with draft.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(names)
            for batch in backend.stream(select(names, held)).open():
                writer.writerows(map(_as_cell, record.values(), texts) for record in batch.to_pylist())
                written += len(batch)
    return written


def replay(plan: Plan, stage: str, corrections: Path | None = None) -> Replay:
    workspace, dataset = Workspace(plan.environment), _stage(plan, stage).dataset
    fixed = None if corrections is None else _read_corrections(workspace, absolute(corrections))
    listed = set(fixed[QUARANTINE_ROW].to_pylist()) if fixed is not None else None
    if fixed is not None:
        _refuse_unknown_columns(workspace, dataset, fixed.column_names)
    before, written = workspace.store.head(dataset).state.quarantine, 0
    for batch in (batch for batch in before if batch.replayable):
        if listed is not None:
            with workspace.backend() as backend:
                held = backend.read_attachments(dataset, [batch.attachment])
                own = {record[QUARANTINE_ROW] for record in records(backend, select([QUARANTINE_ROW], held))}
            if own.isdisjoint(listed):
                continue
            listed -= own
        written += replay_batch(
            plan, stage, batch, None if fixed is None else Rows(fixed.schema, fixed.to_batches)
        )
    after = workspace.store.head(dataset).state.quarantine
    return Replay(
        dataset=dataset,
        released=_rows(before) - _rows(after),
        written=written,
        held=_rows(after),
        not_replayable=_rows(tuple(batch for batch in after if not batch.replayable)),
        unknown=len(listed or ()),
    )


def _refuse_unknown_columns(workspace: Workspace, dataset: str, names: list[str]) -> None:
    with workspace.backend() as backend:
        head = backend.ledger.head(dataset)
        known = [*read_quarantine(backend, head).columns, *(each.name for each in head.state.columns)]
    for name in (name for name in names if name not in known):
        raise UsageError(f"the quarantine has no column `{name}`; {advice(name, dict.fromkeys(known))}")


def _rows(batches: tuple[QuarantineBatch, ...]) -> int:
    return sum(batch.rows for batch in batches)


def _stage(plan: Plan, name: str) -> StagePlan:
    if plan.stages[name].verb == "publish":
        raise UsageError(f"`{name}` publishes, so it has no quarantine; name the stage that it reads")
    if plan.stages[name].model:
        raise UsageError(
            f"`{name}` is built in a warehouse, so it has no quarantine; its tests are its checks"
        )
    return plan.stages[name]


def _as_cell(value: str | list[str] | None, is_text: bool) -> str | None:
    text = " ".join(value) if isinstance(value, list) else value
    return f"'{text}" if text is not None and _needs_guard(text, is_text) else text


def _from_cell(text: str | None) -> str | None:
    return text[1:] if text and text[0] == "'" and _needs_guard(text[1:], True) else text


def _needs_guard(text: str, is_text: bool) -> bool:
    return bool(_NOT_PLAIN.match(text) or (is_text and _RETYPED.match(text[:100])))


def _read_corrections(workspace: Workspace, path: Path) -> pa.Table:
    """By the same reader as any source, since a spreadsheet saves with its own delimiter."""
    if not path.is_file():
        raise UsageError(f"{path} does not exist; give the file that `quarantine export` wrote")
    source: Source = workspace.create("connection", local_connection(path))
    acquire = Acquire.model_construct(
        object=path.name, read=Read(first_data_row=1, footer_rows=0, subtotals="keep")
    )
    (part,) = source.parts(Reading(acquire=acquire, scratch=workspace.site.home))
    try:
        names = [name for name, _ in part.columns]
        if QUARANTINE_ROW not in names or len(set(names)) != len(names):
            raise UsageError(
                f"{path.name} must have the columns that `quarantine export` wrote, `{QUARANTINE_ROW}` "
                "among them"
            )
        rows = list(
            _corrections(path, names, part.read(dict.fromkeys(range(len(names))), lambda warning: None))
        )
    except EncodingError:
        raise UsageError(f"{path.name} is not UTF-8; save it again as CSV UTF-8, or as xlsx") from None
    if len({row[QUARANTINE_ROW] for row in rows}) != len(rows):
        raise UsageError(f"{path.name} has a `{QUARANTINE_ROW}` twice; keep one line for each")
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(names, pa.string())))


def _corrections(
    path: Path, names: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[dict[str, str | None]]:
    records_read = (
        list(record.values())[: len(names) + 2] for batch in batches for record in batch.to_pylist()
    )
    for number, (*cells, source, malformed) in enumerate(records_read):
        if malformed:
            raise UsageError(f"{source} has more cells than the header; fix that line")
        if number == MAX_CORRECTIONS:
            raise UsageError(f"{path.name} is over the limit of {MAX_CORRECTIONS:,} rows; split it")
        yield dict(zip(names, map(_from_cell, cells), strict=True))


def _held(backend: Backend, stage: StagePlan, run_id: str | None, sample: int) -> Quarantined:
    head = backend.ledger.head(stage.dataset)
    own = backend.ledger.find(stage.dataset, run_id) if run_id else None
    run_id = own.manifest.author if own and own.manifest else run_id
    batches = tuple(each for each in head.state.quarantine if run_id in (None, each.run_id))
    held = read_quarantine(backend, head, batches)
    reasons: Counter[str] = Counter()
    for group in records(backend, select([REASONS, fill("count(*)").as_("n")], held).group_by(REASONS)):
        reasons.update(dict.fromkeys(group[REASONS], group["n"]))
    classified = {each.name for each in stage.columns if each.classes}
    classified |= {each.name for each in head.state.columns if each.classes}
    newest = read_quarantine(backend, head, batches[-1:])
    visible = [SOURCE, REASONS, *(name for name in own_columns(newest) if name not in classified)]
    return Quarantined(
        dataset=stage.dataset,
        rows=_rows(batches),
        reasons=dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))),
        batches=batches,
        sample=records(backend, select(visible, newest).limit(sample)),
    )
