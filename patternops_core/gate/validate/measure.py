"""Step 2 of the commit: measure what was staged. Only counts and verdicts leave the engine."""

from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.results import CheckResult, Counts
from patternops_core.definition.columns import Check, Freshness, RowCount
from patternops_core.definition.problems import counted
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import TEMPORAL
from patternops_core.gate.validate.expectations import verdicts
from patternops_core.gate.validate.rules import require_columns
from patternops_core.gate.validate.staged import Staged, flag
from patternops_core.sql.build import cast, column, count_where, fill, literal, select


@dataclass(frozen=True)
class Measured:
    counts: Counts
    checks: tuple[CheckResult, ...]


def measure(attempt: Attempt, staged: Staged) -> Measured:
    checks = attempt.stage.definition.checks
    measures = {("rows", ""): fill("count(*)"), ("quarantined", ""): count_where(staged.is_quarantined)}
    for rule in staged.rules:
        measures["broken", rule.name] = count_where(flag(rule.name))
        if rule.name in checks:
            measures["unevaluated", rule.name] = count_where(fill("$flag is null", flag=flag(rule.name)))
    for name, check in checks.items():
        if check.freshness:
            measures["fresh", name] = count_where(_is_fresh(attempt, staged, name, check.freshness))
    found = dict(
        zip(measures, attempt.backend.fetch(select(measures.values(), staged.relation)), strict=True)
    )
    read, quarantined = found["rows", ""], found["quarantined", ""]
    results, planned = [], {check.name for check in attempt.stage.checks}
    for rule in staged.rules:
        if errors := found.get(("unevaluated", rule.name)):
            raise TerminalError(
                f"the check `{rule.name}` cannot be evaluated: it raises an error on "
                f"{errors:,} of {read:,} rows (values are never shown); guard it, for example with try_cast()"
            )
        if rule.name in checks and checks[rule.name].suite:
            continue
        broken = found["broken", rule.name]
        if broken or rule.name in checks or rule.name in planned:
            detail = f"{broken:,} of {read:,} rows break it"
            results.append(
                CheckResult(
                    name=rule.name, passed=not broken, on_fail=rule.on_fail, failed_rows=broken, detail=detail
                )
            )
    # Nothing new is a success, not a batch that is too small or too old.
    on_batch = bool(read or not attempt.stage.definition.incremental)
    results += verdicts(attempt, staged, on_batch=on_batch)
    for name, check in checks.items() if on_batch else ():
        if check.row_count:
            results.append(_row_count(name, check, check.row_count, read - quarantined))
        elif check.freshness:
            fresh = found["fresh", name]
            detail = f"{fresh:,} rows have a {check.freshness.column} of the last {check.freshness.within}"
            results.append(CheckResult(name=name, passed=fresh > 0, on_fail=check.action, detail=detail))
    skipped = _skipped(attempt, staged)
    counts = Counts(read=read + skipped, written=read - quarantined, quarantined=quarantined, skipped=skipped)
    return Measured(counts, tuple(results))


def _skipped(attempt: Attempt, staged: Staged) -> int:
    """Count the rows that were read and not staged."""
    if staged.erased:
        attempt.warn(
            f"skipped {counted(staged.erased, 'row')} of erased people; erase them in the source too"
        )
    return staged.seen_before + staged.erased + sum(staged.coverage.not_data.values())


def _row_count(name: str, check: Check, bounds: RowCount, rows: int) -> CheckResult:
    detail = f"{rows:,} rows passed"
    too_few, too_many = rows < (bounds.min or 0), bounds.max is not None and rows > bounds.max
    if too_few or too_many:
        detail += f", and at least {bounds.min:,} must" if too_few else f", and at most {bounds.max:,} may"
    return CheckResult(name=name, passed=not (too_few or too_many), on_fail=check.action, detail=detail)


def _is_fresh(attempt: Attempt, staged: Staged, name: str, freshness: Freshness) -> exp.Expr:
    stored = {each.name: each for each in staged.stored}
    try:
        require_columns([freshness.column], list(stored))
        dated = stored[freshness.column]
        if dated.settled and dated.type not in TEMPORAL:
            raise TerminalError(f"`{dated.name}` is {dated.type}; declare it as a timestamp or a date")
    except TerminalError as error:
        raise TerminalError(f"the check `{name}` cannot be evaluated: {error}") from None
    since = literal(attempt.run.now - parse_duration(freshness.within), "timestamp")
    # A date stands for its whole day, so today's date is always fresh.
    value, since = (
        (column(dated.name), cast(since, "date"))
        if dated.type == "date"
        else (cast(column(dated.name), "timestamp"), since)
    )
    return fill(
        "not $quarantined and $value >= $since", quarantined=staged.is_quarantined, value=value, since=since
    )
