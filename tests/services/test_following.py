"""Arrivals, and `run --follow`, on files."""

import json
import signal
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

from patternops_core.policy.arrival import PATIENCE, Started, starts_run
from patternops_core.runtime.arrivals import Arrivals
from patternops_core.services.runs import following
from patternops_core.services.runs.running import RunOptions
from tests.support.project import COMMAND, eventually

FILES = "s: {acquire: {object: 'in/*.csv', incremental: files}, columns: {id: integer}}"


def followed(project, *names):
    plans = [project.plan(name) for name in names]
    return following.follow_pipelines(plans, RunOptions(), timedelta(milliseconds=10), threading.Event())


@pytest.mark.parametrize("taking", [", incremental: files", "", ", incremental: {cursor: id}"])
def test_a_file_is_waiting_until_a_run_has_taken_it_and_again_once_it_changes(project, taking):
    project.pipeline(f"s: {{acquire: {{object: 'in/*.csv'{taking}}}}}")
    arrivals = Arrivals(project.plan())
    assert arrivals.waiting() is None
    project.write("in/1.csv", "id\n1\n")
    one = arrivals.waiting()
    project.write("in/2.csv", "id\n2\n")

    assert None is not one != arrivals.waiting() == arrivals.waiting()
    project.complete()
    assert arrivals.waiting() is None
    project.write("in/2.csv", "id\n22\n")
    assert arrivals.waiting()


def test_a_folder_has_not_arrived_until_it_is_ready(project):
    project.pipeline("s: {acquire: {object: 'in/*/*.csv', incremental: files, ready: _SUCCESS}}")
    project.write("in/a/1.csv", "id\n1\n")
    assert Arrivals(project.plan()).waiting() is None

    project.write("in/a/_SUCCESS", "")

    assert Arrivals(project.plan()).waiting()


def test_what_a_run_failed_to_take_starts_another_only_with_more_or_in_time():
    now = datetime.now(UTC)

    assert not starts_run(None, None, now)
    assert starts_run("a", None, now)
    assert not starts_run("a", Started("a", now), now + PATIENCE / 2)
    assert starts_run("b", Started("a", now), now)
    assert starts_run("a", Started("a", now), now + PATIENCE)


def test_each_arrival_runs_the_pipeline_and_those_after_it_but_none_on_a_cron(project):
    project.pipeline(FILES)
    project.pipeline("s: {transform: select count(*) as n from p.s}", name="q")
    project.pipeline(
        "s: {transform: select count(*) as n from p.s}", name="r", header="schedule: {cron: '0 2 * * *'}"
    )
    project.write("in/1.csv", "id\n1\n")
    reports = followed(project, "q", "r", "p")

    assert [next(reports).pipeline for _ in range(2)] == ["p", "q"]
    project.write("in/2.csv", "id\n2\n")
    assert [next(reports).pipeline for _ in range(2)] == ["p", "q"]
    assert project.column("select n from q.s") == [2]
    reports.close()


def test_a_failed_run_ends_nothing_and_a_later_stage_is_finished_with_no_new_arrival(project, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE", timedelta(0))
    project.pipeline(FILES + "\nout: {publish: {dataset: s, object: out/s.csv}}")
    project.write("in/1.csv", "id\n1\n")
    obstacle = project.write("out", "a file where the folder should be")
    reports = followed(project, "p")

    assert next(reports).status == "failed"
    obstacle.unlink()
    assert next(reports).status == "completed"
    assert (project.root / "out/s.csv").read_text() == "id\n1\n"
    reports.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_run_in_hand_end_and_exits_cleanly(project, number):
    project.code(f"""
        import os

        def signalling(context):
            rows = context.inputs["s"].table()
            if os.path.exists("in/2.csv"):
                os.kill(os.getpid(), {int(number)})
            return rows
    """)
    project.pipeline(FILES + "\nt: {use: signalling, inputs: s}\nu: {transform: select count(*) as n from t}")
    project.write("in/1.csv", "id\n1\n")
    command = [COMMAND, "run", ".", "--follow", "--poll", "50ms", "--json"]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            eventually(
                lambda: (
                    process.poll() is not None
                    or any(each.status == "completed" for each in project.history())
                )
            )
            project.write("in/.2", "id\n2\n").rename(project.root / "in/2.csv")
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()

    assert process.returncode == 0, err
    assert json.loads(out)["pipelines"] == {"p": {"completed": 2, "failed": 0, "last": "completed"}}
    assert project.column("select n from p.u") == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--follow"], "nothing to follow"),
        (["--follow", "--run-id", "a"], "takes no `--run-id`"),
        (["--follow", "--poll", "soon"], "not a duration"),
    ],
)
def test_what_cannot_be_followed_is_refused(project, arguments, message):
    project.pipeline("s: {transform: select 1 as a}")

    assert message in project.cli("run", ".", *arguments, status=2).stderr


def test_explain_and_the_pages_describe_a_schedule_on_arrival(project):
    project.pipeline("s: {acquire: {object: a.csv}}", header="schedule: {on_arrival: true, poll: 2m}")

    assert "on arrival, looking every 120s" in project.cli("explain", "p.yaml").stdout
    project.cli("docs", "--to", "site")
    assert "looking every 120s" in (project.root / "site" / "index.html").read_text()
