"""Decides which classes a column keeps, where it may go, and whether a write or a tool's call is allowed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from patternops_core.contracts.environment import Binding
from patternops_core.contracts.governance import Safety
from patternops_core.contracts.plan import PlannedColumn
from patternops_core.contracts.results import Action, Decision, StoredColumn
from patternops_core.definition.columns import NO_CLASS, Column
from patternops_core.definition.pipeline import Publish
from patternops_core.definition.placeholders import PLACEHOLDER, format_problem
from patternops_core.definition.problems import advice, listed, shortened

MASKS_THAT_LEAVE_NOTHING = ("hash", "redact", "drop")
DETECTED_CLASS = "pii"
"""What a connection must be cleared for, to be given personal data that nobody has declared."""
_MOST_REASONS = 10
_LONGEST_REASON = 300


def classes_after_mask(
    declared: Column | None, inherited: Iterable[tuple[str, str]], *, copied: bool = False
) -> frozenset[tuple[str, str]]:
    """Give a column's classes, each with the path of the field that has it, or with none.

    `class: none` speaks for what user code made, not for an input that passed through in its place.
    """
    if declared is None:
        return frozenset(inherited)
    if declared.mask in MASKS_THAT_LEAVE_NOTHING:
        return frozenset()
    found = set() if declared.class_ == NO_CLASS and not copied else set(inherited)
    found.add((declared.class_ or NO_CLASS, ""))
    found |= {(each.class_ or NO_CLASS, path) for path, each in declared.fields.items()}
    gone = {path for path, each in declared.fields.items() if each.mask in MASKS_THAT_LEAVE_NOTHING}
    # A masked text is no longer JSON with the same fields.
    return frozenset(
        (name, "" if declared.mask == "partial" else path)
        for name, path in found
        if name != NO_CLASS and path not in gone
    )


def class_keys(placed: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Give a column's `classes` and `field_classes`, of classes with their paths."""
    found = sorted(set(placed))
    whole = {name for name, path in found if not path}
    return {
        "classes": tuple(dict.fromkeys(name for name, _ in found)),
        "field_classes": tuple(each for each in found if each[0] not in whole),
    }


def has_open_fields(declared: Column) -> bool:
    """Say whether a column masks some of its fields, and says nothing of the rest."""
    return bool(declared.masking and not (declared.mask or declared.class_))


def detected_after_declaration(
    declared: Column | None, inherited: Iterable[str], *, traced: bool
) -> tuple[str, ...]:
    """Say which finds of personal data a column still carries. In SQL, a type alone resolves none."""
    if declared and (declared.is_protected or not traced) and not has_open_fields(declared):
        return ()
    return tuple(sorted(inherited))


def decide_publication(classes: Mapping[str, Iterable[str]], connection: Binding) -> Decision:
    """`classes` holds those of each column to be published."""
    barred = {name: sorted(set(own) - set(connection.cleared)) for name, own in classes.items()}
    if culprits := [f"`{name}` is {listed(own)}" for name, own in barred.items() if own]:
        return Decision(
            action=Action.DENY,
            reason=f"the connection `{connection.name}` is not cleared for this: {'; '.join(culprits)}. "
            "Mask such a column with `hash` or `redact`, leave it out, or publish to a connection "
            "whose `cleared` lists its class",
        )
    return Decision(
        action=Action.COMMIT, reason=f"no column has a class that `{connection.name}` is not cleared for"
    )


def refusals_to_send(
    dataset: str, columns: Iterable[PlannedColumn | StoredColumn], connection: Binding
) -> Iterator[str]:
    """Say why these columns of a parent may not go into requests."""
    for each in columns:
        if each.mask:
            yield (
                f"`{each.name}` is masked in {dataset}, so its stored values mean nothing to the API; send "
                "another column, or give this one a `class` in place of its mask"
            )
        elif barred := sorted(set(each.classes) - set(connection.cleared)):
            yield (
                f"`{each.name}` of {dataset} is {listed(barred)}, and would be sent to `{connection.name}`; "
                "send another column, or list that class under the connection's `cleared`"
            )


def split_problems(
    publish: Publish, types: Mapping[str, str | None], protected: Collection[str], *, complete: bool = True
) -> Iterator[str]:
    """Say why a column cannot name files. Listings and logs show names to those who may not read the rows."""
    for found in PLACEHOLDER.finditer(publish.object):
        name, format_, type_ = found[1], found[2], types.get(found[1])
        if name not in publish.split_by:
            continue
        if name in protected:
            yield (
                f"`{name}` is protected, and its values would show in file names, whatever the connection is "
                "cleared for; split by another column"
            )
        elif complete and name not in types:
            yield f"`{publish.dataset}` has no column `{name}`; {advice(name, types, 'fix `split_by`')}"
        elif type_ in ("json", "binary"):
            yield f"a value of the type {type_} cannot name a file; split by another column than `{name}`"
        elif type_ and format_ is not None and (problem := format_problem(format_, type_)):
            yield f"in `{found[0]}`, {problem}"


def decide_detected(detected: Mapping[str, Sequence[str]], connection: Binding) -> Decision | None:
    """Deny columns to be published, each with the undeclared columns whose personal data it may hold."""
    culprits = [f"`{name}` (found in {', '.join(found)})" for name, found in detected.items() if found]
    if not culprits or DETECTED_CLASS in connection.cleared:
        return None
    return Decision(
        action=Action.DENY,
        reason=f"the connection `{connection.name}` is not cleared for `{DETECTED_CLASS}`, and undeclared "
        f"columns look like personal data: {'; '.join(culprits)}. Declare each where it was found, with a "
        "`class`, a `mask` (`drop` removes it), or `class: none` if it is not personal, and run "
        "`patternops remask` for a mask to reach stored rows; or leave it out, which stored rows follow only "
        "after `--full-refresh`",
    )


def decide_undeclared(kinds: Mapping[str, Iterable[str]], *, production: bool) -> Decision:
    """`kinds` holds what each undeclared column seems to hold. Outside production it may be stored."""
    culprits = "; ".join(f"`{name}` ({', '.join(found)})" for name, found in kinds.items())
    reason = (
        f"undeclared columns look like personal data: {culprits}. Declare each under `columns`, with a "
        "`class` or a `mask` if that is what it is, or with `mask: drop` to leave it out; in a `json` "
        "column, a mask under `fields` will do. Rows that are stored by then need `patternops remask`"
    )
    if production:
        return Decision(action=Action.DENY, reason=reason)
    until = f"Until then they are published only where `{DETECTED_CLASS}` is cleared"
    return Decision(action=Action.ALLOW, reason=f"{reason}. {until}; a production profile denies this")


def decide_governance(
    built_in: Sequence[Decision], objections: Mapping[str, Sequence[str]]
) -> Decision | None:
    """`objections` holds those of each policy that was asked. None if no rule applies to the batch."""
    denials = [each.reason for each in built_in if each.action is Action.DENY]
    denials += [
        f"the policy `{name}` denies this: {_shown(reasons)}"
        for name, reasons in objections.items()
        if reasons
    ]
    if denials:
        return Decision(action=Action.DENY, reason=". ".join(denials))
    consents = [each.reason for each in built_in]
    consents += [f"the policy `{name}` has no objection" for name in objections]
    return Decision(action=Action.ALLOW, reason="; ".join(consents)) if consents else None


def _shown(reasons: Sequence[str]) -> str:
    shown = [
        shortened(each.strip(), _LONGEST_REASON) or "no reason is given" for each in reasons[:_MOST_REASONS]
    ]
    more = f"; and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return "; ".join(shown) + more


def is_within(safety: Safety, allowed: Safety) -> bool:
    return get_args(Safety).index(safety) <= get_args(Safety).index(allowed)


def decide_call(
    tool: str,
    safety: Safety,
    allowed: Safety,
    objections: Mapping[str, Sequence[str]] | None = None,
    unreachable: Mapping[str, str] | None = None,
) -> Decision:
    """`objections` holds those of each policy that answered, and `unreachable` why each other did not."""
    if is_within(safety, allowed):
        by_class = Decision(action=Action.ALLOW, reason=f"the server allows {safety} tools")
    else:
        by_class = Decision(
            action=Action.DENY,
            reason=f"`{tool}` is a {safety} tool, and the server allows no more than {allowed}; "
            f"only the person who starts it can change that, with `--allow {safety}`",
        )
    silent = [
        Decision(action=Action.DENY, reason=f"the policy `{name}` cannot be asked: {why}")
        for name, why in (unreachable or {}).items()
    ]
    return decide_governance([by_class, *silent], objections or {}) or by_class
