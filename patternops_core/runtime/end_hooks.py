"""Tells when a project's last hooks are due although a failure has skipped their stage.

That stage must not complete, or what follows it would start. So the hooks run beside it: at the end of a run
whose stages share a process, and otherwise in whichever task is the last of the build to end.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult, Status
from patternops_core.echo.journal import Journal
from patternops_core.echo.marks import EchoMarks
from patternops_core.policy.recovery import decide_downstream


def skipped_hooks(plan: Plan, results: Mapping[str, StageResult]) -> Iterator[StagePlan]:
    """Give the last stage, less its tests, of each build that has begun and that a failure has ended."""
    for end in _ends(plan):
        lost = {name for each in results.values() for name, _ in decide_downstream(plan, each)}
        statuses = {
            Status.SKIPPED if name in lost and each.status is Status.PENDING else each.status
            for name, each in results.items()
            if (stage := plan.stages.get(name)) and stage.model and stage.project == end.project
        }
        is_over = statuses.isdisjoint((Status.PENDING, Status.RUNNING, Status.RETRYING))
        if end.model and end.name in lost & results.keys() and is_over and statuses != {Status.SKIPPED}:
            no_tests: dict[str, object] = {"checks_before": {}, "tests": (), "failures_tables": ()}
            yield end.model_copy(update={"model": end.model.model_copy(update=no_tests)})


@dataclass(frozen=True)
class OwedHooks:
    """The hooks that a run still owes. Its tasks share only the state database."""

    plan: Plan
    run_id: str
    journal: Journal
    marks: EchoMarks

    def note(self, stage: str) -> None:
        """Call this before the stage's end is recorded, so that whoever sees that end sees the note."""
        for end in _ends(self.plan):
            if stage in self.plan.ancestors(end.name):
                self.marks.set(self._mark(end), stage)

    def take(self) -> Iterator[StagePlan]:
        """Give those that are due. Of tasks that end together, only one gets them."""
        if not any(self.marks.get(self._mark(end)) for end in _ends(self.plan)):
            return
        for end in skipped_hooks(self.plan, self.journal.results()):
            with self.marks.locked(name := self._mark(end)) as marks:
                is_owed = marks.get(name)
                marks.remove(name)
            if is_owed:
                yield end

    def _mark(self, end: StagePlan) -> str:
        return f"hooks {end.dataset} {self.run_id}"


def _ends(plan: Plan) -> Iterator[StagePlan]:
    return (
        each for each in plan.stages.values() if each.model and each.model.kind == "end" and each.model.code
    )
