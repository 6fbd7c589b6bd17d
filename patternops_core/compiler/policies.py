"""A stage's policy: its own keys, then the pipeline's, then the defaults."""

from typing import Any

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import StagePolicy
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Policy
from patternops_core.definition.scalars import parse_duration


def resolve_policy(scope: Scope, name: str, inputs: list[str]) -> StagePolicy:
    stage = scope.pipeline.stages[name]
    own = _stated(stage.policy)
    stated = _stated(scope.pipeline.policy) | own
    if stage.in_place:
        stated["quarantine_limit"] = "0"
    if "delay" in stated:
        stated.setdefault("max_delay", max(stated["delay"], StagePolicy().max_delay))
    policy = StagePolicy(**stated)

    def report(key: str, message: str) -> None:
        place: Place = ("stages", name, "policy", key) if key in own else ("policy", key)
        scope.document.report(place, message)

    if policy.timeout is not None and not policy.timeout:
        report("timeout", "a timeout of zero lets nothing run; lengthen it, or remove it")
    if policy.on_failure == "pass_through" and (len(inputs) != 1 or stage.publish):
        why = "publishes" if stage.publish else "has neither" if stage.models else f"has {len(inputs)} inputs"
        fix = "give it `policy: {on_failure: continue}`" if stage.use else "use `continue`"
        report("on_failure", f"`pass_through` needs one input and a dataset, and `{name}` {why}; {fix}")
    elif policy.on_failure == "pass_through" and stage.acquire:
        report(
            "on_failure",
            f"`pass_through` would store the parents of `{name}` as their children; use `continue`",
        )
    limit_matters = (
        stage.has_dataset and not scope.leaves_out(name) and "policy" not in scope.reading.damaged_keys
    )
    if scope.settings.environment.production and limit_matters and "quarantine_limit" not in stated:
        message = (
            "a production profile needs a stated limit; add `policy: {quarantine: {limit: 5%}}` here or above"
        )
        scope.document.report(("stages", name), message, at_key=True)
    return policy


def _stated(policy: Policy) -> dict[str, Any]:
    durations = {"delay": policy.retry.delay, "max_delay": policy.retry.max_delay, "timeout": policy.timeout}
    values = {
        "max_retries": policy.retry.max,
        "backoff": policy.retry.backoff,
        "quarantine_limit": policy.quarantine.limit,
        "on_failure": policy.on_failure,
        **{key: parse_duration(text) for key, text in durations.items() if text},
    }
    return {key: value for key, value in values.items() if value is not None}
