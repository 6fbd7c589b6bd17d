"""Whether a staged batch may be committed."""

from dataclasses import dataclass
from fractions import Fraction

from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.results import Action, CheckResult, Counts, Decision

_MOST_CAUSES = 3


@dataclass(frozen=True)
class BatchFacts:
    counts: Counts
    checks: tuple[CheckResult, ...]
    stored_rows: int
    replay: bool = False


def decide_batch(stage: StagePlan, facts: BatchFacts) -> Decision:
    if facts.replay:
        return Decision(action=Action.COMMIT, reason="the limit does not apply to a replay")
    counts, limit, write = facts.counts, stage.policy.quarantine_limit, stage.definition.write
    judged = counts.read - counts.skipped
    tally = f"{counts.quarantined:,} of {judged:,} rows were quarantined"
    objections = []
    if counts.quarantined > _allowed(limit, judged):
        quarantining = [each for each in facts.checks if each.on_fail == "quarantine" and each.failed_rows]
        # An expectation with `mostly` quarantines rows even if it halts.
        worst = sorted(quarantining or facts.checks, key=_most_rows_first)
        named = [f"{each.name}: {each.failed_rows:,}" for each in worst if each.failed_rows]
        causes = ", ".join(named[:_MOST_CAUSES])
        if more := named[_MOST_CAUSES:]:
            causes += f", and {len(more):,} more"
        fix = "fix the source"
        if stage.sql and worst[0].name.endswith(".type"):
            fix = "a value is never rounded into a type, so round or cast it in the SQL"
        objections.append(
            f"{counts.quarantined:,} of {judged:,} rows fail ({causes}), and `copy: false` holds none back; "
            "fix the source, or give the check `on_fail: warn`"
            if stage.definition.in_place
            else f"{tally} ({causes}), over the limit of {limit}; {fix}, or raise `policy.quarantine.limit`"
        )
    objections += _halting(facts.checks)
    is_snapshot = write.mode in ("replace", "history") and not stage.definition.incremental
    deletes_missing = write.missing == "delete" and not stage.definition.incremental
    wipes = (
        ((stage.verb == "acquire" and is_snapshot) or deletes_missing)
        and not counts.written
        and facts.stored_rows
    )
    if wipes and not write.allow_empty and not objections:
        objections.append(
            f"the batch is empty and would wipe {facts.stored_rows:,} stored rows; "
            "if that is meant, set `write.allow_empty: true`"
        )
    if objections:
        return Decision(action=Action.REJECT, reason="; ".join(objections))
    return Decision(action=Action.COMMIT, reason=f"{tally}, within the limit of {limit}, and no check halts")


def decide_model(checks: tuple[CheckResult, ...], *, built: bool) -> Decision:
    """Decide whether what comes after a model may read its table. The project writes before it tests."""
    if objections := _halting(checks):
        table = "the table has been written" if built else "nothing was built"
        return Decision(action=Action.REJECT, reason=f"{'; '.join(objections)}; {table}")
    return Decision(action=Action.COMMIT, reason="no check halts")


def _halting(checks: tuple[CheckResult, ...]) -> list[str]:
    failed = (check for check in checks if check.on_fail == "halt" and not check.passed)
    return [f"the check `{check.name}` failed: {check.detail}" for check in failed]


def _allowed(limit: str, rows: int) -> Fraction:
    return Fraction(limit[:-1]) * rows / 100 if limit.endswith("%") else Fraction(limit)


def _most_rows_first(check: CheckResult) -> int:
    return -(check.failed_rows or 0)
