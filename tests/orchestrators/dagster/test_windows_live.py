"""Each of Dagster's buttons gives the rows of `patternops backfill`, on its real web server and daemon."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from patternops_core.services.setup.sandbox import start_sandbox
from patternops_dagster import sandbox as settings
from tests.support import processes, windows
from tests.support.dagster import Dagster
from tests.support.project import eventually

pytestmark = [pytest.mark.dagster, pytest.mark.xdist_group("dagster_windows")]

DAYS = list(windows.DAYS[:2])
STAGES = ("shops", "got", "ledger", "latest", "daily", "totals")
# The daemon takes one step of a backfill every 30 seconds, and has no setting for that.
HURRY = """
    import sys

    if "dagster._daemon" in sys.orig_argv:
        from dagster._daemon import controller

        controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 4
"""


def assets(name):
    return [f"{name}.{stage}" for stage in STAGES]


def one_asset_at_a_time(dagster):
    first, second = DAYS
    return [
        dagster.materialise(["alone.got"], second),
        dagster.materialise(assets("alone"), first),
        # Their input now holds the first day, and they must not read that.
        dagster.materialise(assets("alone")[2:5], second),
        dagster.materialise(["alone.totals"]),
    ]


BUTTONS = {
    "job": lambda dagster: [dagster.backfill_job("job", DAYS)],
    "graph": lambda dagster: [dagster.backfill_assets(assets("graph"), DAYS)],
    "both": lambda dagster: [dagster.backfill_assets([*assets("both"), "both_after.s"], DAYS)],
    "everything": lambda dagster: [
        dagster.materialise([*assets("everything"), "everything_after.s"], day) for day in DAYS
    ],
    "alone": one_asset_at_a_time,
}


@pytest.fixture(scope="module")
def pressed(tmp_path_factory):
    """All are pressed together, since much of a backfill is waiting for the daemon."""
    project = windows.windowed_project(tmp_path_factory.mktemp("dagster"))
    for name in BUTTONS:
        windows.add_sales(project, name, cron=windows.IDLE_CRON)
    expected = windows.backfilled(tmp_path_factory.mktemp("local"), *DAYS)
    # A process for each step would take most of the time. The other live tests have the usual executor.
    in_process = "from dagster import in_process_executor\n" + settings._DEFINITIONS.replace(
        "executor=stage_executor", "executor=in_process_executor"
    )
    with (
        processes.starting_with(HURRY, tmp_path_factory.mktemp("hurry")),
        mock.patch.object(settings, "_DEFINITIONS", in_process),
        start_sandbox("dagster", project.root, port=0) as sandbox,
        ThreadPoolExecutor(len(BUTTONS)) as threads,
    ):
        dagster = Dagster(sandbox.url)
        yield (
            project,
            dagster,
            expected,
            {name: threads.submit(press, dagster) for name, press in BUTTONS.items()},
        )


@pytest.mark.parametrize("name", BUTTONS)
def test_same_rows_everywhere_from_every_button(pressed, name):
    project, dagster, expected, outcomes = pressed

    assert set(outcomes[name].result()) <= {"SUCCESS", "COMPLETED_SUCCESS"}
    ended = time.time()
    eventually(lambda: dagster.last_tick(f"{name}_after_after") > ended)
    eventually(lambda: set(dagster.runs_of(f"{name}_after")) <= {"SUCCESS", "FAILURE"}, 300)

    assert windows.stored(project, name) == expected
    followers = dagster.runs_of(f"{name}_after")
    assert followers == ([] if name in ("both", "everything") else ["SUCCESS"] * len(followers))
