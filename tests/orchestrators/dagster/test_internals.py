"""Dagster's private API is still as `internals.py` takes it to be.

Jobs are held by `test_loading.py`, and the records of backfills by `test_windows_live.py`.
"""

import ast
import pkgutil
from importlib.util import find_spec
from pathlib import Path

import dagster as dg
import pytest

from patternops_core.contracts.environment import Pool
from patternops_dagster import internals

pytestmark = pytest.mark.dagster


def test_no_other_module_imports_from_inside_dagster():
    for file in set(Path(internals.__file__).parent.glob("*.py")) - {Path(internals.__file__)}:
        imports = (each for each in ast.walk(ast.parse(file.read_text())) if isinstance(each, ast.ImportFrom))
        assert not [each.module for each in imports if each.module.startswith("dagster.")], file.name


def test_the_functions_in_which_a_run_is_looked_for_are_still_dagsters():
    for module, name in internals._CALLERS:
        code = pkgutil.resolve_name(f"{module}:{name}").__code__
        assert {"dagster_run", "instance"} <= {*code.co_varnames, *code.co_cellvars, *code.co_names}


def test_the_modules_that_are_imported_for_steps_exist():
    assert all(map(find_spec, internals.STEP_IMPORTS))


def test_a_step_can_read_its_run_and_its_instance_and_take_a_slot():
    key, seen = dg.AssetKey("a"), {}

    @dg.asset(op_tags={"of": "launch"})
    def a(context):
        slot, instance = internals.Slot(Pool(name="pool", slots=1), context), context.instance
        slot.set_limit_unless_set()
        seen["slot"] = slot.is_supported, slot.counts_steps, slot.claim(), slot.folder.is_absolute()
        slot.free()
        seen["left"] = instance.event_log_storage.get_concurrency_info("pool").active_slot_count
        seen["assets"] = (
            internals.assets_of_run(context),
            internals.planned_assets(instance, context.run.run_id),
        )
        seen["tags"] = internals.launched_op_tags(context.run, instance)

    with dg.instance_for_test() as instance:
        dg.materialize([a], instance=instance)
        assert internals.launcher_class(instance)[1] == "DefaultRunLauncher"
        assert internals.custom_instance(instance) == ("", {})
        assert internals.backfill_target(instance, "none") is None

    assert seen == {"slot": (True,) * 4, "left": 0, "assets": ({key}, {key}), "tags": {"a": {"of": "launch"}}}
