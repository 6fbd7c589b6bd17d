"""Follows classes into a warehouse by `publish`, through its models, and back by `acquire`."""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from operator import or_

from patternops_core.compiler.places import table_of
from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.model_project import ModelOutcome
from patternops_core.contracts.plan import ModelPlan, StagePlan, Table
from patternops_core.contracts.relation import Inheritance
from patternops_core.contracts.results import StoredColumn
from patternops_core.echo.table_columns import (
    ANY,
    ColumnRecord,
    Protection,
    TableColumns,
    TableRecord,
    table_columns,
)
from patternops_core.gate.governance.enforce import as_governed
from patternops_core.runtime.warehouse_aliases import server_key
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.lineage import Output, Shape
from patternops_core.sql.warehouse_lineage import parse_in_dialect, shape_in_warehouse


def record_publication(workspace: Workspace, attempt: Attempt, *, is_pending: bool, replaces: bool) -> None:
    """Record what a stage sends to a table. It is pending from before the first row can land."""
    stage = attempt.stage
    if not (table := _table_of(workspace, stage)):
        return
    columns = {
        each.name.lower(): ColumnRecord.of(Protection(frozenset(each.classes), frozenset(each.detected)))
        for each in as_governed(attempt, attempt.inputs[stage.inputs[0]])
    }
    if is_pending and not any(each.protection for each in columns.values()):
        return
    record = TableRecord(
        writer=stage.dataset,
        table=table,
        server=server_key(workspace, stage),
        is_pending=is_pending,
        columns=columns,
    )
    with table_columns(workspace.state) as records:
        records.keep(record, replaces=replaces)


def inheritance_of(workspace: Workspace, stage: StagePlan) -> Callable[[str], Inheritance] | None:
    """Give what each column of an acquired table takes over, if the project has written that table."""
    if not (stage.may_inherit_classes and (table := _table_of(workspace, stage))):
        return None
    with table_columns(workspace.state) as records:
        writers = records.of(table)
        models = [each for each in writers if each.is_model]
        # A class that was declared after the model was built counts too.
        found = {
            name: records.protection(table, name, follow=lambda record: True)
            for each in writers
            for name in (*each.columns, ANY)
        }

    def inherited(column: str) -> Inheritance:
        name = column.lower()
        protection = found.get(name, found[ANY])
        origins = tuple(f"{each.writer}.{name}" for each in models if name in each.columns)
        origins = origins or tuple(dict.fromkeys(f"{each.writer}.{ANY}" for each in models))
        return Inheritance(classes=protection.classes, detected=protection.detected, origins=origins)

    return inherited if writers else None


def _table_of(workspace: Workspace, stage: StagePlan) -> Table | None:
    return table_of(stage, workspace.environment.root, workspace.secrets.resolve)


_Origins = list[tuple[Table, str]]


class ModelColumns:
    """The lineage and the classes of one model's table, around its build."""

    def __init__(self, workspace: Workspace, stage: StagePlan, model: ModelPlan) -> None:
        self._state, self._stage, self._model = workspace.state, stage, model
        self._server = server_key(workspace, stage)
        with table_columns(self._state) as records:
            self._inputs = self._column(records, [(each, ANY) for each in model.reads])
            seen = self._inputs.protection
            for table in (*model.checked, *([model.table] if model.table else ())):
                seen |= records.protection(table, ANY, _is_view)
            self.loads_elsewhere = {
                record.writer
                for table in (*model.reads, *model.behind)
                for record in (() if records.of(table) else records.named(table))
                if not record.is_model and any(each.protection for each in record.columns.values())
            }
            # The project's hooks can read any table, and give no word of which.
            hooks_see = not model.table and any(
                each.protection for record in records.every() for each in record.columns.values()
            )
        self.is_protected = bool(seen) or hooks_see

    def before_build(self) -> None:
        """The table may be written and the attempt killed. So far, any column may have any class."""
        if self._model.table and self._inputs.protection:
            with table_columns(self._state) as records:
                pending = self._record(self._model.table, {ANY: self._inputs}, is_pending=True)
                records.keep(pending, replaces=False)

    def before_checks(self) -> None:
        """Give the tables of failing rows all classes of what their tests read."""
        for each in self._model.failures_tables:
            with table_columns(self._state) as records:
                columns = {ANY: self._column(records, [(table, ANY) for table in each.reads])}
                # A test that fails to run leaves the earlier rows, so their classes stay.
                records.keep(self._record(each.table, columns), replaces=False)

    def trace(
        self, table: Table, outcome: ModelOutcome, columns_of: Callable[[Table], Mapping[str, str]]
    ) -> tuple[StoredColumn, ...]:
        """Record what the columns of the table that was built are made from, and give them."""
        model, columns_of = self._model, cache(columns_of)
        tree, named = (outcome.sql and parse_in_dialect(outcome.sql, outcome.dialect)) or (None, set())
        tables = {each.key: each for each in (*named, *model.reads, table)}
        read = {each.key: tables[each.key] for each in named}
        shape = (
            shape_in_warehouse(tree, self._columns_in(read, columns_of)) if tree else Shape(complete=False)
        )
        # The warehouse is asked only where the query leaves the columns open, or a class is at stake.
        is_told = shape.complete and not (self.is_protected or model.keeps_rows)
        types = dict.fromkeys((each.name for each in shape.columns), "") if is_told else columns_of(table)
        # A parent that the query does not name was read by a macro, which may have put its values anywhere.
        hidden = [(each, ANY) for each in model.reads if each.key not in read]
        everything = [(each, ANY) for each in tables.values() if each is not table]
        outputs = {name.lower(): _output(shape, name) for name in types}
        origins = {
            name: [*((tables[key], each.lower()) for key, each in output.origins), *hidden]
            if output
            else everything
            for name, output in outputs.items()
        }
        with table_columns(self._state) as records:
            # A column that is added later, as by a hook, may hold anything.
            columns = self._with_own_rows(records, table, origins | {ANY: everything})
            records.keep(self._record(table, columns), replaces=outcome.refreshed or not model.keeps_rows)
            declared = {each.name: each.type for each in self._stage.columns}
            return tuple(
                StoredColumn(
                    name=name,
                    type=type_ or declared.get(name) or "unknown",
                    classes=tuple(sorted(records.protection(table, name, _is_view).classes)),
                    origins=self._shown(records, columns[name]),
                    copied=bool((output := outputs[name]) and output.copied and not hidden),
                )
                for name, type_ in ((name.lower(), type_) for name, type_ in types.items())
            )

    def _record(
        self, table: Table, columns: dict[str, ColumnRecord], *, is_pending: bool = False
    ) -> TableRecord:
        model = self._model
        kind = {"is_model": True, "is_pending": is_pending}
        if table == model.table:
            kind["is_view"] = model.materialized == "view"
            kind["is_never_refreshed"] = model.kind == "snapshot" or (
                model.keeps_rows and model.full_refresh is False
            )
        return TableRecord(
            writer=self._stage.dataset, table=table, server=self._server, columns=columns, **kind
        )

    def _columns_in(
        self, tables: Mapping[str, Table], columns_of: Callable[[Table], Mapping[str, str]]
    ) -> dict[str, list[str]]:
        """A model's record lists all columns of its table. Of any other table, the warehouse is asked."""
        with table_columns(self._state) as records:
            known = {
                key: [
                    name
                    for each in records.of(table)
                    if each.is_model
                    for name in each.columns
                    if name != ANY
                ]
                for key, table in tables.items()
            }
        return {key: names or list(columns_of(tables[key])) for key, names in known.items()}

    def _column(self, records: TableColumns, origins: _Origins) -> ColumnRecord:
        # A model that somebody else builds may hold anything of what lies behind it.
        if self._model.behind and not all(records.of(table) for table, _ in origins):
            origins = [*origins, *((each, ANY) for each in self._model.behind)]
        protection = Protection()
        for table, column in origins:
            protection |= records.protection(table, column, _is_view)
        return ColumnRecord.of(protection, origins)

    def _with_own_rows(
        self, records: TableColumns, table: Table, origins: Mapping[str, _Origins]
    ) -> dict[str, ColumnRecord]:
        """Give each column's record. An incremental model may fill one from another of its own columns."""
        earlier = [each for each in records.of(table) if not each.is_pending]
        columns = {}
        for name in origins:
            reached = [name]
            for each in reached:
                own = (column for source, column in origins.get(each, origins[ANY]) if source is table)
                reached += [column for column in own if column not in reached]
            found = [
                each for key in reached for each in origins.get(key, origins[ANY]) if each[0] is not table
            ]
            new = self._column(records, found)
            old = (
                each.protection for record in earlier for key in reached[1:] for each in record.matching(key)
            )
            columns[name] = ColumnRecord.of(reduce(or_, old, new.protection), new.origins)
        return columns

    def _shown(self, records: TableColumns, column: ColumnRecord) -> tuple[str, ...]:
        """Name each origin by the stage that writes its table or, if none does, by its place."""
        names = (
            f"{holder}.{name}"
            for table, name in column.origins
            for holder in [each.writer for each in records.of(table)] or [self._stage.place_of(table)]
        )
        return tuple(dict.fromkeys(names))


def _is_view(record: TableRecord) -> bool:
    """A view shows what its origins hold now. A table holds what they had when it was built."""
    return record.is_view


def _output(shape: Shape, name: str) -> Output | None:
    """None if the query does not tell what the column is made from."""
    if same := shape.matching(name):
        origins = frozenset().union(*(each.origins for each in same))
        return Output(name, origins, all(each.copied for each in same))
    return Output(name, shape.rest) if shape.rest else None
