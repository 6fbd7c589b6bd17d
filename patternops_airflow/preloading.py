"""Does once, in the dag-processor's manager, what each of its forks would do to parse one file."""

from contextlib import suppress
from importlib import import_module

from airflow.configuration import conf

from patternops_core.compiler.cache import installation
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.plan import Plan
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.profile import ProfileFile
from patternops_core.registry import providers
from patternops_core.registry.stages import installed_stages


def preload() -> None:
    """Nothing of a user's is run or read."""
    if not conf.getboolean("dag_processor", "parsing_pre_import_modules", fallback=True):
        return
    with suppress(Exception):  # The forks will meet it too, and report it against their files.
        providers.advertised.cache_clear()  # A package may have been installed since the last listing.
        installed_stages()
        installation.as_loaded()
        import_module("patternops_airflow.dags")
        import_module("patternops_core.compiler.pipeline")
        for model in (Pipeline, ProfileFile, Plan, Environment):
            model.model_rebuild()
        for entry in providers.advertised("patternops.providers").values():
            if entry.module.startswith("patternops_core."):
                entry.load().options.model_rebuild()
