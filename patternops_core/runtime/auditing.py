"""What an attempt enters in the audit log, besides the commits that their manifests describe."""

from collections.abc import Mapping

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.audit import Act, AuditEvent
from patternops_core.contracts.identity import Identity
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.results import Counts


def stage_event(
    action: Act,
    stage: StagePlan,
    run: Run,
    identity: Identity,
    inputs: Mapping[str, int],
    counts: Counts | None = None,
    detail: str | None = None,
) -> AuditEvent:
    dataset = stage.inputs[0] if stage.verb == "publish" else stage.dataset
    return AuditEvent(
        action=action,
        identity=identity,
        dataset=dataset,
        version=inputs.get(dataset),
        stage=stage.dataset,
        run_id=run.id,
        window=run.window,
        definition=stage.fingerprint,
        inputs=dict(inputs),
        counts=counts,
        place=stage.place,
        detail=detail,
    )
