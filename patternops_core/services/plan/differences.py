"""How a stage's definition differs from an earlier one, and what that and its inputs change in its rows."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sqlglot import exp

from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.plan import StagePlan, dataset_name
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import listed, shortened
from patternops_core.definition.types import widens
from patternops_core.gate.validate.rules import columns_of
from patternops_core.services.plan.dry_run import DryWorkspace
from patternops_core.services.plan.report import Effect
from patternops_core.sql.analysis import columns_in, parse_predicate, parse_query
from patternops_core.sql.constraints import constraints_of
from patternops_core.sql.dialect import as_written
from patternops_core.sql.impact import dependencies, formatted, normalised
from patternops_core.sql.lineage import Origins, Shape
from patternops_core.sql.naming import match_columns

_Key = tuple[str, ...]
_WITHOUT_MEANING = ("description", "term", "was", "sql", "sql_file")
_OF_THE_SCHEMA = ("type", "mask", "class")
"""The keys of a column whose effect shows when the predicted columns are compared with the stored ones."""
_OF_THE_VALUES = ("source", "path", "fields")
_LONGEST_VALUE = 120


@dataclass
class Difference:
    reasons: list[str] = field(default_factory=list)
    effect: Effect = field(default_factory=Effect)
    sql_diff: str | None = None
    other_source_columns: bool = False
    """Whether the stored columns no longer tell which ones the source gives."""


@dataclass(frozen=True)
class Comparison:
    """One stage, with the columns that its inputs will have."""

    workspace: DryWorkspace
    stage: StagePlan
    shapes: Mapping[str, Shape]

    def since(self, fingerprint: str, pipeline: str) -> Difference:
        """Compare today's definition with the one of this fingerprint, which ran in that pipeline."""
        stage = self.stage
        if fingerprint == stage.fingerprint and pipeline == stage.pipeline:
            return Difference()
        try:
            old = json.loads(self.workspace.audit.definition(fingerprint) or "")
            before = self._keys(old, pipeline, renames=True)
        except (StageError, ValueError):
            if fingerprint == stage.fingerprint:
                return Difference()
            reason = "its definition has changed; the earlier one cannot be read from the audit log"
            return Difference([reason], Effect(rows=True), other_source_columns=True)
        after, found = self._keys(json.loads(stage.meaning), stage.pipeline, renames=False), Difference()
        for key, was, now in _differing(before, after):
            found.reasons.append(_in_words(key, was, now))
            found.effect |= _effect_of(key, was, now, before, after)
            reshapes = key[0] in ("acquire", "other_columns") and key[-1] not in ("where", "incremental")
            undoes = (
                key[0] == "columns" and bool(was) and (len(key) == 2 or key[2] in ("mask", *_OF_THE_VALUES))
            )
            found.other_source_columns |= reshapes or undoes
        if old.get("sql") and stage.sql:
            self._compare_sql(old["sql"], pipeline, found)
        elif old.get("sql") or stage.sql:
            found.reasons.append("it is now made by SQL" if stage.sql else "it is no longer made by SQL")
            found.effect.rows = True
        return found

    def through_inputs(self, effects: Mapping[str, Effect]) -> tuple[Effect, list[str]]:
        """Work out what the changes to its inputs do to it, and say why."""
        stage, found, reasons = self.stage, Effect(), []
        traced = dependencies(normalised(self._tree), self.shapes) if stage.sql else None
        for dataset in (each for each in stage.reads if effects.get(each)):
            effect = effects[dataset]
            changed = frozenset((dataset, name) for name in effect.columns)
            referenced = changed & self._referenced()
            if effect.rows:
                found.rows = True
                reasons.append(f"it reads {dataset}, whose rows may change")
            elif dataset in stage.inputs and (traced is None or stage.definition.dataframe):
                found |= Effect(stage.verb != "publish", set(effect.columns))
                reasons.append(f"it reads {dataset}, in which {_changes(changed)}")
            elif deciding := referenced | (changed & traced.rows if traced else frozenset()):
                found.rows = True
                reasons.append(f"its rows depend on {dataset}, in which {_changes(deciding)}")
            elif traced and (read := changed & traced.shape.origins):
                found |= self._of_outputs(
                    traced.shape, {each.name for each in traced.shape.columns if each.origins & changed}
                )
                found.rows |= bool(changed & traced.shape.rest)
                reasons.append(f"it reads {dataset}, in which {_changes(read)}")
            if traced and not found.rows and (lost := self._no_longer_filled(dataset, effect)):
                found.columns |= lost
                reasons.append(f"{dataset} no longer gives it {listed(sorted(lost))}")
        return found, reasons

    def _no_longer_filled(self, dataset: str, effect: Effect) -> set[str]:
        """Give its stored copies of an input's columns that have gone, as under `select *`."""
        gone = {
            f"{dataset}.{name}"
            for name in effect.columns
            if dataset in self.shapes and not self.shapes[dataset].matching(name)
        }
        stored = self.workspace.ledger.head(self.stage.dataset).state.columns
        return {each.name for each in stored if each.copied and gone & {*each.origins}}

    def decides_rows(self, columns: set[str]) -> bool:
        """Whether other values in these columns may quarantine, filter or merge other rows."""
        stage = self.stage.definition
        judged = {name for name, each in stage.columns.items() if list(constraints_of(each))}
        judged.update(*(columns_of(each) for each in stage.checks.values() if each.action == "quarantine"))
        judged.update(stage.write.key, stage.ordering, filter(None, [stage.write.column]))
        judged.update(
            columns_in(stage.write.delete_when), columns_in(stage.acquire.where if stage.acquire else None)
        )
        # A history has a new version of a row whenever any of its values differs.
        return bool(columns & judged) or (bool(columns) and stage.write_mode == "history")

    @property
    def _tree(self) -> exp.Expr:
        tree = parse_query(self.stage.sql or "", self.stage.pipeline).tree
        assert tree is not None
        return tree

    def _referenced(self) -> Origins:
        targets = (
            each.references.in_.rpartition(".")
            for each in self.stage.definition.checks.values()
            if each.references
        )
        return frozenset((dataset_name(stage, self.stage.pipeline), name) for stage, _, name in targets)

    def _renamed_datasets(self) -> dict[str, str]:
        heads = map(self.workspace.ledger.head, self.stage.reads)
        return {
            old: head.dataset
            for head in heads
            for old in head.state.former_names
            if old not in self.stage.reads
        }

    def _compare_sql(self, old_sql: str, pipeline: str, found: Difference) -> None:
        old = parse_query(old_sql, pipeline).tree
        if old is None:
            found.reasons.append("its SQL has changed")
            found.effect.rows = True
            return
        states = [self.workspace.ledger.head(name).state for name in self.stage.inputs]
        present = {each.name for state in states for each in state.columns}
        columns = {
            former: name
            for state in states
            for name, earlier in state.former_columns.items()
            for former in earlier
            if name in present and former not in present
        }
        before, after = normalised(old, self._renamed_datasets(), columns), normalised(self._tree)
        if as_written(before) == as_written(after):
            return
        old_lines, new_lines = (formatted(each).splitlines() for each in (old, self._tree))
        found.sql_diff = "\n".join(list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:])
        was, now = (dependencies(each, self.shapes) for each in (before, after))
        own = {former: name for name, earlier in self.stage.renamed_columns.items() for former in earlier}
        origins = {own.get(each.name, each.name): each.origins for each in was.shape.columns}
        names = {
            each.name for each in now.shape.columns if origins.get(each.name, each.origins) != each.origins
        }
        effect = self._of_outputs(now.shape, names)
        effect.rows |= was.rows != now.rows or was.shape.rest != now.shape.rest
        gone = sorted(origins.keys() - {each.name for each in now.shape.columns})
        if effect.rows:
            found.reasons.append("its SQL may give other rows")
        elif names:
            found.reasons.append(f"its SQL computes {listed(sorted(names))} another way")
        else:
            found.reasons.append("its SQL selects other columns, or in another order")
        if gone and self.stage.definition.write_mode != "replace":
            found.reasons.append(f"its SQL no longer gives {listed(gone)}, which new rows have as NULL")
            effect.columns.update(gone)
        found.effect |= effect

    def _of_outputs(self, shape: Shape, names: set[str]) -> Effect:
        """Give these outputs of the SQL under the names that they are stored by."""
        stage, outputs = self.stage.definition, [each.name for each in shape.columns]
        with suppress(TerminalError):  # The dry run reports it.
            matched = match_columns(stage, outputs, "the SQL", may_lack=stage.columns)
            return Effect(columns={name for name, index in matched.items() if outputs[index] in names})
        return Effect(rows=True)

    def _keys(self, meaning: dict[str, Any], pipeline: str, *, renames: bool) -> dict[str, Any]:
        """Give a definition without its defaults and its layout, under today's names."""
        stage = Stage.model_validate(meaning["stage"], by_name=True)
        keys = stage.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        keys |= {key: meaning[key] for key in ("code", "expectations") if key in meaning}
        datasets = self._renamed_datasets() if renames else {}
        earlier = self.stage.renamed_columns if renames else {}
        columns = {old: new for new, each in earlier.items() for old in each if new not in stage.columns}

        def dataset(name: str) -> str:
            return datasets.get(dataset_name(name, pipeline), dataset_name(name, pipeline))

        def plain(value: Any, place: _Key) -> Any:
            last, is_named = place[-1], len(place) == 2 and place[0] in ("columns", "checks")
            if place[0] in ("with", "expectations") or place[:2] in (
                ("acquire", "query"),
                ("acquire", "body"),
            ):
                return value
            if isinstance(value, dict):
                is_of_names = place in (("columns",), ("checks",)) or (last == "fields" and not is_named)
                return {
                    columns.get(key, key) if place == ("columns",) else key: plain(each, (*place, key))
                    for key, each in value.items()
                    if is_of_names or key not in _WITHOUT_MEANING
                }
            if isinstance(value, list):
                return [plain(each, place) for each in value]
            if not isinstance(value, str):
                return value
            if place in stage.predicates and (tree := parse_predicate(value).tree):
                return as_written(normalised(tree.unnest(), columns=columns))
            if last in ("dataset", "changes", "inputs"):
                return dataset(value)
            if last == "in":
                return f"{dataset(value.rpartition('.')[0])}.{value.rpartition('.')[2]}"
            return (
                columns.get(value, value)
                if last in ("key", "order_by", "column", "cursor", "unique")
                else value
            )

        found = {key: plain(value, (key,)) for key, value in keys.items()}
        found["write"] = found.get("write", {}) | {"mode": stage.write_mode}
        return {"columns": {}, "checks": {}, **found}


class ColumnChange(NamedTuple):
    column: str
    kind: Literal["added", "removed", "masked", "widened", "retyped", "classified"]
    words: str


def schema_changes(before: Sequence[StoredColumn], after: Sequence[StoredColumn]) -> Iterator[ColumnChange]:
    old, new = ({each.name: each for each in columns} for columns in (before, after))
    for name, now in new.items():
        if (was := old.get(name)) is None:
            as_type = f", as {now.type}" if now.settled else ""
            yield ColumnChange(name, "added", f"the column `{name}` is added{as_type}")
            continue
        if was.mask != now.mask:
            state = f"masked by `{now.mask}`" if now.mask else "no longer masked"
            yield ColumnChange(name, "masked", f"`{name}` is {state}")
        elif was.type != now.type and was.settled and now.settled:
            words = f"`{name}` goes from {was.type} to {now.type}"
            yield ColumnChange(name, "widened" if widens(was.type, now.type) else "retyped", words)
        if gained := sorted({*now.classes} - {*was.classes}):
            yield ColumnChange(name, "classified", f"`{name}` is now classified as {listed(gained)}")
    for name in (each for each in old if each not in new):
        yield ColumnChange(name, "removed", f"the column `{name}` is removed")


def _differing(before: Any, after: Any, place: _Key = ()) -> Iterator[tuple[_Key, Any, Any]]:
    is_whole = len(place) == 2 and place[0] in ("columns", "checks") and None in (before, after)
    if is_whole or not all(isinstance(each, dict | None) for each in (before, after)):
        if before != after:
            yield place, before, after
        return
    for key in {**(before or {}), **(after or {})}:
        yield from _differing((before or {}).get(key), (after or {}).get(key), (*place, key))


def _effect_of(key: _Key, was: Any, now: Any, *definitions: dict[str, Any]) -> Effect:
    if key[0] == "columns":
        changed = set(key[2:3]) or {*(was or {}), *(now or {})}
        values = {key[1]} if changed & {*_OF_THE_VALUES} else set()
        return Effect(bool(changed - {*_OF_THE_SCHEMA, *_OF_THE_VALUES}), values)
    if key[0] == "checks":
        checks = filter(None, (each["checks"].get(key[1]) for each in definitions))
        of_rows = (each for each in checks if not each.keys() & {"row_count", "freshness"})
        return Effect(any(each.get("on_fail", "quarantine") == "quarantine" for each in of_rows))
    return Effect(key[0] != "other_columns" and key[-1] != "allow_empty")


def _in_words(key: _Key, was: Any, now: Any) -> str:
    name = f"`{'.'.join(key)}`"
    before, after = (
        shortened(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False), _LONGEST_VALUE)
        for each in (was, now)
    )
    if was is None:
        return f"{name} is set to `{after}`"
    return (
        f"{name} is no longer `{before}`" if now is None else f"{name} was `{before}`, and is now `{after}`"
    )


def _changes(columns: Origins) -> str:
    return f"{listed(sorted(name for _, name in columns))} {'change' if len(columns) > 1 else 'changes'}"
