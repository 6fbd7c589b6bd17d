"""Which classes a column keeps, and where it may go."""

from collections.abc import Iterable, Mapping

from patternops_core.contracts.plan import Binding
from patternops_core.contracts.results import Action, Decision
from patternops_core.definition.pipeline import NO_CLASS, Column
from patternops_core.definition.problems import listed

MASKS_THAT_LEAVE_NOTHING = ("hash", "redact", "drop")


def classes_after_mask(
    declared: Column | None, inherited: Iterable[str], *, copied: bool = False
) -> tuple[str, ...]:
    """`class: none` speaks for what user code made, not for an input that passed through in its place."""
    if declared is None:
        return tuple(sorted(inherited))
    if declared.mask in MASKS_THAT_LEAVE_NOTHING or (declared.class_ == NO_CLASS and not copied):
        return ()
    return tuple(sorted({*inherited, declared.class_ or NO_CLASS} - {NO_CLASS}))


def decide_publication(classes: Mapping[str, Iterable[str]], connection: Binding) -> Decision:
    """`classes` holds those of each column to be published."""
    barred = {name: sorted(set(held) - set(connection.cleared)) for name, held in classes.items()}
    if culprits := [f"`{name}` is {listed(held)}" for name, held in barred.items() if held]:
        return Decision(
            action=Action.DENY,
            reason=f"the connection `{connection.name}` is not cleared for this: {'; '.join(culprits)}. "
            "Mask such a column with `hash` or `redact`, leave it out, or publish to a connection "
            "whose `cleared` lists its class",
        )
    return Decision(
        action=Action.COMMIT, reason=f"no column has a class that `{connection.name}` is not cleared for"
    )
