"""Expands `models` to a stage for each node that its project builds."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from patternops_core.compiler.environment import Settings
from patternops_core.compiler.project_views import open_view
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError, classify_os_error
from patternops_core.contracts.model_project import ProjectGraph
from patternops_core.definition.document import Document
from patternops_core.definition.limits import MAX_MODELS, MAX_NAME_LENGTH
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import advice
from patternops_core.definition.reader import Reading

_OWN_KEYS = {"models", "description", "tags", "after", "policy", "per_window"}
_TESTS = ("test", "unit_test")


@dataclass
class ExpandedProject:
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

    @cached_property
    def built(self) -> dict[str, str]:
        """Give `stages` without those of the hooks."""
        return {key: name for key, name in self.stages.items() if key in self.graph.nodes}

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        """Give the built nodes that read each node, directly or through nodes that are not built."""
        found: dict[str, list[str]] = {}
        for key in self.built:
            for each in self.reached(self.graph.nodes[key].parents):
                found.setdefault(each, []).append(key)
        return found

    def hosts_of(self, test: str) -> list[str]:
        """Give the nodes whose stages may run a test: those that it tests, or else their readers."""
        node = self.graph.nodes[test]
        tested = [node.tested] if node.tested else node.parents
        own = [each for each in (*tested, *node.parents) if each in self.built]
        return list(dict.fromkeys(own or (each for key in tested for each in self.readers.get(key, ()))))


@dataclass
class Expansion:
    projects: dict[str, ExpandedProject] = field(default_factory=dict)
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
    project = expansion.projects.setdefault(
        models.project, ExpandedProject(binding, connection, graph, group)
    )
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


def _hook_stages(reading: Reading, expansion: Expansion, project: ExpandedProject) -> dict[str, Stage]:
    """Make the stages that come before and after all of a project's models, if it needs them."""
    stage, stages = reading.pipeline.stages[project.group].model_copy(update={"description": None}), {}
    has_end = project.graph.end_hooks or not all(project.hosts_of(each) for each in project.tests)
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
    uses = Counter(names)
    return {
        key: _stage_name(f"{node.package}_{node.name}") if uses[name] > 1 else name
        for (key, node), name in zip(built.items(), names, strict=True)
    }


def _stage_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", text.lower())
    name = name if name[0].isalpha() else f"model_{name}"
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 7]}_{short_digest(text)}"


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def _locate_as(document: Document, name: str, group: str) -> None:
    """Have a problem with a stage that was made point at the one that was written."""
    stages = document.root.value["stages"] if isinstance(document.root.value, dict) else document.root
    assert isinstance(stages.value, dict)
    stages.value.setdefault(name, stages.value[group])
    stages.keys.setdefault(name, stages.keys[group])
