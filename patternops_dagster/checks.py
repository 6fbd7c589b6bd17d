"""A stage's checks as asset checks. They run only as part of a commit, so alone they repeat its verdicts."""

import warnings
from collections.abc import Iterable, Iterator

import dagster as dg

from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import CheckResult
from patternops_dagster import names
from patternops_dagster.metadata import literal


def check_specs(stage: StagePlan, asset: dg.AssetSpec) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                names.check_name(check.name),
                asset=asset.key,
                description=literal(check.description),
                partitions_def=asset.partitions_def,
            )
            for check in stage.checks
        ]


def check_results(
    context: dg.AssetExecutionContext, stage: StagePlan, checks: Iterable[CheckResult], *, committed: bool
) -> Iterator[dg.AssetCheckResult]:
    """Yield the verdicts of the checks that the run has selected."""
    selected = {key.name for key in context.selected_asset_check_keys}
    for check in checks:
        if names.check_name(check.name) in selected:
            # Rows that were quarantined do not make the committed ones wrong.
            warns = committed or check.on_fail == "warn"
            yield dg.AssetCheckResult(
                asset_key=names.asset_key(stage.dataset),
                check_name=names.check_name(check.name),
                passed=check.passed,
                severity=dg.AssetCheckSeverity.WARN if warns else dg.AssetCheckSeverity.ERROR,
                description=check.detail,
                metadata={"on_fail": check.on_fail}
                | ({} if check.failed_rows is None else {"failed_rows": check.failed_rows}),
            )


def stored_check_results(
    context: dg.AssetExecutionContext, plan: Plan, stage: StagePlan, window: Window | None
) -> Iterator[dg.AssetCheckResult]:
    """Yield the verdicts on the last batch, or on the window's. With none, fail every check and the step."""
    from patternops_core.services.data.datasets import last_batch

    if stage.model:
        yield from _last_verdicts(context, plan, stage, window)
        return
    batch = last_batch(plan, stage.name, window)
    if batch and batch.definition == stage.fingerprint:
        yield from check_results(context, stage, batch.checks, committed=batch.action == "commit")
        return
    which = " for this partition" if window else ""
    reason = (
        f"{stage.dataset} has changed since its data{which} was checked; materialize it again"
        if batch
        else f"{stage.dataset} has no data{which}, so nothing was checked; materialize it first"
    )
    yield from _unchecked(context, reason)


def _last_verdicts(
    context: dg.AssetExecutionContext, plan: Plan, stage: StagePlan, window: Window | None
) -> Iterator[dg.AssetCheckResult]:
    from patternops_core.services.runs.run_history import last_build

    result = last_build(plan, stage, window)
    if result and {each.name for each in result.checks} >= {each.name for each in stage.checks}:
        yield from check_results(context, stage, result.checks, committed=result.delivered)
    else:
        yield from _unchecked(
            context, f"{stage.dataset} has not been built and tested as it is now; materialize it"
        )


def _unchecked(context: dg.AssetExecutionContext, reason: str) -> Iterator[dg.AssetCheckResult]:
    for key in context.selected_asset_check_keys:
        yield dg.AssetCheckResult(
            asset_key=key.asset_key, check_name=key.name, passed=False, description=reason
        )
    raise dg.Failure(reason, allow_retries=False)
