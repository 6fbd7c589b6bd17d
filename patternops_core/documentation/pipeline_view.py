"""A pipeline's stages and columns, from its definition and from what last ran."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.profiles import BatchProfile, ColumnProfile
from patternops_core.contracts.results import StageResult
from patternops_core.definition.columns import NO_CLASS, Column
from patternops_core.services.project.lineage import Lineage, Link, Node
from patternops_core.services.runs.run_history import RunHistory


@dataclass(frozen=True)
class Catalogue:
    """What is known of all pipelines."""

    plans: Mapping[str, Plan]
    lineage: Lineage
    ran: Mapping[str, StageResult]

    def declared(self, node: Node) -> Column | None:
        pipeline, _, name = node.holder.partition(".")
        stage = self.plans[pipeline].stages.get(name) if pipeline in self.plans else None
        return stage.definition.columns.get(node.column) if stage else None

    def term(self, node: Node) -> str | None:
        """Find a column's business term. A copy has its original's."""
        seen = set()
        while node not in seen:
            seen.add(node)
            if (declared := self.declared(node)) and declared.term:
                return declared.term
            origins = self.lineage.direct_origins(node)
            if len(origins) == 1 and origins[0].how == "copied":
                node = origins[0].origin
        return None

    def address(self, node: Node) -> str | None:
        """Give the link from a pipeline's page to the stage that has this node."""
        pipeline, _, stage = node.holder.partition(".")
        if node.is_place or pipeline not in self.plans or stage not in self.plans[pipeline].stages:
            return None
        return f"{pipeline}.html#stage-{stage}"


@dataclass(frozen=True)
class ColumnView:
    name: str
    type: str | None
    description: str | None
    term: str | None
    classes: list[str]
    mask: str | None
    origins: list[Link]
    uses: list[Link]
    profile: ColumnProfile | None


@dataclass(frozen=True)
class StageSection:
    stage: StagePlan
    columns: list[ColumnView]
    readers: list[Link]
    latest: StageResult | None
    profile: BatchProfile | None


def stage_sections(plan: Plan, catalogue: Catalogue, history: RunHistory) -> Iterator[StageSection]:
    for stage in plan.stages.values():
        profiles = (history.profiles.get((stage.dataset, run.run_id)) for run in history.runs)
        profile = next((each for each in profiles if each and each.rows), None)
        yield StageSection(
            stage,
            [] if stage.verb == "publish" else list(_columns(stage, catalogue, profile)),
            catalogue.lineage.links(Node(stage.dataset), "downstream"),
            catalogue.ran.get(stage.dataset),
            profile,
        )


def _columns(stage: StagePlan, catalogue: Catalogue, profile: BatchProfile | None) -> Iterator[ColumnView]:
    latest, lineage = catalogue.ran.get(stage.dataset), catalogue.lineage
    stored = {each.name: each for each in latest.columns} if latest else {}
    planned = {each.name: each for each in stage.columns}
    figures = {each.name: each for each in profile.columns} if profile else {}
    for name in dict.fromkeys([*lineage.columns.get(stage.dataset, ()), *planned, *stage.definition.columns]):
        node, declared = Node(stage.dataset, name), stage.definition.columns.get(name)
        known = [each for each in (planned.get(name), stored.get(name)) if each]
        yield ColumnView(
            name=name,
            type=next((each.type for each in [*known, declared] if each and each.type), None),
            description=next((each.description for each in (declared, planned.get(name)) if each), None),
            term=catalogue.term(node),
            classes=sorted(
                {each for column in known for each in column.classes} or _declared_class(declared)
            ),
            mask=next((each.mask for each in [declared, *known] if each and each.mask), None),
            origins=lineage.direct_origins(node),
            uses=lineage.links(node, "downstream") if known else [],
            profile=figures.get(name),
        )


def _declared_class(declared: Column | None) -> set[str]:
    """Give a column's declared class. A mask may lift it, but a reader wants to know what was there."""
    return {declared.class_} - {NO_CLASS} if declared and declared.class_ else set()
