"""Within the dbt process: reads a manifest that was made at deployment, and refuses one that is stale."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dbt.artifacts.resources import FileHash
from dbt.artifacts.schemas.manifest import WritableManifest
from dbt.contracts.graph.manifest import Manifest
from dbt.parser.base import RelationUpdate
from dbt.parser.read_files import ReadFilesFromFileSystem

from patternops_core.providers.dbt.files import PROJECT_FILE
from patternops_core.providers.dbt.messages import BuildError
from patternops_core.providers.dbt.warehouse.invocation import read_manifest
from patternops_core.providers.dbt.warehouse.manifests import CHECKSUMS_FILE
from patternops_core.providers.dbt.warehouse.setup import UNKNOWN

_FIX = "write it again with `dbt parse`, for this target"


def read_given(file: Path) -> Any:
    try:
        return Manifest.from_writable_manifest(WritableManifest.read_and_check_versions(str(file)))
    except Exception as error:
        raise BuildError(f"dbt cannot read `{file.name}`; {_FIX}", str(error)) from None


def checked_files(file: Path, manifest: Any, config: Any) -> Any:
    """Give the project's files, unless the manifest would run other code than theirs, or write elsewhere."""
    if manifest.metadata.adapter_type != config.credentials.type:
        raise BuildError(f"the manifest was made for `{manifest.metadata.adapter_type}`; {_FIX}")
    try:
        saved = read_manifest(file.with_name(CHECKSUMS_FILE))
    except Exception as error:
        raise BuildError(f"dbt cannot read `{CHECKSUMS_FILE}`; {_FIX}", str(error)) from None
    if _parse_times(saved) != _parse_times(manifest):
        raise BuildError(f"the manifest and the `{CHECKSUMS_FILE}` beside it are of two parses; {_FIX}")
    projects = config.load_dependencies()
    (reader := ReadFilesFromFileSystem(all_projects=projects)).read_files()
    then, now = ({key: each.checksum for key, each in files.items()} for files in (saved.files, reader.files))
    then |= {f"{name}://{PROJECT_FILE}": each for name, each in saved.state_check.project_hashes.items()}
    for name, project in projects.items():
        text = Path(project.project_root, PROJECT_FILE).read_text("utf-8")
        now[f"{name}://{PROJECT_FILE}"] = FileHash.from_contents(text)
    changed = {key for key in {*then, *now} if then.get(key) != now.get(key)}
    for key in sorted(changed or _respaced(saved, reader.files)):
        raise BuildError(
            f"the manifest is older than {key.removeprefix(f'{config.project_name}://')}; {_FIX}"
        )
    _refuse_other_places(manifest, config)
    return reader.files


def _respaced(saved: Any, files: Any) -> Iterator[str]:
    """Give the files whose whitespace has changed. dbt 1.12's checksums ignore it, even within a literal."""
    codes = [(each.file_id, each.raw_code) for each in (*saved.nodes.values(), *saved.functions.values())]
    codes += [(each.file_id, each.macro_sql) for each in saved.macros.values()]
    for key, owner in getattr(saved, "function_overload_owners", {}).items():
        overloads = saved.functions[owner].overloads if owner in saved.functions else ()
        codes += [(key, each.raw_body) for each in overloads if each.defined_in == Path(key).stem]
    for key, code in codes:
        if (
            key in files
            and files[key].parse_file_type != "schema"
            and code not in (files[key].contents or "")
        ):
            yield key
    for key, file in files.items():
        if file.parse_file_type == "schema" and repr(file.dfy) != repr(saved.files[key].dfy):
            yield key


def _parse_times(manifest: Any) -> dict[str, float]:
    members = {**manifest.sources, **manifest.nodes, **manifest.macros, **manifest.unit_tests}
    return {key: each.created_at for key, each in members.items()}


def _refuse_other_places(manifest: Any, config: Any) -> None:
    namers = {part: RelationUpdate(config, manifest, part) for part in ("database", "schema")}
    for node in manifest.nodes.values():
        if node.resource_type not in ("model", "seed") or node.is_external_node:
            continue
        named = copy.copy(node)
        for part, namer in namers.items():
            namer(named, getattr(node.config, part))
            if (due := getattr(named, part)) != getattr(node, part) and UNKNOWN not in str(due).lower():
                raise BuildError(
                    f"the manifest has `{node.name}` in the {part} `{getattr(node, part)}`, and the target "
                    f"has it in `{due}`; {_FIX}"
                )
