"""Chooses the profile's engine and store, and the engine of the gate, and reviews `scaling` against them."""

from contextlib import suppress

from patternops_core.compiler.bindings import EMBEDDED_ENGINE, bind
from patternops_core.contracts.environment import Binding, Environment
from patternops_core.definition.document import Document, Place
from patternops_core.definition.problems import DefinitionError, listed
from patternops_core.definition.profile import REFERENCE, Profile, ProviderChoice
from patternops_core.definition.scaling import Bounds, Scaling, megabytes
from patternops_core.registry import providers


def bind_engine_and_store(
    profile: Profile, document: Document, place: Place
) -> tuple[Binding, Binding | None]:
    """There is no store if the engine keeps the datasets."""
    store = bind("store", "store", profile.store, document, (*place, "store"))
    if profile.platform:
        at = (*place, "platform")
        engine, its_store = _of_platform(profile.platform, document, at)
        if profile.engine:
            document.report(
                (*place, "engine"), "`platform` chooses the engine; keep one of them", at_key=True
            )
        if profile.store and its_store:
            message = "the platform's `path` is the store already; keep one of them"
            document.report((*place, "store"), message, at_key=True)
        store, fix = its_store or store, "give `platform` or `store`"
    else:
        at = (*place, "engine")
        if profile.engine and _is_only_a_platform(profile.engine.type):
            message = f"`{profile.engine.type}` is a platform; write `platform` in place of `engine`"
            document.report(at, message, at_key=True)
            document.raise_problems()
        engine, fix = bind("engine", "engine", profile.engine, document, at), "give `store`"
    with suppress(providers.ProviderUnavailableError):  # It has been reported.
        provider = providers.resolve("engine", engine.type)
        if provider.keeps_datasets:
            if profile.store:
                message = f"the engine `{engine.type}` keeps datasets in its own tables; remove `store`"
                document.report((*place, "store"), message, at_key=True)
            return engine, None
        if provider.is_a_service and not _may_be_shared(store):
            message = f"the engine `{engine.type}` cannot reach a disk; {fix} an `s3://` path"
            document.report((*at, "type"), message)
        scheme, is_remote, _ = str(store.options.get("path")).partition("://")
        if is_remote and scheme != "s3" and not provider.any_object_storage:
            message = f"the engine `{engine.type}` reaches no object storage but S3; {fix} an `s3://` path"
            document.report((*at, "type"), message)
    return engine, store


def gate_engine(environment: Environment) -> Binding:
    """Give the engine that reads, checks, masks and commits rows, and so sees the mask key."""
    is_remote = providers.described("engine", environment.engine.type).queries_only
    return EMBEDDED_ENGINE if is_remote else environment.engine


def review_scaling(scaling: Scaling, engine: Binding, document: Document, place: Place) -> None:
    try:
        sizing = providers.resolve("engine", engine.type).sizing(engine.options)
    except providers.ProviderUnavailableError:  # Reported with the engine.
        return
    if sizing is None:
        message = f"this `{engine.type}` engine is sized on its server, not by a stage; remove `scaling`"
        document.report(place, message, at_key=True)
        return
    stated: dict[Place, Bounds] = {place: scaling}
    stated |= {(*place, "tagged", tag): bounds for tag, bounds in scaling.tagged.items()}
    for at, bounds in stated.items():
        for name in (name for name in bounds.resources if name not in sizing.resources):
            message = f"this `{engine.type}` engine has no `{name}`; it takes {listed(sizing.resources)}"
            document.report((*at, name), message, at_key=True)
        if bounds.memory and megabytes(bounds.memory.min) < sizing.least_megabytes:
            message = f"`{engine.type}` cannot start with so little; give at least {sizing.least_megabytes}MB"
            document.report((*at, "memory", "min"), message)
    if not any(bounds.resources for bounds in stated.values()):
        document.report(place, f"there are no bounds; give {listed(sizing.resources)}", at_key=True)
    elif not any(bounds.threads or bounds.executors for bounds in stated.values()):
        for at in (at for at, bounds in stated.items() if "target" in bounds.model_fields_set):
            message = (
                "only more threads or executors can meet a `target`; give bounds for those, or remove it"
            )
            document.report((*at, "target"), message, at_key=True)
    if scaling.pod_overhead and not sizing.in_worker:
        message = "the bounds are those of a cluster's executors, not of the task's pod; remove this"
        document.report((*place, "pod_overhead"), message, at_key=True)


def _of_platform(
    platform: ProviderChoice, document: Document, place: Place
) -> tuple[Binding, Binding | None]:
    known = len(document.problems)
    bind("platform", "platform", platform, document, place)
    if document.problems[known:]:
        document.raise_problems()  # Much else depends on the engine.
    try:
        preset = providers.preset(platform.type, platform.options)
    except ValueError as error:
        document.report(place, str(error), at_key=True)
        raise DefinitionError(document.problems) from None
    why = {"reason": f"the platform `{platform.type}` of the profile `{place[1]}`: {preset.reason}"}
    engine = bind("engine", "engine", ProviderChoice(**preset.engine), document, place).model_copy(update=why)
    if preset.store is None:
        return engine, None
    store = bind("store", "store", ProviderChoice(**preset.store), document, place)
    return engine, store.model_copy(update={"reason": "the platform's `path`"})


def _is_only_a_platform(name: str) -> bool:
    return name not in providers.names("engine") and name in providers.names("platform")


def _may_be_shared(store: Binding) -> bool:
    is_shared = providers.resolve("store", store.type).is_shared
    return is_shared(store.options) or bool(REFERENCE.search(str(store.options.get("path"))))
