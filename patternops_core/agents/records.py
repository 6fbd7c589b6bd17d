"""A dataset's new and changed rows as a feed. They are read from the store, and kept nowhere else."""

import json
from collections.abc import Generator, Iterable, Iterator
from itertools import takewhile
from typing import Any

from sqlglot import exp

from patternops_core.agents.clearance import Receiver, ask_policies, audit, subscribed_stage, visible_columns
from patternops_core.contracts.agents import (
    MAX_MESSAGE_BYTES,
    AgentMessage,
    Position,
    Records,
    Steps,
    message_id,
)
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.json_values import json_value
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.relation import RUN_ID, Relation, Rows
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import column, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows
from patternops_core.sql.results import python_records

MAX_ROWS = 1000

_Row = dict[str, Any]
_Delivery = Generator[tuple[AgentMessage | None, Position], None, bool]


class RecordFeed:
    """A position has the dataset's `origin`, the last `version` that was given in full and, within a later
    one, `part`: its `manifest`, the `columns` that were given, and how many `rows`.
    """

    def __init__(self, workspace: Workspace, dataset: str, receiver: Receiver) -> None:
        self._workspace, self._dataset, self._receiver = workspace, dataset, receiver
        self.name = f"records of {dataset}"
        self._is_defined = False

    def end(self) -> Position:
        manifest = self._workspace.store.head(self._dataset).manifest
        return _after(manifest) if manifest else {}

    def read(self, position: Position) -> Steps:
        if not self._is_defined:  # Else a misspelt name would only ever have nothing new.
            subscribed_stage(self._workspace.environment, self._dataset)
            self._is_defined = True
        store = self._workspace.store
        head = store.head(self._dataset)
        if head.manifest is None or not head.state.has_data or position == _after(head.manifest):
            return
        if position.get("origin") != head.state.origin:  # It was begun anew, so all of its rows are new.
            position = {"origin": head.state.origin, "version": 0}
        part = position.get("part")
        if part and part["manifest"] != head.manifest.id and not self._was_amended(part["manifest"]):
            begun = store.at(self._dataset, part["manifest"])
            if begun and begun.manifest:
                if not (yield from self._deliver(begun, position)):
                    return
                position = _after(begun.manifest)
        yield from self._deliver(head, position)

    def _deliver(self, snapshot: Snapshot, position: Position) -> _Delivery:
        """Yield one version's changed rows as messages. Return False if an erasure or a mask cut it short."""
        workspace, receiver, manifest = self._workspace, self._receiver, snapshot.manifest
        assert manifest
        since, after = position["version"], _after(manifest)
        visible = visible_columns(workspace, receiver, snapshot)
        types = {**{each.name: each.type for each in visible}, RUN_ID: "text"}
        blank = Records(
            since=since,
            version=manifest.version,
            columns=types,
            classes={each.name: each.classes for each in visible if each.classes},
            withheld=tuple(each.name for each in snapshot.state.columns if each.name not in types),
            rows=[],
        )
        part = {"manifest": manifest.id, "columns": message_id(*types)}
        resumed = position.get("part", {})
        done = resumed["rows"] if part.items() <= resumed.items() else 0
        with workspace.backend() as backend:
            batch = snapshot.state.batch  # It is new as a whole, even if its rows were reused.
            changed = backend.read(snapshot, 0 if batch and batch.version > since else since)
            if not (total := count_rows(backend, changed)):
                yield None, after
                return True
            ask_policies(workspace, receiver, manifest, visible, total)
            audit(workspace, "publishing", receiver, manifest)  # First, so that no rows leave unrecorded.
            room = MAX_MESSAGE_BYTES - 2 * len(blank.model_dump_json()) - 5000
            for rows, cut in _parts(_rows(backend.stream(_in_order(changed, types)), done), room):
                if self._was_amended(manifest.id):
                    return False
                facts = {"offset": done, "last": done + len(rows) == total, "rows": rows, "too_large": cut}
                body = blank.model_copy(update=facts)
                done += len(rows)
                within = {**position, "part": {**part, "rows": done}}
                yield _message(manifest, body), after if body.last else within
        audit(workspace, "published", receiver, manifest, total)
        return True

    def _was_amended(self, manifest_id: int) -> bool:
        """Whether values have since been erased or masked, and so must not be read from that version."""
        store = self._workspace.store
        latest = store.head(self._dataset).manifest
        later = takewhile(lambda each: each.id > manifest_id, store.history(latest) if latest else ())
        return any(each.action in ("erasure", "remask") for each in later)


def _after(manifest: Manifest) -> Position:
    return {"origin": manifest.state.origin, "version": manifest.version}


def _in_order(changed: Relation, types: dict[str, str]) -> exp.Select:
    """Select the rows in one fixed order, so that a position can lie within a version."""
    unordered = ("json", "binary")
    keys = [
        as_text(column(name), kind) if kind in unordered else column(name) for name, kind in types.items()
    ]
    return select(types, changed).order_by(*keys, copy=False)


def _rows(stream: Rows, skipped: int) -> Iterator[_Row]:
    for batch in stream.open():
        for start in range(skipped, len(batch), MAX_ROWS):
            yield from map(json_value, python_records(batch.slice(start, MAX_ROWS)))
        skipped = max(0, skipped - len(batch))


def _parts(rows: Iterable[_Row], room: int) -> Iterator[tuple[list[_Row], tuple[str, ...]]]:
    """Split rows into messages, each with the columns that were dropped from a row that fits in none."""
    part: list[_Row] = []
    used = 0
    for row in rows:
        size = _size(row)
        if part and (used + size > room or len(part) == MAX_ROWS):
            yield part, ()
            part, used = [], 0
        if size > room:
            yield _cut_down(row, room)
        else:
            part.append(row)
            used += size
    if part:
        yield part, ()


def _cut_down(row: _Row, room: int) -> tuple[list[_Row], tuple[str, ...]]:
    cut = []
    for name in sorted(row, key=lambda name: -_size(row[name])):
        if _size(row) <= room:
            break
        row[name] = None
        cut.append(name)
    return [row], tuple(cut)


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode()) + 1


def _message(manifest: Manifest, body: Records) -> AgentMessage:
    pipeline, _, stage = manifest.dataset.partition(".")
    return AgentMessage(
        id=message_id("records", manifest.dataset, manifest.id, body.since, body.offset, *body.columns),
        at=manifest.committed_at,
        pipeline=pipeline,
        stage=stage,
        run_id=manifest.run_id,
        body=body,
        classes=body.all_classes,
    )
