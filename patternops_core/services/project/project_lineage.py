"""Draws a project's lineage: from each stage as it last ran, else as it is defined."""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath

from sqlglot import exp

from patternops_core.compiler.places import table_of
from patternops_core.compiler.project import Compiled, compile_path
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import Plan, StagePlan, Table
from patternops_core.contracts.results import StageResult
from patternops_core.definition.pipeline import LOCAL_CONNECTION, PARENT_PREFIX
from patternops_core.echo.history import latest_completions
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.definitions import open_project
from patternops_core.services.project.lineage import ANY, How, Lineage, Link, Node
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.lineage import Output, Shape, trace
from patternops_core.sql.naming import match_columns


def project_lineage(path: Path, profile: str | None) -> tuple[Lineage, Compiled]:
    """What a broken pipeline did when it last ran still counts."""
    workspace = open_project(path, profile)
    root = workspace.environment.root
    compiled = compile_path(root, profile)
    plans = [plan for plan in compiled.plans if plan.environment.root == root]
    return lineage_of(plans, completions(workspace)), compiled


def completions(workspace: Workspace) -> dict[str, StageResult]:
    return latest_completions(workspace.state) if workspace.has_state else {}


def lineage_of(plans: Iterable[Plan], ran: Mapping[str, StageResult]) -> Lineage:
    return _Builder(plans, ran).build()


def place_of(plan: Plan, stage: StagePlan) -> str | None:
    """Each folder has a `local` of its own, so that one's objects are named from the project's root."""
    use = stage.definition.acquire or stage.definition.publish
    if use and stage.connection and stage.connection.name == LOCAL_CONNECTION:
        folder = plan.file.parent.relative_to(plan.environment.root)
        return f"{LOCAL_CONNECTION}: {PurePosixPath(folder, use.object)}"
    return stage.place


class _Builder:
    def __init__(self, plans: Iterable[Plan], ran: Mapping[str, StageResult]) -> None:
        self._ran, plans = ran, list(plans)
        self._stages = {
            each.dataset: (each, place_of(plan, each)) for plan in plans for each in plan.stages.values()
        }
        self._published = {
            name: place for name, (stage, place) in self._stages.items() if place and stage.definition.publish
        }
        self._tables = {
            each.dataset: table
            for plan in plans
            for each in plan.stages.values()
            if (table := table_of(each, plan.environment.root))
        }
        self._writers: dict[str, list[str]] = {}
        """By a table's key: the models that build it, and the places by which it is published to."""
        for name, table in self._tables.items():
            if not self._stages[name][0].definition.acquire:
                self._writers.setdefault(table.key, []).append(self._published.get(name, name))
        self._lineage = Lineage()
        self._open: dict[str, list[str]] = {}
        """The datasets that may have more columns, each with the holders that those are copied from."""

    def build(self) -> Lineage:
        for dataset, result in self._ran.items():
            stage = self._stages.get(dataset, (None, None))[0]
            if result.version is not None or (stage and stage.model and result.columns):
                self._add_run(dataset, result)
        reads = {dataset: stage.reads for dataset, (stage, _) in self._stages.items()}
        for dataset in TopologicalSorter(reads).static_order():
            if dataset in self._stages and dataset not in self._lineage.columns:
                stage, place = self._stages[dataset]
                if stage.definition.has_dataset:
                    self._add_definition(stage, place)
        for stage, place in self._stages.values():
            if place and stage.definition.publish:
                self._add_publication(stage, place)
            elif stage.model and stage.model.table:
                self._add_model(stage, stage.model.reads)
        return self._lineage

    def _add_run(self, dataset: str, result: StageResult) -> None:
        stage, place = self._stages.get(dataset, (None, None))
        self._lineage.columns[dataset] = dict.fromkeys(each.name for each in result.columns)
        place = None if stage and stage.model else place
        self._add_inputs(dataset, result.inputs, stage, place)
        for each in result.columns:
            target = Node(dataset, each.name)
            if place and not each.origins:
                self._link(Node(place, each.source or each.name), target, "acquired")
            for origin in each.origins:
                # A kept column's name may be in any script, but has no dot.
                holder, _, name = origin.rpartition(".")
                how: How = "copied" if each.copied else "acquired" if place else "derived"
                self._link(Node(self._published.get(holder, holder), name), target, how)

    def _add_definition(self, stage: StagePlan, place: str | None) -> None:
        dataset, declared = stage.dataset, stage.definition.columns
        self._lineage.columns[dataset] = {}
        self._add_inputs(dataset, stage.reads, stage, place)
        outputs = self._outputs(stage) if stage.sql else {}
        brought = stage.definition.parent_columns(stage.sent_columns)
        if not stage.columns_complete:
            unsure = [name for name in stage.inputs if stage.sql and name in self._open]
            self._open[dataset] = [place] if place else unsure
        for name in dict.fromkeys([*(each.name for each in stage.columns), *outputs]):
            if name in declared and declared[name].mask == "drop":
                continue
            self._lineage.columns[dataset][name] = None
            target = Node(dataset, name)
            if name.startswith(PARENT_PREFIX) and (own := name.removeprefix(PARENT_PREFIX)) in brought:
                self._ensure(Node(stage.inputs[0], own))
                self._link(Node(stage.inputs[0], own), target, "copied")
            elif place:
                source = (declared[name].source or declared[name].path) if name in declared else None
                self._link(Node(place, source or name), target, "acquired")
            elif output := outputs.get(name):
                for holder, column in sorted(output.origins):
                    self._ensure(Node(holder, column))
                    self._link(Node(holder, column), target, "copied" if output.copied else "derived")
            else:
                for holder in stage.inputs:
                    self._link(Node(holder, ANY), target, "derived")

    def _add_model(self, stage: StagePlan, tables: Iterable[Table]) -> None:
        """Link a model to what writes its tables. Its columns are traced only when it is built."""
        self._lineage.columns.setdefault(stage.dataset, dict.fromkeys(each.name for each in stage.columns))
        for table in tables:
            for holder in self._writers.get(table.key) or [stage.place_of(table)]:
                self._link(Node(holder), Node(stage.dataset), "read")

    def _models_at(self, stage: StagePlan) -> list[str]:
        """Give the models that build the table which a stage acquires."""
        table = self._tables.get(stage.dataset) if stage.definition.acquire else None
        writers = self._writers.get(table.key, []) if table else []
        return [
            each
            for each in writers
            if each in self._stages and self._stages[each][0].connection in (None, stage.connection)
        ]

    def _add_publication(self, stage: StagePlan, place: str) -> None:
        for dataset in stage.inputs:
            for name in ["", *self._lineage.columns.get(dataset, ())]:
                self._link(Node(dataset, name), Node(place, name), "published", stage.dataset)

    def _add_inputs(
        self, dataset: str, reads: Iterable[str], stage: StagePlan | None, place: str | None
    ) -> None:
        models = self._models_at(stage) if stage else []
        for origin in models or filter(None, [place]):
            self._link(Node(origin), Node(dataset), "acquired")
        for name in reads:
            only_checked = stage and name in stage.referenced and name not in stage.inputs
            self._link(Node(name), Node(dataset), "checked" if only_checked else "read")

    def _outputs(self, stage: StagePlan) -> dict[str, Output]:
        """An input that has not run yet is taken to have the undeclared columns that the SQL names."""
        tree = parse_query(stage.sql or "", stage.pipeline).tree
        assert tree
        known = {name: list(self._lineage.columns.get(name, ())) for name in stage.inputs}
        mentioned = _mentioned(tree, besides={name for names in known.values() for name in names})
        shapes = {
            name: Shape.of(name, [*names, *mentioned], complete=False)
            if name in self._open
            else Shape.of(name, names)
            for name, names in known.items()
        }
        outputs = trace(tree, shapes)[0].columns
        try:
            matched = match_columns(
                stage.definition,
                [each.name for each in outputs],
                "the SQL",
                may_lack=stage.definition.columns,
            )
        except TerminalError:  # Its inputs, as they last ran, do not fit it.
            return {}
        return {name: outputs[index] for name, index in matched.items()}

    def _ensure(self, node: Node) -> None:
        """Enters an undeclared column, and those that it is copied from."""
        pending = [node.holder]
        for holder in pending:
            columns = self._lineage.columns.get(holder)
            if columns is not None and node.column not in columns:
                columns[node.column] = None
                for origin in self._open.get(holder, ()):
                    source = Node(origin, node.column)
                    self._link(source, Node(holder, node.column), "acquired" if source.is_place else "copied")
                    pending.append(origin)

    def _link(self, origin: Node, target: Node, how: How, stage: str | None = None) -> None:
        stage = stage or target.holder
        result = self._ran.get(stage)
        link = Link(origin, target, how, stage, result.run_id if result else None)
        if link not in self._lineage.direct_origins(target):
            self._lineage.add(link)


def _mentioned(tree: exp.Expr, besides: set[str]) -> list[str]:
    """The names that a query reads and does not itself give."""
    aliases = {each.alias.lower() for each in tree.find_all(exp.Alias)}
    names = []
    for each in tree.find_all(exp.Column):
        name, within = each.name.lower(), each.find_ancestor(exp.Alias)
        own = within is not None and within.alias.lower() == name
        if (own or name not in aliases) and name not in (ANY, *besides) and not name.startswith("_"):
            names.append(name)
    return list(dict.fromkeys(names))
