"""Expands `models` to a stage for each node that its project builds, and joins those to the other stages."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from patternops_core.compiler.environment import Settings
from patternops_core.compiler.places import server_of, table_at
from patternops_core.compiler.project_views import open_view, resolved_at_hand
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.errors import StageError, classify_os_error
from patternops_core.contracts.model_project import ProjectGraph, ProjectNode
from patternops_core.contracts.plan import Binding, ModelPlan, PlannedCheck, StagePlan, Table, fingerprint_of
from patternops_core.definition.document import Document
from patternops_core.definition.limits import MAX_MODELS, MAX_NAME_LENGTH
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import advice
from patternops_core.definition.reader import Reading

_OWN_KEYS = {"models", "description", "tags", "after", "policy", "per_window"}
_TESTS = ("test", "unit_test")


@dataclass
class _Project:
    """What one pipeline builds of one project, by however many `models` stages."""

    binding: Binding
    connection: Binding | None
    graph: ProjectGraph
    group: str
    """The first of those stages, which has the project's hooks."""
    stages: dict[str, str] = field(default_factory=dict)
    """By node."""
    tests: dict[str, None] = field(default_factory=dict)

    def direct(self, keys: Iterable[str]) -> Iterator[str]:
        """Give these nodes or, in place of one that is only pasted into its readers, its parents."""
        for key in keys:
            node = self.graph.nodes[key]
            yield from [key] if node.table else self.direct(node.parents)

    def reached(self, keys: Iterable[str]) -> list[str]:
        """Give these nodes and their ancestors, up to and including the nearest ones that are built."""
        found = list(dict.fromkeys(keys))
        for key in found:
            if key not in self.stages:
                found += [each for each in self.graph.nodes[key].parents if each not in found]
        return found


@dataclass
class Expansion:
    projects: dict[str, _Project] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    """By each stage that was made: the one that was written."""
    stamps: dict[str, str] = field(default_factory=dict)


def expand(reading: Reading, settings: Settings) -> tuple[Reading, Expansion]:
    """Put ordinary stages in the place of each `models` stage, so that all other rules apply to them."""
    pipeline, document, expansion = reading.pipeline, reading.document, Expansion()
    made: dict[str, dict[str, Stage]] = {}
    for name, stage in pipeline.stages.items():
        is_left_out = not set(settings.leave_out).isdisjoint((*stage.tags, *pipeline.tags))
        if stage.verbs == ["models"] and name not in reading.damaged_stages and not is_left_out:
            made[name] = _stages_of(reading, settings, name, expansion)
    if not made:
        return reading, expansion
    for project in expansion.projects.values():
        made[project.group] |= _hook_stages(reading, expansion, project)
    if len(expansion.groups) > MAX_MODELS:
        message = f"{len(expansion.groups):,} models are over the limit of {MAX_MODELS:,}; narrow `select`"
        document.report(("stages", next(iter(made)), "models"), message)
    if any(not each for each in made.values()) or document.problems:
        document.raise_problems()
    expansion.stamps = {next(iter(made[group])): stamp for group, stamp in expansion.stamps.items()}
    stages = {}
    for name, stage in pipeline.stages.items():
        after = tuple(each for earlier in stage.after for each in made.get(earlier, [earlier]))
        for key, each in made.get(name, {name: stage}).items():
            stages[key] = each if after == each.after else each.model_copy(update={"after": after})
    for name, group in expansion.groups.items():
        _locate_as(document, name, group)
    return replace(reading, pipeline=pipeline.model_copy(update={"stages": stages})), expansion


def _stages_of(reading: Reading, settings: Settings, group: str, expansion: Expansion) -> dict[str, Stage]:
    stage, environment = reading.pipeline.stages[group], settings.environment
    models, place = stage.models, ("stages", group, "models")
    assert models
    for key in sorted(stage.model_fields_set - _OWN_KEYS):
        key = key.rstrip("_")
        message = f"the project owns these tables, so `models` takes no `{key}`; acquire a table to check it"
        reading.document.report(("stages", group, key), message, at_key=True)
    if models.selector and (models.select or models.exclude):
        reading.document.report((*place, "selector"), "give `selector`, or `select` and `exclude`, not both")
        return {}
    if (binding := environment.projects.get(models.project)) is None:
        fix = advice(
            models.project, environment.projects, "add it under `projects` in the profile (patternops.yaml)"
        )
        reading.document.report((*place, "project"), f"unknown project `{models.project}`; {fix}")
        return {}
    try:
        opened, view = open_view(environment, reading.pipeline, models)
        graph, expansion.stamps[group] = opened.graph(view)
    except (StageError, OSError) as error:
        failure = classify_os_error(error, "read the project") if isinstance(error, OSError) else error
        reading.document.report((*place, "project"), str(failure))
        return {}
    connection = environment.connections.get(opened.connection or "")
    project = expansion.projects.setdefault(models.project, _Project(binding, connection, graph, group))
    chosen = {key: node for key, node in graph.nodes.items() if node.selected}
    project.tests |= dict.fromkeys(key for key, node in chosen.items() if node.kind in _TESTS)
    stages, names = {}, _names_of(graph)
    for key, node in ((key, node) for key, node in chosen.items() if node.kind not in _TESTS):
        if _claim(reading, expansion, names[key], group, f"the {node.kind} `{node.name}`"):
            project.stages[key] = names[key]
            tags = tuple(dict.fromkeys([*stage.tags, *(each[:MAX_NAME_LENGTH] for each in node.tags)]))
            about = {"description": node.description or stage.description, "tags": tags}
            stages[names[key]] = stage.model_copy(update=about)
    if all(node.kind in _TESTS for node in chosen.values()):
        fix = advice(" ".join(models.select).strip("+@"), names.values(), "try the selection with `dbt ls`")
        reading.document.report((*place, "select"), f"this selects no model, seed or snapshot; {fix}")
    return stages


def _hook_stages(reading: Reading, expansion: Expansion, project: _Project) -> dict[str, Stage]:
    """Make the stages that come before and after all of a project's models, if it needs them."""
    stage, stages = reading.pipeline.stages[project.group].model_copy(update={"description": None}), {}
    has_end = project.graph.end_hooks or not all(_possible_hosts(project, each) for each in project.tests)
    for kind, is_needed in (("start", project.graph.start_hooks), ("end", has_end)):
        name = _stage_name(f"{project.group}_{kind}")
        if is_needed and _claim(reading, expansion, name, project.group, "the project's hooks"):
            project.stages[kind], stages[name] = name, stage
    return stages


def _claim(reading: Reading, expansion: Expansion, name: str, group: str, what: str) -> bool:
    written = reading.pipeline.stages.get(name)
    if other := expansion.groups.get(name):
        fix = "rename it in the project" if other == group else "exclude it from one of them"
        message = f"the stage `{name}` for {what} is made by `{other}` too; {fix}"
        reading.document.report(("stages", group, "models"), message)
    elif written and not written.models:
        message = f"`{group}` makes a stage of this name, for {what}; rename this one"
        reading.document.report(("stages", name), message, at_key=True)
    else:
        expansion.groups[name] = group
    return not other and name in expansion.groups


def _names_of(graph: ProjectGraph) -> dict[str, str]:
    """Name each node that can be built. Those that share a name get their package's too."""
    built = {key: node for key, node in graph.nodes.items() if node.table and node.kind != "source"}
    names = [_stage_name(node.name) for node in built.values()]
    return {
        key: _stage_name(f"{node.package}_{node.name}") if names.count(name) > 1 else name
        for (key, node), name in zip(built.items(), names, strict=True)
    }


def _stage_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", text.lower())
    name = name if name[0].isalpha() else f"model_{name}"
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 7]}_{_mark(text)}"


def _mark(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def _locate_as(document: Document, name: str, group: str) -> None:
    """Have a problem with a stage that was made point at the one that was written."""
    stages = document.root.value["stages"] if isinstance(document.root.value, dict) else document.root
    assert isinstance(stages.value, dict)
    stages.value.setdefault(name, stages.value[group])
    stages.keys.setdefault(name, stages.keys[group])


def _possible_hosts(project: _Project, test: str) -> list[str]:
    """Give the nodes whose stages may run a test: those that it tests or, if none is built, their readers."""
    nodes = project.graph.nodes
    tested = [each for each in dict.fromkeys([nodes[test].tested, *nodes[test].parents]) if each]
    if own := [each for each in tested if each in project.stages]:
        return own
    return _readers(project, tested[:1] if nodes[test].tested else tested)


def _readers(project: _Project, keys: list[str]) -> list[str]:
    nodes = project.graph.nodes
    built = (key for key in project.stages if key in nodes)
    return [key for key in built if not set(keys).isdisjoint(project.reached(nodes[key].parents))]


class Joins:
    """Works out what the made stages wait for and test, and who waits for them. It adds to `waits_for`."""

    def __init__(self, scope: Scope, expansion: Expansion, waits_for: dict[str, list[str]]) -> None:
        self._scope, self._expansion, self._waits_for = scope, expansion, waits_for
        self.writers: dict[str, list[str]] = {}
        self._nodes: dict[str, tuple[_Project, str]] = {}
        self._checks: dict[tuple[str, bool], list[str]] = {}
        """By stage, and by whether they come after its build."""
        for project in expansion.projects.values():
            self._nodes |= {name: (project, key) for key, name in project.stages.items()}
            self._join(project)

    def _join(self, project: _Project) -> None:
        nodes, stages = project.graph.nodes, project.stages
        publishers, acquirers = self._users(project)

        @cache
        def writers_of(keys: tuple[str, ...]) -> list[str]:
            reached = project.reached(keys)
            return [
                each
                for key in reached
                for each in ([stages[key]] if key in stages else publishers.get(key, ()))
            ]

        built = {key: name for key, name in stages.items() if key in nodes}
        for key, name in built.items():
            self._wait(name, writers_of(nodes[key].parents))
            for acquirer in acquirers.get(key, ()):
                self._wait(acquirer, [name])
        if start := stages.get("start"):
            self._wait_where_possible(
                start, [each for names in publishers.values() for each in names], list(built.values())
            )
            for name in built.values():
                if set(self.writers.get(name, ())).isdisjoint(built.values()):
                    self._wait(name, [start])
        for key, node in nodes.items():
            if node.freshness:
                for reader in (each for each in built if key in project.direct(nodes[each].parents)):
                    self._checks.setdefault((stages[reader], False), []).append(key)
        left = [
            test
            for test in project.tests
            if not self._place(project, test, writers_of(nodes[test].parents), acquirers)
        ]
        if end := stages.get("end"):
            followed = {each for name in built.values() for each in self.writers.get(name, ())}
            self._wait(end, [name for name in built.values() if name not in followed])
            self._wait(end, [each for test in left for each in writers_of(nodes[test].parents)])
            self._checks[end, False] = left
        elif left:
            message = f"no stage can run the test `{nodes[left[0]].name}` after all that it reads; exclude it"
            self._scope.document.report(("stages", project.group, "models"), message)

    def _place(
        self, project: _Project, test: str, needed: list[str], acquirers: Mapping[str, list[str]]
    ) -> bool:
        """Give a test to the stages that are to run it, and say whether any can."""
        node = project.graph.nodes[test]
        hosts = _possible_hosts(project, test)
        is_own = bool(hosts) and hosts[0] in node.parents
        is_placed = False
        for key in hosts:
            host = project.stages[key]
            others = [each for each in needed if each != host]
            if self._any_waits_for(others, host) or (host in needed and not is_own):
                continue
            self._wait(host, [each for each in others if not self._any_waits_for([host], each)])
            self._checks.setdefault((host, is_own and node.kind == "test"), []).append(test)
            is_placed = True
            if is_own:
                # It may have gone to a reader of the table that it was written for.
                for acquirer in acquirers.get(node.tested or "", ()):
                    self._wait(acquirer, [] if self._any_waits_for([host], acquirer) else [host])
                break
        return is_placed

    def _users(self, project: _Project) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Give the stages that publish to each node's table, and those that acquire it."""
        scope, nodes = self._scope, project.graph.nodes
        environment = scope.settings.environment
        publishers: dict[str, list[str]] = {}
        acquirers: dict[str, list[str]] = {}

        def at_hand(binding: Binding) -> Binding:
            return binding.model_copy(update={"options": resolved_at_hand(environment.root, binding.options)})

        warehouse = project.connection and server_of(at_hand(project.connection), environment.root)
        for name, stage in scope.pipeline.stages.items():
            use, publish = stage.publish or stage.acquire, stage.publish
            binding = environment.connections.get(publish.to if publish else getattr(use, "from_", ""))
            table = use and binding and table_at(at_hand(binding), use.object, environment.root)
            if not (table and binding) or (
                warehouse and server_of(at_hand(binding), environment.root) != warehouse
            ):
                continue
            found = [key for key, node in nodes.items() if node.table and table.may_be(node.table)]
            for key in found:
                (publishers if publish else acquirers).setdefault(key, []).append(name)
            if publish and (owned := [nodes[key] for key in found if key in project.stages]):
                message = (
                    f"the project builds this table, as `{owned[0].name}`; publish to one of its sources"
                )
                scope.document.report(("stages", name, "publish", "object"), message)
        # A source may be another name for a table that the project builds, as that of a seed often is.
        for key, node in nodes.items():
            if node.kind == "source" and node.table:
                same = (
                    each for each in project.stages if each in nodes and _is_table(nodes[each], node.table)
                )
                for each in same:
                    if key not in self._ancestors(project, each):
                        publishers.setdefault(key, []).append(project.stages[each])
        return publishers, acquirers

    @staticmethod
    def _ancestors(project: _Project, key: str) -> list[str]:
        return replace(project, stages={}).reached([key])

    def _wait(self, name: str, earlier: Iterable[str]) -> None:
        for each in earlier:
            if each not in self.writers.setdefault(name, []):
                self.writers[name].append(each)
            if each not in self._waits_for[name]:
                self._waits_for[name].append(each)

    def _wait_where_possible(self, name: str, earlier: Iterable[str], later: list[str]) -> None:
        self._wait(
            name, [each for each in earlier if not any(self._any_waits_for([each], other) for other in later)]
        )

    def _any_waits_for(self, names: Iterable[str], earlier: str) -> bool:
        seen, pending = set[str](), list(names)
        while pending:
            new = set(self._waits_for[pending.pop()]) - seen
            seen |= new
            pending += new
        return earlier in seen

    def tables_read(self, name: str) -> list[str]:
        """Give the stages without which this one is left out. Hooks run with whichever models remain."""
        is_hook = name in self._nodes and self._nodes[name][1] in ("start", "end")
        return (
            []
            if is_hook
            else [f"{self._scope.pipeline.pipeline}.{each}" for each in self.writers.get(name, ())]
        )

    def joined(self, stage: StagePlan) -> StagePlan:
        """Add to a stage's plan what it builds, and the stages whose tables it reads."""
        update: dict[str, Any] = {}
        if writers := self.writers.get(stage.name):
            update["table_writers"] = tuple(writers)
        if stage.name in self._nodes:
            update |= self._as_model(stage.name, *self._nodes[stage.name])
        return stage.model_copy(update=update) if update else stage

    def _as_model(self, name: str, project: _Project, key: str) -> dict[str, Any]:
        graph = project.graph
        before, after = (
            self._named(graph, self._checks.get((name, is_after), [])) for is_after in (False, True)
        )
        if node := graph.nodes.get(key):
            direct = list(dict.fromkeys(project.direct(node.parents)))
            behind = [each for each in project.reached(direct) if each not in direct]
            own: dict[str, Any] = node.model_dump(
                include={"kind", "materialized", "code", "owner", "checksum"}
            )
            own |= {"table": node.table, "reads": _tables(graph, direct), "behind": _tables(graph, behind)}
        else:
            code = "\n".join(graph.start_hooks if key == "start" else graph.end_hooks)
            own = {"kind": key, "code": code, "checksum": fingerprint_of(code)}
        model = ModelPlan(
            group=self._expansion.groups[name],
            node=key,
            checks_before=before,
            checks_after=after,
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
            "checks": tuple(_planned(check, graph.nodes[each]) for check, each in (before | after).items()),
        }

    @staticmethod
    def _named(graph: ProjectGraph, keys: list[str]) -> dict[str, str]:
        named: dict[str, str] = {}
        for key in sorted(keys):
            node = graph.nodes[key]
            prefix = {"source": "freshness_", "unit_test": "unit_"}.get(node.kind, "")
            name = f"dbt.{prefix}{re.sub(r'[^A-Za-z0-9_]', '_', node.name)}"
            named[f"{name}_{_mark(key)}" if name in named else name] = key
        return named


def _is_table(node: ProjectNode, table: Table) -> bool:
    return bool(node.table and node.table.may_be(table))


def _tables(graph: ProjectGraph, keys: Iterable[str]) -> tuple[Table, ...]:
    return tuple(table for key in keys if (table := graph.nodes[key].table))


def _planned(name: str, node: ProjectNode) -> PlannedCheck:
    what = (
        f"{node.name}: {node.freshness}"
        if node.freshness
        else f"the {node.kind.replace('_', ' ')} {node.name} passes"
    )
    return PlannedCheck(name=name, description=node.description or what)
