"""What a dbt project's folder tells without dbt, which takes seconds to start."""

import re
from pathlib import Path

import yaml

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import advice, shown_path

PROJECT_FILE = "dbt_project.yml"


def model_folders(project: Path) -> list[Path] | None:
    """List the model folders of a project and its packages. Give None if their paths are templates."""
    file = project / PROJECT_FILE
    if not file.is_file():
        raise TerminalError(f"there is no {shown_path(file)}; fix the project's `path` in the profile")
    try:
        settings = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError:
        settings = None
    if not isinstance(settings, dict):
        raise TerminalError(f"{shown_path(file)} is not a YAML mapping; `dbt parse` says more")
    own = settings.get("model-paths") or ["models"]
    packages = settings.get("packages-install-path") or "dbt_packages"
    if not isinstance(own, list) or "{" in f"{own}{packages}":
        return None
    return [*(project / str(each) for each in own), *sorted((project / str(packages)).glob("*/"))]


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
