"""Tools that read definitions."""

from typing import Annotated, Literal

from pydantic import Field

from patternops_core.contracts.context import Window
from patternops_core.contracts.governance import CallTarget
from patternops_core.mcp.replies import DefinitionProblem, Page, Part, problems_in, within_project
from patternops_core.mcp.tool import Call, Name, Paged
from patternops_core.services.plan.planner import plan_changes
from patternops_core.services.plan.report import Change, Publication, StoredRows
from patternops_core.services.project.definitions import reviewed
from patternops_core.services.project.explain import ProviderChoice, StageExplanation, explain
from patternops_core.services.project.lineage import Direction, How
from patternops_core.services.project.project_lineage import completions, lineage_of


class PipelineEntry(Part):
    pipeline: str
    file: str
    valid: bool
    """Whether it compiles. If not, the rest is empty, and `validate_pipelines` says why."""
    description: str | None = None
    owner: str | None = None
    tags: tuple[str, ...] = ()
    stages: list[str] = []


class Pipelines(Page[PipelineEntry]):
    pass


def list_pipelines(call: Call, asked: Paged) -> Pipelines:
    """List the project's pipelines and their stages, by name."""
    entries = []
    for name in list(call.catalog.files)[asked.span]:
        file = within_project(call.catalog.files[name][0], call.workspace)
        if plans := call.catalog.compiled(name).plans:
            stages = list(plans[0].stages)
            entries.append(PipelineEntry.of(plans[0].definition, file=file, valid=True, stages=stages))
        else:
            entries.append(PipelineEntry(pipeline=name, file=file, valid=False))
    return Pipelines(items=entries)


class OfAnyPipeline(Paged):
    pipeline: Name | None = None
    """Default: all."""


class Validation(Page[DefinitionProblem]):
    status: Literal["valid", "invalid"]
    valid_pipelines: int
    problems: int


def validate_pipelines(call: Call, asked: OfAnyPipeline) -> Validation:
    """Check definitions against the profile, and list each problem with its place and its fix.
    It touches no data.
    """
    compiled = reviewed(call.catalog.compiled(asked.pipeline))
    problems = problems_in(compiled.error, call.workspace)
    return Validation(
        status="invalid" if problems else "valid",
        valid_pipelines=len(compiled.plans),
        problems=len(problems),
        items=problems[asked.span],
    )


class DatasetChange(Part):
    dataset: str
    """As `pipeline.stage`. A `publish` stage counts as one."""
    change: Change
    reasons: tuple[str, ...]
    fix: str | None
    stored_rows: StoredRows | None
    """What becomes of them. `mixed`: some stay as the earlier definition made them."""
    sql_diff: str | None
    backfill: tuple[str, ...]
    """The commands that bring earlier windows up to date."""
    publication: Publication | None
    unknown: tuple[str, ...]
    """What only a run can tell."""


class PlannedChanges(Page[DatasetChange]):
    status: Literal["ok", "refused"]
    """Whether a run would be refused, for a dataset on any page."""


def plan_pipelines(call: Call, asked: OfAnyPipeline) -> PlannedChanges:
    """Say what a run of today's definitions would change in each stored dataset and published table, in
    other pipelines too, and what it would refuse. It reads no rows and writes nothing.
    """
    found = plan_changes(call.catalog.compiled(asked.pipeline), call.catalog.compiled())
    items = [DatasetChange.of(each, dataset=name) for name, each in found.datasets.items()]
    return PlannedChanges(status="refused" if found.is_refused else "ok", items=items[asked.span])


class OfStages(Paged):
    pipeline: Name
    stage: Name | None = None
    """Default: all."""


class ParameterEntry(Part):
    name: str
    type: str
    required: bool
    description: str | None


class StageEntry(StageExplanation):
    stage: str


class PipelineExplanation(Page[StageEntry]):
    schedule: str
    window: Window
    """That of a run started now."""
    parameters: list[ParameterEntry]
    providers: tuple[ProviderChoice, ...]
    left_out: list[str]
    """The stages that do not exist in this profile."""


def explain_pipeline(call: Call, asked: OfStages) -> PipelineExplanation:
    """Show what a pipeline will do: its schedule and parameters, and its stages in order, each with its
    SQL, columns, checks and policy.
    """
    plan = call.catalog.plan(asked.pipeline)
    found = explain(plan, asked.stage)
    return PipelineExplanation(
        schedule=found.schedule,
        window=found.window,
        parameters=[
            ParameterEntry.of(each, name=name, required=each.default is None)
            for name, each in plan.definition.parameters.items()
        ],
        providers=found.providers,
        left_out=list(found.left_out),
        items=[StageEntry(stage=name, **dict(each)) for name, each in found.stages.items()][asked.span],
    )


class OfLineage(Paged):
    pipeline: Name
    stage: Name
    column: Annotated[str, Field(pattern=r"^\w+$", max_length=255)] | None = None
    """Default: the dataset as a whole."""
    direction: Direction = "upstream"

    def target(self, call: Call) -> CallTarget:
        return super().target(call).model_copy(update={"column": self.column})


class LineageEnd(Part):
    holder: str
    """A dataset, as `pipeline.stage`, or a place outside, as `connection: object`."""
    is_place: bool
    column: str
    """Empty for the whole."""


class LineageLink(Part):
    origin: LineageEnd
    target: LineageEnd
    how: How
    depth: int
    run_id: str | None
    """The run that it is known from. Null if only the definitions tell."""


class LineageWalk(Page[LineageLink]):
    broken_files: int
    """Of these, only what they did when they last ran is known."""


def trace_lineage(call: Call, asked: OfLineage) -> LineageWalk:
    """Walk from a stage's dataset, or one column of it, up to its sources or down to where it is
    published, across pipelines and depth first.
    """
    compiled = call.catalog.compiled()
    graph = lineage_of(compiled.plans, completions(call.workspace))
    start = graph.named(".".join(filter(None, [asked.pipeline, asked.stage, asked.column])))
    links = [
        LineageLink.of(
            each.link,
            origin=LineageEnd.of(each.link.origin),
            target=LineageEnd.of(each.link.target),
            depth=each.depth,
        )
        for each in list(graph.walk(start, asked.direction))[asked.span]
    ]
    return LineageWalk(items=links, broken_files=len(compiled.errors))
