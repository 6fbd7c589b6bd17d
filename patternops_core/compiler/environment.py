"""Picks the active profile, checks it against the installed providers, and fills in its defaults."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patternops_core.compiler.agents import resolve_agents
from patternops_core.compiler.bindings import bind, review_references
from patternops_core.compiler.engines import bind_engine_and_store, review_scaling
from patternops_core.compiler.zones import review_zones
from patternops_core.contracts.environment import Binding, Environment, Zone
from patternops_core.contracts.plan import StageMetadata
from patternops_core.definition.discovery import absolute
from patternops_core.definition.document import Document, Node, Place
from patternops_core.definition.pipeline import LOCAL_CONNECTION
from patternops_core.definition.problems import SourceText, UsageError, advice, listed, shown_path
from patternops_core.definition.profile import (
    DEFAULT_HOME,
    PROFILE_FILE,
    Profile,
    ProfileFile,
)
from patternops_core.definition.reader import read_profiles
from patternops_core.registry.stage_metadata import read_metadata
from patternops_core.registry.stages import installed_stages


@dataclass(frozen=True)
class Settings:
    environment: Environment
    stage_code: dict[str, str] = field(default_factory=dict)
    stage_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    leave_out: tuple[str, ...] = ()
    stage_metadata: dict[str, StageMetadata | str] = field(default_factory=dict)
    """By registered name. A text says what is wrong with it."""


def load_settings(root: Path, requested: str | None) -> Settings:
    path = root / PROFILE_FILE
    if path.is_file():
        file, document = read_profiles(path)
    else:
        file, document = ProfileFile(), Document(SourceText(path, ""), Node("", 1, 1), [])
    name = _choose(file, requested or os.environ.get("PATTERNOPS_PROFILE"), document)
    profile = file.profiles[name] if name else Profile()
    place: Place = ("profiles", name or "")
    _review(profile, document, place)
    engine, store = bind_engine_and_store(profile, document, place)
    environment = Environment(
        root=root,
        profile=name,
        other_profiles=tuple(each for each in file.profiles if each != name),
        production=profile.production,
        states_home=bool(profile.home) and not os.environ.get("PATTERNOPS_HOME"),
        inherits_home=_inherits_home(file, name),
        home=str(absolute(home)) if (home := os.environ.get("PATTERNOPS_HOME")) else profile.home,
        shared_disk=profile.shared_disk,
        cleared_for_defer=profile.cleared_for_defer,
        state_url=profile.state.url if profile.state else None,
        mask_key=profile.mask_key,
        engine=engine,
        scaling=profile.scaling,
        store=store,
        scrubber=bind("scrubber", "scrubber", profile.scrub, document, (*place, "scrub")),
        scrub_patterns=profile.scrub.patterns if profile.scrub else {},
        connections={
            key: bind("connection", key, choice, document, (*place, "connections", key))
            for key, choice in profile.connections.items()
        },
        zones={key: Zone(name=key, **zone.model_dump()) for key, zone in profile.zones.items()},
        projects={
            key: bind("project", key, choice, document, (*place, "projects", key))
            for key, choice in profile.projects.items()
        },
        policies=_bind_policies(profile, document, (*place, "policies")),
        suites={
            key: bind("suite", key, choice, document, (*place, "suites", key))
            for key, choice in profile.suites.items()
        },
        samples=profile.samples,
        agents=resolve_agents(profile, document, (*place, "agents")),
        agent_network=_bind_network(profile, document, (*place, "agent_network")),
        relayed=profile.broker.records if profile.broker else (),
        telemetry=tuple(
            bind("sink", f"{choice.type}_{index + 1}", choice, document, (*place, "telemetry", index))
            for index, choice in enumerate(profile.telemetry)
        ),
    )
    if profile.scaling:
        review_scaling(profile.scaling, environment.engine, document, (*place, "scaling"))
    stage_code = installed_stages() | file.stages
    for key in profile.with_.keys() - stage_code.keys():
        document.report(
            (*place, "with", key), f"unknown stage `{key}`; {advice(key, stage_code)}", at_key=True
        )
    review_zones(environment, stage_code, document, (*place, "zones"))
    document.raise_problems()
    return Settings(
        environment, stage_code, profile.with_, profile.leave_out, read_metadata(stage_code, root)
    )


def local_connection(pipeline_file: Path) -> Binding:
    return Binding(
        name=LOCAL_CONNECTION,
        type="files",
        options={"path": str(pipeline_file.parent)},
        reason="built in: the pipeline file's folder",
    )


def _choose(file: ProfileFile, requested: str | None, document: Document) -> str | None:
    if requested and requested not in file.profiles:
        fix = advice(requested, file.profiles, "" if file.profiles else "define it there")
        raise UsageError(f"there is no profile `{requested}` in {shown_path(document.source.path)}; {fix}")
    if file.default and file.default not in file.profiles:
        document.report(
            ("default",), f"unknown profile `{file.default}`; {advice(file.default, file.profiles)}"
        )
    elif not (requested or file.default) and len(file.profiles) > 1:
        document.report(
            ("profiles",), f"no profile is chosen; add `default:` with one of {listed(file.profiles)}"
        )
    document.raise_problems()
    return requested or file.default or next(iter(file.profiles), None)


def _inherits_home(file: ProfileFile, name: str | None) -> bool | None:
    others = (each for key, each in file.profiles.items() if key != name)
    if any(each.home and os.path.normpath(each.home) == DEFAULT_HOME for each in others):
        return False
    homeless = [key for key, each in file.profiles.items() if not each.home]
    if file.default in homeless or len(homeless) <= 1:
        return name == file.default or len(homeless) <= 1
    return None


def _review(profile: Profile, document: Document, place: Place) -> None:
    if profile.production and not (profile.home or os.environ.get("PATTERNOPS_HOME")):
        document.report(
            (*place, "production"),
            "a production profile cannot keep data in the project's folder, which deployments replace; "
            "set `home` or PATTERNOPS_HOME",
        )
    if profile.state and not profile.state.url.startswith(("sqlite:", "postgres", "${")):
        message = "state is kept in SQLite or PostgreSQL; write a `sqlite:///` or a `postgresql://` URL"
        document.report((*place, "state", "url"), message)
    review_references(profile.with_, document, (*place, "with"))
    for name, agent in profile.agents.items():
        review_references(agent.with_, document, (*place, "agents", name, "with"))


def _bind_network(profile: Profile, document: Document, place: Place) -> Binding | None:
    if broker := profile.broker:
        return bind("network", "network", broker, document, place).model_copy(
            update={"cleared": broker.cleared}
        )
    if profile.agent_network:
        for key in sorted(profile.agent_network.model_fields_set - {"type"}):
            document.report((*place, key), f"only a broker takes `{key}`; remove it", at_key=True)
    return None


def _bind_policies(profile: Profile, document: Document, place: Place) -> tuple[Binding, ...]:
    bound: dict[str, Binding] = {}
    for index, choice in enumerate(profile.policies):
        name = choice.name or (f"{choice.type}_{index + 1}" if len(profile.policies) > 1 else choice.type)
        if name in bound:
            document.report((*place, index, "name"), f"two policies are called `{name}`; rename one")
        bound[name] = bind("policy", name, choice, document, (*place, index))
    return tuple(bound.values())
