"""The agent `drift_monitor`."""

from typing import Annotated

from pydantic import Field

from patternops_core.agents.drift.comparison import drifts
from patternops_core.contracts.agents import AgentContext, AgentMessage, Event, Finding
from patternops_core.definition.problems import shortened

HISTORY = 120
_MOST_IN_TEXT = 8
_MOST_IN_DETAILS = 100


def watch(
    message: AgentMessage,
    context: AgentContext,
    tolerance: Annotated[float, Field(ge=0.25, le=100)] = 1,
    ignore: tuple[str, ...] = (),
) -> Finding | None:
    """Report a batch that is unlike those before it, in one finding.

    Each of `ignore` is a dataset, a column's name, or `pipeline.stage.column`.
    """
    event, dataset = message.body, message.dataset
    if not (isinstance(event, Event) and event.outcome and message.run_id) or dataset in ignore:
        return None
    batches = context.profiles(dataset, message.run_id, HISTORY)
    found = [
        each
        for each in (drifts(batches, tolerance) if batches else ())
        if each.column not in ignore and f"{dataset}.{each.column}" not in ignore
    ]
    if not found:
        return None
    more = f"; and {len(found) - _MOST_IN_TEXT} more" if len(found) > _MOST_IN_TEXT else ""
    return Finding(
        text="; ".join(shortened(each.text, 200) for each in found[:_MOST_IN_TEXT]) + more,
        details={
            "compared_with": len(batches) - 1,
            "drifts": [
                {"kind": each.kind, "column": each.column, "text": shortened(each.text, 200)}
                for each in found[:_MOST_IN_DETAILS]
            ],
        },
    )
