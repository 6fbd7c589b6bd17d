"""Against Dagster's real web server and daemon, started by `patternops up dagster`."""

import json
import subprocess

import pytest

from patternops_core.contracts.sandbox import ask
from scripts.demo import copy_examples
from tests.support.browser import CHROMIUM, materialise_in_dagster, open_page
from tests.support.project import COMMAND, Project, eventually

pytestmark = [pytest.mark.dagster, pytest.mark.xdist_group("dagster")]

DEFAULTS = {
    "rate": ("decimal(38,20)", "1.23456789012345678901"),
    "account": ("integer", "9007199254740993"),
    "tiny": ("float", "1e-07"),
    "country": ("text", "NO"),
    "code": ("text", "1e5"),
    "padded": ("text", "007"),
    "noon": ("time", "12:30:00"),
    "first_day": ("date", "2026-01-01"),
}


@pytest.fixture(scope="module")
def dagster(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("dagster"))
    copy_examples(project.root)
    project.write("broken.yaml", "pipeline: broken\nstages:\n  s: {transform: select 1, colums: {}}\n")
    project.pipeline(
        "s: {transform: select sum(payments) as n from payments.daily}",
        name="follower",
        header="schedule: {after: [payments.daily]}",
    )
    project.write("inbox/1.csv", "n\n1\n")
    project.pipeline(
        "s: {acquire: {object: inbox/*.csv, incremental: files}}",
        name="arriving",
        header="schedule: {on_arrival: true, poll: 5s}",
    )
    declared = (
        f'  {name}: {{type: "{type_}", default: "{text}"}}' for name, (type_, text) in DEFAULTS.items()
    )
    values = ", ".join(f"${name} as {name}" for name in DEFAULTS)
    project.pipeline(f"s: {{transform: 'select {values}'}}", header="\n".join(["parameters:", *declared]))
    command = [COMMAND, "up", "dagster", project.root, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        try:
            url = json.loads("".join(iter(lambda: up.stdout.readline() or "}\n", "}\n")) + "}")["url"]
            yield project, url
        finally:
            up.terminate()
    assert up.returncode == 0
    with pytest.raises(OSError, match="refused"):
        ask(url)


def ended(project, pipeline):
    return eventually(
        lambda: next(
            (
                run
                for run in project.history()
                if run.pipeline == pipeline and run.status in ("completed", "failed")
            ),
            None,
        )
    )


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_clicking_materialize_stores_the_same_rows_as_a_local_run(dagster, tmp_path):
    project, url = dagster

    with open_page() as page:
        materialise_in_dagster(page, url, "payments")
        run = ended(project, "payments")
        page.goto(f"{url}/assets/broken_pipelines/broken_yaml")
        page.get_by_text("unknown key `colums`").first.wait_for()

    assert (run.status, run.orchestrator) == ("completed", "dagster")
    local = Project(tmp_path)
    copy_examples(local.root)
    local.complete("payments", window=run.window.start.isoformat())
    for sql in (
        "from payments.received order by id",
        "from payments.daily order by all",
        "select id, _reasons from payments.received__quarantine order by id",
    ):
        assert project.rows(sql) == local.rows(sql) != []
    assert ended(project, "follower").status == "completed", "the daemon's sensor follows `schedule.after`"


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_defaults_come_through_the_launchpad_exactly(dagster):
    """The launchpad parses the run config, and writes it out again."""
    project, url = dagster

    with open_page() as page:
        page.goto(f"{url}/assets/p/s")
        page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
        launchpad = page.get_by_role("dialog")
        launchpad.get_by_text("9007199254740993").first.wait_for()
        launchpad.get_by_role("button", name="Materialize").click()
        run = ended(project, "p")

    assert run.status == "completed"
    (row,) = project.rows("from p.s")
    assert list(map(str, row)) == [text for _, text in DEFAULTS.values()]


def test_the_daemon_starts_one_run_for_a_file_that_has_arrived(dagster):
    project, _ = dagster

    run = ended(project, "arriving")

    assert (run.status, run.orchestrator) == ("completed", "dagster")
    assert project.column("select n from arriving.s") == [1]
    assert [each.pipeline for each in project.history()].count("arriving") == 1
