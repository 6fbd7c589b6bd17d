"""Works out what the stages of `models` wait for and test, and which other stages wait for them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from patternops_core.compiler.models import ExpandedProject, Expansion, short_digest
from patternops_core.compiler.places import server_of, table_at
from patternops_core.compiler.project_views import resolved_at_hand
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.model_project import ProjectGraph, ProjectNode
from patternops_core.contracts.plan import (
    FailuresTable,
    ModelPlan,
    ModelTest,
    PlannedCheck,
    StagePlan,
    Table,
    fingerprint_of,
)


class Joins:
    """The joins of one pipeline. Making them adds to `waits_for`."""

    def __init__(self, scope: Scope, expansion: Expansion, waits_for: dict[str, list[str]]) -> None:
        self._pipeline, self._groups = scope.pipeline.pipeline, expansion.groups
        self._order = _Order(waits_for)
        self._projects: dict[str, tuple[_ProjectJoins, str]] = {}
        """By each stage that was made, with its node."""
        for project in expansion.projects.values():
            joins = _ProjectJoins(scope, project, self._order)
            self._projects |= {name: (joins, key) for key, name in project.stages.items()}

    def tables_read(self, name: str) -> list[str]:
        """Give the stages without which this one is left out. Hooks run with whichever models remain."""
        is_hook = name in self._projects and self._projects[name][1] in ("start", "end")
        return [] if is_hook else [f"{self._pipeline}.{each}" for each in self._order.writers[name]]

    def joined(self, stage: StagePlan) -> StagePlan:
        """Add to a stage's plan what it builds, and the stages whose tables it reads."""
        update: dict[str, Any] = {}
        if writers := self._order.writers[stage.name]:
            update["table_writers"] = tuple(writers)
        if stage.name in self._projects:
            joins, key = self._projects[stage.name]
            update |= joins.planned(key, self._groups[stage.name])
        return stage.model_copy(update=update) if update else stage


class _Order:
    def __init__(self, waits_for: dict[str, list[str]]) -> None:
        self._waits_for = waits_for
        self.writers: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, name: str, earlier: Iterable[str]) -> None:
        for each in earlier:
            self.writers[name][each] = None
            if each not in self._waits_for[name]:
                self._waits_for[name].append(each)

    def before(self, *names: str) -> set[str]:
        """Give all that these stages wait for, however indirectly."""
        seen, pending = set[str](), list(names)
        while pending:
            new = set(self._waits_for[pending.pop()]) - seen
            seen |= new
            pending += new
        return seen


class _ProjectJoins:
    def __init__(self, scope: Scope, project: ExpandedProject, order: _Order) -> None:
        self._scope, self._project, self._order = scope, project, order
        self._nodes = project.graph.nodes
        self._by_table: dict[str, list[tuple[str, Table]]] = defaultdict(list)
        for key, node in self._nodes.items():
            if table := node.table or node.failures_table:
                self._by_table[table.key].append((key, table))
        # These four are by node.
        self._fillers: dict[str, list[str]] = defaultdict(list)
        self._acquirers: dict[str, list[str]] = defaultdict(list)
        self._checks_before: dict[str, list[str]] = defaultdict(list)
        self._checks_after: dict[str, list[str]] = defaultdict(list)
        self._find_users()
        self._join_models()
        self._join_start()
        self._join_end([test for test in project.tests if not self._place(test)])
        # These two are by node as well.
        self._tests: dict[str, list[ModelTest]] = defaultdict(list)
        self._tested_by: dict[str, list[ModelTest]] = defaultdict(list)
        self._find_tested_tables()

    def _nodes_at(self, table: Table) -> list[str]:
        return [key for key, own in self._by_table[table.key] if own.may_be(table)]

    def _tables_used(self) -> Iterator[tuple[str, Table]]:
        """Give the stages that publish or acquire in the project's warehouse, each with its table."""
        environment, warehouse = self._scope.settings.environment, self._project.connection
        root = environment.root

        def at_hand(binding: Binding) -> Binding:
            return binding.model_copy(update={"options": resolved_at_hand(root, binding.options)})

        for name, stage in self._scope.pipeline.stages.items():
            use = stage.publish or stage.acquire
            given = stage.publish.to if stage.publish else stage.acquire and stage.acquire.from_
            if use and (binding := environment.connections.get(given or "")):
                binding = at_hand(binding)
                table = table_at(binding, use.object, root)
                if table and (
                    not warehouse or server_of(binding, root) == server_of(at_hand(warehouse), root)
                ):
                    yield name, table

    def _find_users(self) -> None:
        project = self._project
        for name, table in self._tables_used():
            publishes = self._scope.pipeline.stages[name].publish
            for key in self._nodes_at(table):
                if publishes and key in project.built:
                    message = f"the project builds this table, as `{project.built[key]}`; publish to a source"
                    self._scope.document.report(("stages", name, "publish", "object"), message)
                (self._fillers if publishes else self._acquirers)[key].append(name)
        # A source may be another name for a table that the project builds, as that of a seed often is.
        for key, name in project.built.items():
            own = self._nodes[key].table
            for other in self._nodes_at(own) if own else ():
                if self._nodes[other].kind == "source" and other not in replace(project, stages={}).reached(
                    [key]
                ):
                    self._fillers[other].append(name)

    def _writers_for(self, key: str) -> list[str]:
        """Give the stages that write what a node reads."""
        built, reached = self._project.built, self._project.reached(self._nodes[key].parents)
        return [
            name for each in reached for name in ([built[each]] if each in built else self._fillers[each])
        ]

    def _join_models(self) -> None:
        for key, name in self._project.built.items():
            self._order.add(name, self._writers_for(key))
            for acquirer in self._acquirers[key]:
                self._order.add(acquirer, [name])
            parents = dict.fromkeys(self._project.direct(self._nodes[key].parents))
            self._checks_before[key] += [each for each in parents if self._nodes[each].freshness]

    def _join_start(self) -> None:
        """Put the first hooks before every model, and after the loads that wait for no model."""
        if start := self._project.stages.get("start"):
            order, models = self._order, set(self._project.built.values())
            loads = (each for names in self._fillers.values() for each in names)
            order.add(start, [each for each in loads if models.isdisjoint({each, *order.before(each)})])
            for name in self._project.built.values():
                order.add(name, [start] if models.isdisjoint(order.writers[name]) else [])

    def _join_end(self, tests: list[str]) -> None:
        """Put the last hooks after every model, with the tests that no model's stage can run."""
        project, order = self._project, self._order
        if end := project.stages.get("end"):
            followed = {each for name in project.built.values() for each in order.writers[name]}
            order.add(end, [name for name in project.built.values() if name not in followed])
            order.add(end, [each for test in tests for each in self._writers_for(test)])
            self._checks_before["end"] = tests
            self._hold_acquirers([each for test in tests for each in (test, *self._tested(test))], end)
        elif tests:
            message = f"no stage can run the test `{self._nodes[tests[0]].name}` after all that it reads"
            self._scope.document.report(("stages", project.group, "models"), f"{message}; exclude it")

    def _place(self, test: str) -> bool:
        """Give a test to the stages that are to run it, and say whether any can."""
        node, order, needed = self._nodes[test], self._order, self._writers_for(test)
        is_placed = False
        for key in self._project.hosts_of(test):
            host, is_tested = self._project.built[key], key in node.parents
            others = [each for each in needed if each != host]
            if host in order.before(*others) or (host in needed and not is_tested):
                continue
            earlier = order.before(host) if others else set()
            order.add(host, [each for each in others if each not in earlier])
            (self._checks_after if is_tested and node.kind == "test" else self._checks_before)[key].append(
                test
            )
            is_placed = True
            self._hold_acquirers([test], host)
            if is_tested:
                self._hold_acquirers(self._tested(test), host)  # It may have gone to a reader of its table.
                break
        return is_placed

    def _tested(self, test: str) -> tuple[str, ...]:
        """Give the nodes that a test is about. One that was written for no node tests all that it reads."""
        node = self._nodes[test]
        return (node.tested,) if node.tested else node.parents

    def _find_tested_tables(self) -> None:
        for host, stage in self._project.stages.items():
            for name, key in (
                _named(self._project.graph, self._checks_before[host])
                | _named(self._project.graph, self._checks_after[host])
            ).items():
                if self._nodes[key].kind != "test" or self._nodes[key].only_warns:
                    continue
                about = dict.fromkeys(
                    [*self._tested(key), *([host] if key in self._checks_after[host] else ())]
                )
                built = [each for each in about if self._nodes[each].kind != "source"]
                test = ModelTest(node=key, name=name, stage=stage, tables=_tables(self._project.graph, built))
                self._tests[host].append(test)
                for each in built:
                    self._tested_by[each].append(test)

    def _hold_acquirers(self, keys: Iterable[str], host: str) -> None:
        """Make the stages that acquire these nodes' tables, or views of them, wait for a stage.

        Those that it waits for are left as they are.
        """
        shown = list(keys)
        for key in shown:
            readers = self._project.readers.get(key, ())
            shown += [
                each for each in readers if self._nodes[each].materialized == "view" and each not in shown
            ]
        for acquirer in (each for key in shown for each in self._acquirers[key]):
            self._order.add(acquirer, [] if acquirer in self._order.before(host) else [host])

    def _read_by(self, checks: Iterable[str]) -> tuple[Table, ...]:
        """A check of freshness is the source itself."""
        return _tables(self._project.graph, self._project.reached(checks))

    def planned(self, key: str, group: str) -> dict[str, Any]:
        """Give the fields of a node's StagePlan."""
        project, graph = self._project, self._project.graph
        before, after = _named(graph, self._checks_before[key]), _named(graph, self._checks_after[key])
        if node := graph.nodes.get(key):
            direct = list(dict.fromkeys(project.direct(node.parents)))
            behind = [each for each in project.reached(direct) if each not in direct]
            kept = {
                "kind",
                "materialized",
                "appends",
                "uses_window",
                "full_refresh",
                "code",
                "owner",
                "checksum",
            }
            own = node.model_dump(include=kept)
            own |= {"table": node.table, "reads": _tables(graph, direct), "behind": _tables(graph, behind)}
        else:
            code = "\n".join(graph.start_hooks if key == "start" else graph.end_hooks)
            own = {"kind": key, "code": code, "checksum": fingerprint_of(code)}
        model = ModelPlan(
            group=group,
            node=key,
            checks_before=before,
            checks_after=after,
            tests=tuple(self._tests[key]),
            tested_by=tuple(self._tested_by[key]),
            checked=self._read_by((before | after).values()),
            failures_tables=tuple(
                FailuresTable(table=table, reads=self._read_by([each]))
                for each in (before | after).values()
                if (table := graph.nodes[each].failures_table)
            ),
            outline=graph.outline,
            threads=graph.threads,
            **own,
        )
        return {
            "model": model,
            "fingerprint": fingerprint_of(model.meaning),
            "project": project.binding,
            "connection": project.connection,
            "columns": node.columns if node else (),
            "checks": tuple(_as_check(name, graph.nodes[each]) for name, each in (before | after).items()),
        }


def _named(graph: ProjectGraph, keys: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for key in sorted(keys):
        node = graph.nodes[key]
        prefix = {"source": "freshness_", "unit_test": "unit_"}.get(node.kind, "")
        name = f"dbt.{prefix}{re.sub(r'[^A-Za-z0-9_]', '_', node.name)}"
        named[f"{name}_{short_digest(key)}" if name in named else name] = key
    return named


def _tables(graph: ProjectGraph, keys: Iterable[str]) -> tuple[Table, ...]:
    return tuple(table for key in keys if (table := graph.nodes[key].table))


def _as_check(name: str, node: ProjectNode) -> PlannedCheck:
    passes = f"the {node.kind.replace('_', ' ')} {node.name} passes"
    return PlannedCheck(name=name, description=node.description or node.freshness or passes)
