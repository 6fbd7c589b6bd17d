"""Refuses to keep data where a deployment would lose it, and says what to put in the profile.

A run that finds its store gone cannot tell that from a first run: it loads everything again, and succeeds.
No message names a path, since one may come from a secret.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from patternops_core.compiler.local_data import LocalData
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError, listed
from patternops_core.definition.profile import PROFILE_FILE

_DISK = "/mnt/patternops"
_NEW_CONNECTION = "exports"
_CONTENTS = {"store": "the datasets", "state": "the state database", "mask_key": "the generated mask key"}
_ON_SERVERS: dict[str, Any] = {
    "store": {"type": "delta", "path": "s3://BUCKET/patternops"},
    "state": {"url": "${env:POSTGRES_URL}"},
    "mask_key": "${env:MASK_KEY}",
}
_COMMIT = re.compile(r"(?:rev-)?(?:[0-9a-f]{40}|[0-9a-f]{64})")


def refuse_replaced_folders(
    plan: Plan, data: Sequence[LocalData], managed: Mapping[Path, str] | None = None
) -> None:
    """Refuse data in a checkout of one commit, or in a `managed` folder. Each has a text that says why."""
    reasons = {each: why for each in data if each.path and (why := _why_replaced(each.path, managed or {}))}
    if reasons:
        lost = list(reasons)
        raise UsageError(
            f"{plan.file.name}: {reasons[lost[0]]}, so {_contents(lost)} would be lost. "
            f"Set these in {PROFILE_FILE}, with paths on a disk that outlives deployments:\n\n"
            f"{_profile(plan, _on_disk(lost))}{_notes(lost)}"
        )


def refuse_containers(plan: Plan, data: Sequence[LocalData], why: str) -> None:
    """Refuse data on the disk of a container that ends with its run.

    `shared_disk` vouches for absolute paths only, since the project's folder comes with the image.
    """
    lost = [each for each in data if each.follows_project or not plan.environment.shared_disk]
    _refuse_own_disk(plan, lost, f"{why}, so {_contents(lost)} would be lost", data)


def refuse_several_machines(plan: Plan, data: Sequence[LocalData], why: str) -> None:
    """Refuse data that the next stage, on another machine, would not see."""
    unseen = [] if plan.environment.shared_disk else data
    _refuse_own_disk(plan, unseen, f"{why}, so each would have its own copy of {_contents(unseen)}", data)


def _refuse_own_disk(plan: Plan, lost: Sequence[LocalData], problem: str, data: Sequence[LocalData]) -> None:
    if lost:
        moved = [each for each in data if each.follows_project]
        raise UsageError(
            f"{plan.file.name}: {problem}. Set these in {PROFILE_FILE}, to use S3 and PostgreSQL:\n\n"
            f"{_profile(plan, _on_servers(lost))}\n"
            "Or mount one disk everywhere, and say so with `shared_disk: true`:\n\n"
            f"{_profile(plan, _on_disk(moved) | {'shared_disk': True})}{_notes(moved)}"
        )


def _why_replaced(path: Path, managed: Mapping[Path, str]) -> str | None:
    for folder in (path, *path.parents) if managed or _COMMIT.search(str(path)) else ():
        if folder in managed:
            return managed[folder]
        # git-sync names a worktree after its commit. In a worktree, `.git` is a file.
        if _COMMIT.fullmatch(folder.name) and (folder / ".git").is_file():
            return "git-sync gives each commit a folder of its own"
    return None


def _contents(data: Sequence[LocalData]) -> str:
    names = list(dict.fromkeys(_CONTENTS.get(each.kind, f"what `{each.stage}` publishes") for each in data))
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _on_disk(data: Sequence[LocalData]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for each in data:
        if each.kind == "output":
            name = each.setting[1] if each.setting else _NEW_CONNECTION
            _set_output(settings, each, folder=f"{_DISK}-{name}", url=f"sqlite:///{_DISK}-{name}.db")
        elif each.setting == ("home",):
            settings["home"] = _DISK
        elif each.kind == "state":
            settings["state"] = {"url": f"sqlite:///{_DISK}/state.db"}
        else:
            settings.setdefault(each.setting[0], {})[each.setting[1]] = f"{_DISK}/store"
    return settings


def _on_servers(data: Sequence[LocalData]) -> dict[str, Any]:
    settings = {each.kind: _ON_SERVERS[each.kind] for each in data if each.kind != "output"}
    for each in data:
        if each.kind == "output":
            name = each.setting[1] if each.setting else _NEW_CONNECTION
            _set_output(settings, each, folder=f"s3://BUCKET/{name}", url=f"${{env:{name.upper()}_URL}}")
    return settings


def _set_output(settings: dict[str, Any], output: LocalData, *, folder: str, url: str) -> None:
    connections = settings.setdefault("connections", {})
    if output.setting:
        _, name, key = output.setting
        connections.setdefault(name, {})[key] = url if key == "url" else folder
    else:  # Replacing `local` would also move what the project reads from its own folder.
        connections[_NEW_CONNECTION] = {"type": "files", "path": folder}


def _profile(plan: Plan, settings: dict[str, Any]) -> str:
    return yaml.safe_dump({"profiles": {plan.environment.profile or "prod": settings}}, sort_keys=False)


def _notes(data: Sequence[LocalData]) -> str:
    beside = [each.stage for each in data if not each.setting]
    notes = [f"In {listed(beside)}, publish with `to: {_NEW_CONNECTION}`."] if beside else []
    if os.environ.get("PATTERNOPS_HOME") and any(each.setting == ("home",) for each in data):
        notes.append("PATTERNOPS_HOME overrides `home`, so change or unset it.")
    return "\n" + " ".join([*notes, "Move any existing data to its new place before the next run."])
