"""Places a stage in a zone that has all it needs, or says why none does."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Environment, Placement, Pool, Zone
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.fields import uses_key
from patternops_core.policy.placement import choose_zone


@dataclass(frozen=True)
class _Need:
    what: str
    met_by: tuple[str, ...]
    """The names of zones."""


def placed(scope: Scope, stage: StagePlan) -> StagePlan:
    environment = scope.settings.environment
    if not environment.zones or scope.leaves_out(stage.name):
        return stage
    _review_mask_key(scope, stage)
    _review_destination(scope, stage)
    needs = list(dict.fromkeys(_needs(environment, stage)))
    able = [zone for name, zone in environment.zones.items() if all(name in each.met_by for each in needs)]
    if not able:
        scope.document.report(("stages", stage.name), _refusal(stage, needs), at_key=True)
        return stage
    # A one-way zone's workers poll, and are there for what nobody else can do.
    equal = [zone for zone in able if zone.inbound] or able
    zone = choose_zone(stage.dataset, equal)
    _review_watching(scope, stage)
    placement = Placement(zone=zone, pool=_pool(environment, stage, zone), reason=_reason(needs, able, equal))
    return stage.model_copy(update={"placement": placement})


def _needs(environment: Environment, stage: StagePlan, read_in_place: bool = False) -> Iterator[_Need]:
    zones = environment.zones.values()
    # The built-in `local` is the pipeline's folder, which every worker has.
    if stage.connection and (name := stage.connection.name) in environment.connections:
        why = f" (where {stage.dataset} is read in place)" if read_in_place else ""
        yield _Need(f"reaches `{name}`{why}", tuple(zone.name for zone in zones if name in zone.reaches))
    if hosts := tuple(zone.name for zone in zones if stage.definition.use in zone.runs):
        yield _Need(f"runs `{stage.definition.use}`", hosts)
    for source in stage.in_place.values():
        yield from _needs(environment, source, read_in_place=True)


def _refusal(stage: StagePlan, needs: list[_Need]) -> str:
    if unmet := [each for each in needs if not each.met_by]:
        return f"no zone {unmet[0].what}; add it to the `reaches` of a zone in the profile (patternops.yaml)"
    apart = "; ".join(
        f"only {' or '.join(f'`{name}`' for name in each.met_by)} {each.what}" for each in needs
    )
    return (
        f"no one zone has all that `{stage.name}` needs: {apart}. Give one zone all of these, "
        "or remove `copy: false`, so that those rows are read from the store"
    )


def _reason(needs: list[_Need], able: list[Zone], equal: list[Zone]) -> str:
    ability = " and ".join(each.what for each in needs)
    if len(able) == 1:
        return f"it alone {ability}" if needs else "it is the only zone"
    kind = "" if len(able) == len(equal) else "two-way "
    which = f" that {ability}" if needs else ""
    if len(equal) == 1:
        return f"it is the only {kind}zone{which}"
    shares = ", ".join(f"{zone.name} {zone.capacity}" for zone in equal)
    return f"drawn by capacity from every {kind}zone{which}: {shares}"


def _pool(environment: Environment, stage: StagePlan, zone: Zone) -> Pool:
    """A task has one pool. A connection's limit guards another's system, so it wins where it could bind."""
    if stage.connection and (own := stage.connection.pool):
        reaching = (each for each in environment.zones.values() if stage.connection.name in each.reaches)
        if own.slots < sum(each.capacity for each in reaching):
            return own
    return zone.pool


def _review_watching(scope: Scope, stage: StagePlan) -> None:
    if scope.pipeline.schedule.on_arrival and stage.watchable and stage.connection:
        zones, name = scope.settings.environment.zones.values(), stage.connection.name
        reaching = [each for each in zones if name in each.reaches]
        if reaching and not any(each.inbound for each in reaching):
            message = (
                f"the orchestrator itself looks for arrivals, but only one-way zones reach `{name}`; "
                "use a frequent `cron`, which looks from within the zone"
            )
            scope.document.report(("schedule", "on_arrival"), message, at_key=True)


def _review_destination(scope: Scope, stage: StagePlan) -> None:
    publish = stage.definition.publish
    if publish and stage.connection and publish.to not in scope.settings.environment.connections:
        message = (
            f"`{publish.to}` is each worker's own folder, so the file would stay on whichever ran the stage; "
            f"in the profile, add a connection called `{publish.to}` and list it in the `reaches` of a zone"
        )
        scope.document.report(("stages", stage.name, "publish"), message, at_key=True)


def _review_mask_key(scope: Scope, stage: StagePlan) -> None:
    environment = scope.settings.environment
    has_key = environment.shared_disk or environment.mask_key or os.environ.get("PATTERNOPS_MASK_KEY")
    for name, column in stage.definition.columns.items():
        # Under any mask, an increment remembers its rows by keyed digests.
        refused_anyway = environment.production and uses_key(column.masking)
        if column.masking and not (has_key or refused_anyway):
            message = "each worker would generate a mask key of its own; set `mask_key` in the profile"
            scope.document.report(("stages", stage.name, "columns", name, "mask"), message)
