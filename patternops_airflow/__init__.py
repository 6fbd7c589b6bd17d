"""PatternOps for Airflow. Airflow imports this package at every start, so it loads its parts on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patternops_airflow.bundle import PipelineBundle
    from patternops_airflow.dags import build_dag, build_task_group

__all__ = ["PipelineBundle", "build_dag", "build_task_group"]

_MODULES = {"PipelineBundle": "bundle", "build_dag": "dags", "build_task_group": "dags"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name == "airflow":
            raise ModuleNotFoundError("Airflow is missing; run: pip install 'patternops[airflow]'") from None
        raise
