"""Where a deployment finds its flow. Prefect names only a module's attribute, so the name holds the file."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.plan import Plan
from patternops_prefect.flows import flow_of, lateness_flow

_FORMAT = "v1?"


def entrypoint_of(plan: Plan, **more: str) -> str:
    place = urlencode({"file": plan.file, "profile": plan.environment.profile or "", **more}, safe="/")
    return f"{__name__}.{_FORMAT}{place.replace('.', '%2E')}"  # Prefect splits it at the last dot.


def __getattr__(name: str) -> Any:
    if not name.startswith(_FORMAT):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    place = dict(parse_qsl(name.removeprefix(_FORMAT)))
    if "late" in place:
        return lateness_flow(place["late"], Path(place["file"]), place.get("profile"))
    projects = Projects(place.get("profile"), CacheFolder.configured(), accepted=True)
    return flow_of(projects.compile(Path(place["file"])))
