"""How `patternops up dagster` configures Dagster."""

from importlib.metadata import version
from pathlib import Path

from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.sandbox import Launch, ask

_INSTANCE = """\
telemetry: {enabled: false}
nux: {enabled: false}
concurrency:
  runs:
    tag_concurrency_limits:
      - {key: dagster/backfill, value: {applyLimitPerUniqueValue: true}, limit: 1}
      - {key: patternops/after, value: {applyLimitPerUniqueValue: true}, limit: 1}
"""
_DEFINITIONS = """\
from dagster import Definitions

from patternops_dagster import load_definitions, stage_executor

defs = Definitions.merge(
    load_definitions({path!r}, start_schedules=True), Definitions(executor=stage_executor)
)
"""
_LOCATIONS = "{ workspaceOrError { ... on Workspace { locationEntries { loadStatus } } } }"


class DagsterSandbox:
    usual_port = 3000

    def __init__(self, options: NoOptions, site: Site) -> None:
        pass

    def prepare(self, pipelines: Path, folder: Path, port: int) -> Launch:
        (folder / "dagster.yaml").write_text(_INSTANCE)
        definitions = folder / "patternops_pipelines.py"
        definitions.write_text(_DEFINITIONS.format(path=str(pipelines)), encoding="utf-8")
        return Launch(
            environment={
                "DAGSTER_HOME": str(folder),
                "DAGSTER_DISABLE_TELEMETRY": "1",
                "PATTERNOPS_DAGSTER_URL": f"http://127.0.0.1:{port}",
            },
            ignored_variables=("DAGSTER_",),
            services={
                "dagster": (
                    "-m",
                    "dagster",
                    "dev",
                    "-f",
                    str(definitions),
                    "-h",
                    "127.0.0.1",
                    "-p",
                    str(port),
                )
            },
        )

    def is_ready(self, url: str) -> bool:
        try:
            locations = ask(f"{url}/graphql", {"query": _LOCATIONS})["data"]["workspaceOrError"].get(
                "locationEntries"
            )
        except OSError:
            return False
        return bool(locations) and all(location["loadStatus"] == "LOADED" for location in locations)

    def check(self) -> str:
        return f"Dagster {version('dagster')}"
