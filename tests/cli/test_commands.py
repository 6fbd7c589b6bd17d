import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.project import COMMAND, eventually


def test_json_output_is_one_document_even_when_user_code_prints(project):
    project.code("""
        import os
        print("on import")

        def noisy(context):
            print("in the stage")
            os.system("echo from a child")
            return [{"n": 1}]
    """)
    project.pipeline("s: {use: noisy}")

    report = project.json("run", "p.yaml", "--run-id", "r")

    assert (report["run_id"], report["status"]) == ("r", "completed")
    wanted = {"status": "completed", "attempts": 1, "rows_read": 1, "rows_written": 1, "rows_quarantined": 0, "rows_skipped": 0, "error": None}  # fmt: skip
    assert wanted.items() <= report["stages"]["s"].items()


def test_a_folder_runs_in_order_and_a_broken_file_stops_no_other(project):
    project.pipeline("s: {transform: select n + 1 as n from z.s}", name="a")
    project.pipeline("s: {transform: select 1 as n}", name="z")
    project.write("broken.yaml", "pipeline: broken\nstages: [")

    report = project.json("run", ".", status=2)

    assert (list(report["pipelines"]), report["problems"][0]["file"]) == (["z", "a"], "broken.yaml")
    assert project.column("from a.s") == [2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "nope.yaml"], "does not exist"),
        (["validate", "empty"], "no pipelines found"),
        (["run", ".", "--stage", "ss"], "did you mean `s`"),
        (["run", ".", "--param", "n=x"], "not of type integer"),
        (["run", ".", "--param", "m=1"], "no parameter `m`"),
        (["run", ".", "--param", "n"], "--param n=VALUE"),
        (["run", ".", "--window", "soon"], "names no window"),
        (["run", ".", "--run-id", "r", "--param", "n=2"], "already fixed another `n`"),
        (["run", ".", "--profile", "prod"], "no profile `prod`"),
        (["query", "from s"], "like `p.s`"),
        (["query", "from p.t"], "is unknown, or has no data yet"),
        (["query", 'from "p/../p"."s"'], "is unknown, or has no data yet"),
        (["query", "select nope from p.s"], "cannot run"),
        (["query", "from read_text('p.yaml')"], "table functions"),
        (["status", "--run-id", "nope"], "no run `nope`"),
        (["up", "cron"], "use one of `airflow`, `dagster`"),
    ],
)
def test_bad_usage_exits_2_with_the_fix_and_runs_nothing(project, arguments, expected):
    project.pipeline("s: {transform: select $n as n}", header="parameters: {n: {type: integer, default: 1}}")
    project.complete(run_id="r")
    (project.root / "empty").mkdir()

    assert expected in project.json(*arguments, status=2)["error"]
    assert len(project.history()) == 1


def test_a_newcomers_slips_above_the_starter_project_name_the_fix(project):
    project.cli("init", "shop")

    assert "`patternops up airflow shop`" in project.json("up", "shop", status=2)["error"]
    assert "give a pipeline file" in project.json("print", "shop/patternops.yaml", status=2)["error"]
    assert "`--project`" in project.json("lineage", "orders.daily", status=2)["error"]
    assert "give its folder" in " ".join(project.cli("status").stdout.split())


def test_query_spells_values_exactly_and_keeps_data_from_acting_on_the_terminal(project):
    sql = "select 1e-7::decimal(20,8) as d, timestamptz '2024-01-01 08:00:00+02' as t, 'nan'::double as f, 'a'::blob as b, 1 as d"

    assert project.json("query", sql, TZ="Asia/Tokyo") == [
        {"d": "0.00000010", "t": "2024-01-01T06:00:00Z", "f": "nan", "b": "YQ==", "d_1": 1}
    ]
    assert "[red]\\x1b[2J" in project.cli("query", "select '[red]' || chr(27) || '[2J' as v").stdout


def test_validate_and_explain_touch_no_data_and_init_overwrites_nothing(project):
    project.cli("init")
    before = set(project.root.rglob("*"))

    assert project.json("validate")["status"] == "valid"
    explained = project.json("explain")
    assert project.json("status") == {"runs": []}
    assert "overwrite" in project.cli("init", status=2).stderr

    assert set(project.root.rglob("*")) == before
    assert explained["providers"][0]["reason"] == "the embedded default"
    assert "group by all" in explained["stages"]["daily"]["sql"]


def test_print_and_schema(project):
    project.pipeline("s: {transform: select 1 as a, columns: {a: {type: integer}}}")

    assert json.loads(project.cli("print", "p.yaml", "--as", "json").stdout)["stages"]["s"]["columns"] == {
        "a": "integer"
    }
    assert json.loads(project.cli("schema").stdout)["else"]["required"] == ["pipeline", "stages"]


def test_an_ascii_locale_does_not_stop_output(project):
    project.pipeline("s: {transform: select 1, description: Zoë}")

    assert "Zoë" in project.cli("print", "p.yaml", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0").stdout


def test_doctor_fails_on_a_secret_that_cannot_be_resolved(project):
    project.write("patternops.yaml", "profiles: {dev: {mask_key: '${env:NOT_SET}'}}")

    findings = {each["subject"]: each["state"] for each in project.json("doctor", status=1)["findings"]}

    assert (findings["mask key"], findings["engine"]) == ("failed", "ok")


def test_a_terminal_shows_progress_and_ctrl_c_is_recorded(project):
    project.code("""
        import time

        def endless(context):
            while True:
                yield [{"n": 1}]
                time.sleep(0.05)
    """)
    project.pipeline("s: {use: endless}")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    run = subprocess.Popen([COMMAND, "run", project.root], stderr=terminal, env=environment)
    try:
        eventually(lambda: b" rows" in os.read(screen, 65536))
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    finally:
        run.kill()

    assert project.history()[0].stages["s"].error == "the attempt was interrupted"


def test_explain_asks_the_engine_for_its_plan_before_and_after_a_run(project):
    project.write("in.csv", "id,extra\n8675309,x\n8675311,y\n")
    project.pipeline("""
        s: {acquire: {object: in.csv}, columns: {id: {type: integer, class: pii}}}
        t: {transform: select max(a.id) as id from s a join s b using (id)}
        u: {transform: select extra from s}
    """)
    before = project.json("explain", "--engine")["on_engine"]
    assert "Join" in before["t"]["plan"].title()
    assert before["u"]["unavailable"] == "the columns of p.s are not all known; run that stage first"
    project.complete()
    shown = project.cli("explain", "--engine").stdout
    assert shown.count("p.s has 2 rows") == 2
    assert "86753" not in shown
