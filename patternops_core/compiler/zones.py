"""Checks a profile's zones. Machines that work together must share their store and their state."""

from patternops_core.contracts.environment import Environment
from patternops_core.definition.document import Document, Place
from patternops_core.definition.problems import advice, listed
from patternops_core.registry import providers

_REACHED_BY_ALL = {"local": "the pipeline's folder", "store": "the store", "state": "the state database"}


def review_zones(
    environment: Environment, registered: dict[str, str], document: Document, place: Place
) -> None:
    for name, zone in environment.zones.items():
        for key, kind, given, known in (
            ("reaches", "connection", zone.reaches, environment.connections),
            ("runs", "stage", zone.runs, registered),
        ):
            for index, each in enumerate(given):
                if each not in known:
                    fix = advice(each, known, f"add it under `{kind}s`")
                    if key == "reaches" and each in _REACHED_BY_ALL:
                        fix = f"every zone needs {_REACHED_BY_ALL[each]}, so leave it out"
                    document.report((*place, name, key, index), f"unknown {kind} `{each}`; {fix}")
    if environment.zones and not document.problems and (local := on_local_disk(environment)):
        message = (
            f"zones are on several machines, but local disk holds {listed(local)}; give `store` a path that "
            "is in object storage and use PostgreSQL for `state`, or say with `shared_disk: true` that every "
            "worker mounts `home`"
        )
        document.report(place, message, at_key=True)


def on_local_disk(environment: Environment) -> list[str]:
    """Which of `store` and `state` another machine would not see."""
    kind, store = environment.keeper
    shared = {
        "store": providers.described(kind, store.type).is_shared(store.options),
        "state": not (environment.state_url or "sqlite:").startswith("sqlite:"),
    }
    return [name for name, is_shared in shared.items() if not (is_shared or environment.shared_disk)]
