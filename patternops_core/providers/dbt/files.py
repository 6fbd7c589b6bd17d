"""What a dbt project's folder tells without dbt, which takes seconds to start."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import advice, shown_path

PROJECT_FILE = "dbt_project.yml"

_SETTINGS_FILES = (
    *(PROJECT_FILE, "packages.yml", "dependencies.yml", "package-lock.yml"),
    *("selectors.yml", "catalogs.yml", "vars.yml", ".dbtignore"),
)
_PARSED_FOLDERS = {
    **{f"{kind}-paths": f"{kind}s" for kind in ("model", "seed", "snapshot", "test", "macro", "function")},
    "analysis-paths": "analyses",
    "docs-paths": "models",
}
_SUFFIXES = (".sql", ".py", ".js", ".yml", ".yaml", ".md", ".csv", ".jinja", ".jinja2", ".j2")
_LARGE_SEED = 1024 * 1024


def _settings(project: Path) -> dict[str, Any]:
    file = project / PROJECT_FILE
    if not file.is_file():
        raise TerminalError(f"there is no {shown_path(file)}; fix the project's `path` in the profile")
    try:
        settings = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:
        settings = None
    if not isinstance(settings, dict):
        raise TerminalError(f"{shown_path(file)} is not a YAML mapping; `dbt parse` says more")
    return settings


def _folders(project: Path, defaults: Mapping[str, str]) -> tuple[list[Path], list[Path]] | None:
    """List the folders that these settings name, and those of the packages. None if one is a template."""
    settings = _settings(project)
    named = [settings.get(key) or [default] for key, default in defaults.items()]
    packages = settings.get("packages-install-path") or "dbt_packages"
    if not all(isinstance(each, list) for each in named) or "{" in f"{named}{packages}":
        return None
    own = [project / str(each) for paths in named for each in paths]
    return own, sorted((project / str(packages)).glob("*/"))


def model_folders(project: Path) -> list[Path] | None:
    """List the model folders of a project and its packages. Give None if their paths are templates."""
    found = _folders(project, {"model-paths": "models"})
    return [*found[0], *found[1]] if found else None


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def content_digest(project: Path) -> str:
    """Hash what dbt parses of a project and its packages, by each file's place in the project."""
    digest = hashlib.sha256()
    for path in _parsed_files(project):
        with suppress(FileNotFoundError), open(path, "rb") as file:  # noqa: PTH123 - it is quicker
            size = os.fstat(file.fileno()).st_size
            # dbt reads a seed's rows only as it loads them.
            content = b"" if path.endswith(".csv") and size > _LARGE_SEED else file.read()
            digest.update(f"{path.removeprefix(str(project))}\0{size}\0".encode(errors="replace") + content)
    return digest.hexdigest()


def _parsed_files(project: Path, *, with_packages: bool = True) -> Iterator[str]:
    own, packages = _folders(project, _PARSED_FOLDERS) or ([project], [])
    yield from (str(project / name) for name in _SETTINGS_FILES)
    seen = set()
    for folder in own:
        for parent, folders, names in os.walk(folder, followlinks=True):
            is_new = (real := os.path.realpath(parent)) not in seen and "pyvenv.cfg" not in names
            seen.add(real)
            outputs = ("target", "logs") if parent == str(project) else ()
            folders[:] = sorted(each for each in folders if is_new and each[0] != "." and each not in outputs)
            yield from (f"{parent}/{each}" for each in sorted(names) if is_new and each.endswith(_SUFFIXES))
    for package in packages if with_packages else ():
        if (package / PROJECT_FILE).is_file():
            yield from _parsed_files(package, with_packages=False)


def missing_model(folders: list[Path], select: str) -> str | None:
    name = select.partition(".")[0]
    files = [file for folder in folders for file in folder.rglob("*.*") if file.is_file()]
    models = sorted({file.stem for file in files if file.suffix in (".sql", ".py")})
    if name in models:
        return None
    # The file of a model with versions can have any name.
    declared = re.compile(rf"name:\s*['\"]?{re.escape(name)}\b".encode())
    texts = (file.read_bytes() for file in files if file.suffix in (".yml", ".yaml"))
    if any(b"versions:" in text and declared.search(text) for text in texts):
        return None
    return f"the dbt project has no model `{name}`; {advice(name, models)}"
