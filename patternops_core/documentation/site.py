"""Writes the static site: an index, a page for each pipeline, and one for each recent run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from patternops_core.compiler.project import Compiled
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import StageResult, Status
from patternops_core.definition.discovery import pipeline_name
from patternops_core.definition.problems import DefinitionError, UsageError, shown_path
from patternops_core.documentation.charts import chart
from patternops_core.documentation.graph import draw
from patternops_core.documentation.monitoring import write_monitoring
from patternops_core.documentation.pipeline_view import Catalogue, stage_sections
from patternops_core.documentation.rendering import render, run_file
from patternops_core.documentation.run_view import view_run
from patternops_core.runtime.outcomes import resolve_lost_attempts
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data.history import Version, versions
from patternops_core.services.project.project_lineage import completions, lineage_of
from patternops_core.services.runs.run_history import RunHistory, plan_without_stages, run_history

_VERSIONS = 10
_USUAL_RUNS, _FEWEST_RUNS, _USUAL_RUN_PAGES = 30, 3, 3000
_RUNS_IN_INDEX = 10
_MARKER = ".patternops-site"
_OUR_PAGES = ("pipelines/*.html", "runs/*/*.html")


@dataclass(frozen=True)
class Listing:
    """A pipeline's line in the index."""

    plan: Plan
    runs: list[tuple[str, str, datetime]]
    """Id, status and start, the newest first."""
    failure: StageResult | None
    run_failure: str | None
    """Why the orchestrator failed the last run, if no stage did."""

    @property
    def troubled(self) -> bool:
        return bool(self.failure or self.run_failure)


@dataclass(frozen=True)
class Site:
    index: Path
    pipelines: int
    runs: int


def write_site(folder: Path, compiled: Compiled, runs: int | None = None, profile: str | None = None) -> Site:
    """Write the site, with `runs` runs of each pipeline. By default, more pipelines show fewer each."""
    plans = sorted(compiled.plans, key=lambda plan: plan.name)
    runs = runs or min(_USUAL_RUNS, max(_FEWEST_RUNS, _USUAL_RUN_PAGES // max(1, len(plans))))
    _claim(folder)
    workspaces = {plan.environment.root: Workspace(plan.environment) for plan in plans}
    ran: dict[str, StageResult] = {}
    for workspace in workspaces.values():
        if workspace.has_state:
            resolve_lost_attempts(workspace)
        ran |= completions(workspace)
    writer = _Writer(folder, Catalogue({plan.name: plan for plan in plans}, lineage_of(plans, ran), ran))
    listings = [
        writer.pipeline(plan, run_history(workspaces[plan.environment.root], plan, runs)) for plan in plans
    ]
    for plan in _broken(compiled, profile):
        if (history := run_history(Workspace(plan.environment), plan, runs)).runs:
            listings.append(writer.pipeline(plan, history))
    writer.page(
        "index.html", "index.html", listings=listings, problems=compiled.error.problems, terms=_terms(plans)
    )
    write_monitoring(folder / "monitoring", plans)
    for stale in {path for pattern in _OUR_PAGES for path in folder.glob(pattern)} - writer.written:
        stale.unlink()
    return Site(folder / "index.html", len(plans), len(writer.written) - len(listings) - 1)


def _versions(plan: Plan) -> dict[str, list[Version]]:
    """Give each stage's latest versions. The pages are written even where the store is out of reach."""
    with suppress(StageError):
        ledger = Workspace(plan.environment).store
        return {
            name: versions(ledger, ledger.head(each.dataset), _VERSIONS) for name, each in plan.stages.items()
        }
    return {}


class _Writer:
    def __init__(self, folder: Path, catalogue: Catalogue) -> None:
        self._folder, self._catalogue, self._now = folder, catalogue, datetime.now(UTC)
        self.written: set[Path] = set()

    def pipeline(self, plan: Plan, history: RunHistory) -> Listing:
        for record in history.runs:
            self.page(
                run_file(plan.name, record.run_id), "run.html", plan=plan, run=view_run(plan, history, record)
            )
        self.page(
            f"pipelines/{plan.name}.html",
            "pipeline.html",
            plan=plan,
            graph=draw(plan),
            charts=chart(history.runs),
            sections=list(stage_sections(plan, self._catalogue, history)),
            address=self._catalogue.address,
            versions=_versions(plan) if history.runs else {},
        )
        latest = [each for run in history.runs[:1] for each in run.stages.values()]
        return Listing(
            plan,
            [(each.run_id, each.status, each.started_at) for each in history.runs[:_RUNS_IN_INDEX]],
            next((each for each in latest if each.status in (Status.FAILED, Status.RETRYING)), None),
            history.runs[0].failure if history.runs else None,
        )

    def page(self, name: str, template: str, **values: object) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render(template, root="../" * name.count("/"), now=self._now, **values), "utf-8")
        self.written.add(path)


def _broken(compiled: Compiled, profile: str | None) -> Iterator[Plan]:
    """Yield the pipelines that cannot be used, so that their past runs keep their pages."""
    taken = {plan.name for plan in compiled.plans}
    for file in compiled.errors:
        name = pipeline_name(file)
        if name and name not in taken:
            taken.add(name)
            with suppress(DefinitionError, UsageError):  # Its profile is broken too.
                yield plan_without_stages(file, profile, name)


def _claim(folder: Path) -> None:
    marker = folder / _MARKER
    if folder.exists() and not marker.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{shown_path(folder)} holds something else; give a new folder with `--to`")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text("`patternops docs` writes this folder, and replaces the pages in it.\n")


def _terms(plans: Sequence[Plan]) -> list[tuple[str, list[tuple[str, str, str]]]]:
    """List each business term, with the pipeline, stage and name of the columns that declare it."""
    found = defaultdict(list)
    for plan in plans:
        for stage in plan.stages.values():
            for name, column in stage.definition.columns.items():
                if column.term:
                    found[column.term].append((plan.name, stage.name, name))
    return sorted(found.items(), key=lambda each: each[0].casefold())
