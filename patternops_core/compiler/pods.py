"""What Kubernetes is told of a stage's pod. It is fixed as DAGs are parsed, so Echo cannot be asked.

The limit is the stage's upper bound, so that every size fits. The request comes from a file of sizes that
is deployed with the project, or else is the lower bound.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from patternops_core import disk
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.scaling import Size
from patternops_core.definition.problems import UsageError
from patternops_core.definition.scaling import megabytes

SIZES_FILE = "patternops.sizes"
_FORMAT = 1


def pod_resources(plan: Plan, stage: StagePlan) -> dict[str, dict[str, str]] | None:
    """A container's `resources`. None if the profile asks for none."""
    scaling = plan.environment.scaling
    if not (scaling and scaling.pod_overhead and (bounds := plan.bounds_of(stage))):
        return None
    saved = _saved(plan.environment.root).get(str(plan.environment.profile), {}).get(stage.dataset, Size())
    resources: dict[str, dict[str, str]] = {"requests": {}}
    if bounds.memory:
        least, most, overhead = map(megabytes, (bounds.memory.min, bounds.memory.max, scaling.pod_overhead))
        resources["requests"]["memory"] = f"{_within(saved.megabytes, least, most) + overhead}M"
        resources["limits"] = {"memory": f"{most + overhead}M"}
    if bounds.threads:
        resources["requests"]["cpu"] = str(_within(saved.threads, bounds.threads.min, bounds.threads.max))
    return resources


def save_sizes(environment: Environment, sizes: Mapping[str, Size]) -> Path:
    """Those of other stages and other profiles stay."""
    saved, profile = _saved(environment.root), str(environment.profile)
    profiles = {
        name: {dataset: size.model_dump(exclude_none=True) for dataset, size in own.items()}
        for name, own in {**saved, profile: {**saved.get(profile, {}), **sizes}}.items()
    }
    with disk.replacing(path := environment.root / SIZES_FILE) as draft:
        document = {"format": _FORMAT, "profiles": profiles}
        draft.write_text(json.dumps(document, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    return path


def _within(value: int | None, least: int, most: int) -> int:
    return min(max(value or least, least), most)


def _saved(root: Path) -> Mapping[str, Mapping[str, Size]]:
    try:
        status = (path := root / SIZES_FILE).stat()
    except FileNotFoundError:
        return {}
    return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=8)
def _read(path: Path, _version: object) -> Mapping[str, Mapping[str, Size]]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > _FORMAT:
            raise UsageError(f"{path} has format {document['format']}; upgrade PatternOps")
        return {
            profile: {dataset: Size.model_validate(size) for dataset, size in sizes.items()}
            for profile, sizes in document["profiles"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} is damaged; delete it, and run `patternops sizes --save`") from None
