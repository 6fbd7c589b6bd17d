"""What the parts of the compiler share while they work on one pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, field

from patternops_core.compiler.environment import Settings
from patternops_core.contracts.plan import Plan, StagePlan, dataset_name
from patternops_core.contracts.relation import QUARANTINE_SUFFIX
from patternops_core.definition.document import Document, Place
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.problems import advice
from patternops_core.definition.reader import Reading
from patternops_core.sql.analysis import WINDOW_PARAMETERS, ParsedSql

Report = Callable[[int, str], None]
"""Reports a problem at an offset into a piece of SQL."""


@dataclass
class Scope:
    reading: Reading
    settings: Settings
    upstream: Callable[[str], Plan | None]
    """Gives another pipeline's plan, or None if that is broken. Raises LookupError if it cannot be read."""
    planned: dict[str, StagePlan] = field(default_factory=dict)
    """By dataset: the stages compiled so far, and those of other pipelines that are read."""
    left_out: set[str] = field(default_factory=set)
    """Those of the same that the profile leaves out, as `pipeline.stage`."""
    plans: dict[str, Plan] = field(default_factory=dict)
    """By name: the other pipelines that are read or followed."""

    @property
    def pipeline(self) -> Pipeline:
        return self.reading.pipeline

    @property
    def document(self) -> Document:
        return self.reading.document

    def leaves_out(self, stage: str) -> bool:
        return f"{self.pipeline.pipeline}.{stage}" in self.left_out

    def dataset(self, reference: str, report: Callable[[str], None], *, followed: bool = False) -> str | None:
        """The dataset that `stage` or `pipeline.stage` names, or None once it is reported why not.

        A model's stage has no dataset, but may be `followed` by a schedule.
        """
        dataset = dataset_name(reference, self.pipeline.pipeline)
        owner, _, name = dataset.partition(".")
        stages = self.pipeline.stages
        if owner != self.pipeline.pipeline:
            try:
                plan = self.upstream(owner)
            except LookupError as error:
                report(str(error))
                return None
            if plan is None:
                return dataset
            stages, self.plans[owner] = plan.definition.stages, plan
            self.planned.update((stage.dataset, stage) for stage in plan.stages.values())
            self.left_out.update(f"{owner}.{each}" for each in plan.left_out)
        if name.removesuffix(QUARANTINE_SUFFIX) in stages and name not in stages:
            report("quarantined rows are unchecked, so no stage can read them; use `patternops query`")
        elif name not in stages:
            renamed = (f"it is now called `{new}`" for new, each in stages.items() if name in each.was)
            report(f"unknown stage `{name}` in the pipeline `{owner}`; {next(renamed, advice(name, stages))}")
        elif stages[name].publish:
            report(f"`{name}` publishes and has no dataset; read the dataset that it publishes")
        elif stages[name].models and not followed:
            report(
                f"`{name}` builds a table in its project's warehouse; acquire that table, and read that stage"
            )
        else:
            return dataset
        return None

    def dataset_at(self, reference: str, place: Place, *, followed: bool = False) -> str | None:
        return self.dataset(
            reference, lambda message: self.document.report(place, message), followed=followed
        )

    def within(self, place: Place) -> Report:
        return lambda offset, message: self.document.report_within(place, offset, message)

    def review_sql(self, sql: ParsedSql, report: Report) -> None:
        for issue in sql.issues:
            report(issue.offset, issue.message)
        known = [*self.pipeline.parameters, *WINDOW_PARAMETERS]
        for name, offset in sql.parameters.items():
            if name not in known and "parameters" not in self.reading.damaged_keys:
                report(
                    offset,
                    f"unknown parameter `${name}`; {advice(name, known, 'declare it under `parameters`')}",
                )
