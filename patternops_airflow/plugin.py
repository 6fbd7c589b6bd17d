"""The Airflow plugin: our timetable, listener and tab. Every Airflow process imports it."""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from patternops_airflow import listener
from patternops_airflow.timetable import PipelineTimetable

_PREFIX = "/patternops"


class LazyPages:
    """The tab's pages, which only a request loads."""

    @cached_property
    def _app(self) -> Any:
        from patternops_airflow.pages import build_app

        return build_app()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)


def _views() -> list[dict[str, str]]:
    dag = (
        urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + _PREFIX + "/dags/{DAG_ID}"
    )
    return [
        {"name": "PatternOps", "destination": "dag", "url_route": "patternops", "href": dag},
        {
            "name": "PatternOps",
            "destination": "dag_run",
            "url_route": "patternops_run",
            "href": dag + "?only={RUN_ID}",
        },
    ]


class PatternOpsPlugin(AirflowPlugin):
    name = "patternops"
    timetables = [PipelineTimetable]  # The scheduler rebuilds it from a stored DAG.
    listeners = [listener]
    fastapi_apps = [{"name": "PatternOps", "app": LazyPages(), "url_prefix": _PREFIX}]
    external_views = _views()
