"""Starts a project from a file or a connection, with a pipeline that runs as it is."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from patternops_core.compiler.connections import abilities
from patternops_core.compiler.environment import load_settings, local_connection
from patternops_core.compiler.project import compile_file
from patternops_core.contracts.change_log import SLOT_PREFIX, LogSource
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.survey import Survey
from patternops_core.definition.discovery import absolute, project_root
from patternops_core.definition.limits import MAX_STAGES
from patternops_core.definition.pipeline import LOCAL_CONNECTION
from patternops_core.definition.problems import UsageError, advice, shown_path
from patternops_core.definition.profile import PROFILE_FILE, REFERENCE
from patternops_core.registry import providers
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.authoring.discovery import exploring
from patternops_core.services.authoring.draft_text import draft, draft_replica, name_for, profile_for

MAX_OBJECTS = 50
_MAX_TABLES = MAX_STAGES // 2  # Each may come to be published too.
_DRAFTING_ROWS = 500_000
_LANDING = "landing"


@dataclass(frozen=True)
class Draft:
    files: list[Path]
    """The pipeline comes first."""
    surveys: list[Survey]


def create_draft(folder: Path, origin: str, pattern: str | None, profile: str | None) -> Draft:
    """Draft a pipeline from `origin`: a connection of the project that `folder` is in, or else a file."""
    folder = absolute(folder)
    workspace = Workspace(load_settings(project_root(folder), profile).environment)
    environment, files = workspace.environment, {}
    connections = {LOCAL_CONNECTION: local_connection(folder / "_"), **environment.connections}
    if origin in connections:
        connection, binding, names = origin, connections[origin], None
    else:
        file = _file(origin, pattern, connections)
        connection, name = _way_to(file, folder, workspace)
        binding, names = connections.get(connection) or local_connection(file), [name]
        if connection not in connections:
            files[folder / PROFILE_FILE] = profile_for(connection, os.path.relpath(file.parent, folder))
    with exploring(workspace, binding) as explorer:
        has_tables = "keys" in abilities(binding)
        most = _MAX_TABLES if has_tables else MAX_OBJECTS
        names = names or _some(explorer.objects(pattern), origin, pattern, most)
        pipeline = name_for(names[0] if len(names) == 1 else origin, "pipeline")
        target = folder / f"{pipeline}.yaml"
        if target.exists() or target.name == PROFILE_FILE:
            raise UsageError(
                f"nothing was written, as it would overwrite `{shown_path(target)}`; give a new folder"
            )
        surveys = [explorer.survey(name, _DRAFTING_ROWS) for name in names]
        is_replica = has_tables and len(names) > 1
        has_log = is_replica and "log" in abilities(binding)
        obstacles = _obstacles_to_log(explorer.source, pipeline, surveys) if has_log else {}
    if all(each.error for each in surveys):
        raise TerminalError(f"nothing was written: {surveys[0].error}")
    can_scrub = providers.resolve("engine", environment.engine.type).runs_scrub
    text = (
        draft_replica(pipeline, connection, surveys, obstacles, can_scrub=can_scrub)
        if is_replica
        else draft(pipeline, connection, surveys, can_scrub=can_scrub)
    )
    files = {target: text, **files}
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
    compile_file(
        target, profile
    )  # If the profile wants more, such as a mask key, the draft stays to be fixed.
    return Draft(list(files), surveys)


def _obstacles_to_log(source: LogSource, pipeline: str, surveys: list[Survey]) -> dict[str, Sequence[str]]:
    """Say of each table with a key what keeps its log from being read as things are, if anything does."""
    keyed = (each.name for each in surveys if each.key)
    return {name: source.inspect(SLOT_PREFIX + pipeline, [(name, None)]).problems for name in keyed}


def _file(origin: str, pattern: str | None, connections: Iterable[str]) -> Path:
    file = absolute(origin)
    if file.is_dir():
        raise UsageError(
            f"{origin} is a folder; give one of its files, or make it a connection in the profile"
        )
    if not file.is_file():
        raise UsageError(f"`{origin}` is neither a file nor a connection; {advice(origin, connections)}")
    if pattern:
        raise UsageError("`--object` chooses among what a connection holds; leave it out for a file")
    return file


def _way_to(file: Path, folder: Path, workspace: Workspace) -> tuple[str, str]:
    """Find a connection that holds the file, and its name there. A pipeline cannot name a path outside."""
    places = {LOCAL_CONNECTION: folder}
    for name, binding in workspace.environment.connections.items():
        path = str(binding.options.get("path"))
        if binding.type == "files" and not REFERENCE.search(path):
            places[name] = workspace.site.folder(path)
    for name, place in reversed(places.items()):
        if file.is_relative_to(place):
            return name, file.relative_to(place).as_posix()
    if (profile := workspace.environment.root / PROFILE_FILE).exists():
        raise UsageError(
            f"no connection holds {shown_path(file)}; add a `files` connection for its folder "
            f"to {shown_path(profile)}, or move it into the project"
        )
    return _LANDING, file.name


def _some(names: list[str], connection: str, pattern: str | None, most: int) -> list[str]:
    if not names:
        matching = f" that matches `{pattern}`" if pattern else ""
        raise UsageError(f"`{connection}` holds no table or file{matching}; `patternops discover` lists them")
    if len(names) > most:
        raise UsageError(
            f"`{connection}` holds {len(names):,} tables or files, and a draft takes {most}; "
            "choose some with `--object`"
        )
    return names
