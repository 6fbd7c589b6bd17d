"""Classes, masks, errors, timeouts and kills, on real dbt."""

import re
import subprocess
from pathlib import Path

import psutil
import pytest

from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage
from tests.support.dbt import ORDERS, SECRET, dbt_project, fed_pipeline, scratch_files
from tests.support.project import COMMAND, eventually, hashed

pytest.importorskip("dbt.adapters.duckdb")
pytestmark = pytest.mark.dbt

CLASSIFIED = "{type: text, class: pii}"
ENDLESS = "select count(*) as n from range(1000000000000000) t(i) where hash(i) = 1"
FIRST_EMAIL = """
{% set email = run_query("select max(email) from " ~ source('shop', 'orders'))[0][0] if execute else source('shop', 'orders') %}
"""


def dbt_processes(parent):
    return [
        each
        for each in parent.children()
        if each.status() != psutil.STATUS_ZOMBIE and any(".dbt.child" in word for word in each.cmdline())
    ]


def test_the_gate_checks_masks_and_classifies_its_rows(project):
    dbt_project(project, {"models/out.sql": f"select *, upper(email) as loud, id as n from ({ORDERS})"})
    columns = "columns: {id: {type: integer, class: none, max: 1}, loud: {type: text, mask: hash}}"
    fed_pipeline(project, columns, CLASSIFIED)

    result = project.complete()["s"]

    assert project.rows("select id, loud from p.s") == [(1, hashed(SECRET.upper()))]
    assert project.column("select _reasons from p.s__quarantine") == [["id.max"]]
    classes = {each.name: each.classes for each in result.columns}
    assert classes == {"id": (), "email": ("pii",), "loud": (), "n": ("pii",)}
    assert project.files_holding([SECRET.upper()]) == []


def test_undeclared_personal_data_is_denied_in_production(project):
    dbt_project(project, {"models/out.sql": ORDERS}, profile="production: true, home: home")
    fed_pipeline(project, header="policy: {quarantine: {limit: 0}}")

    assert re.search(r"`email`.*personal data|personal data.*`email`", project.error())


@pytest.mark.parametrize(
    ("model", "email", "shown", "quotes"),
    [
        (f"select email::int as n from ({ORDERS})", "text", "Conversion Error", True),
        (
            f"select email::int as n from ({ORDERS})",
            CLASSIFIED,
            "model.finance.out (the message is withheld",
            False,
        ),
        (f"select emial from ({ORDERS})", CLASSIFIED, '"emial" not found', False),
        (FIRST_EMAIL + 'select "{{ email }}"', CLASSIFIED, "the message is withheld", False),
    ],
    ids=["plain", "data", "code", "code-made-of-data"],
)
def test_an_error_quotes_no_protected_value(project, model, email, shown, quotes):
    dbt_project(project, {"models/out.sql": model})
    fed_pipeline(project, email=email)

    error = project.error()

    assert shown in error
    assert (SECRET in error) == quotes


def test_only_a_stage_that_masks_does_not_spill(project):
    dbt_project(project, {"models/out.sql": ORDERS}, "memory_limit: 32MB")
    project.pipeline("""
        orders: {transform: "select repeat(md5(i::text), 10) as code from (select unnest(range(300000)) as i)"}
        plain: {transform: {project: finance, select: out}, inputs: [orders]}
        s: {transform: {project: finance, select: out}, inputs: [orders], columns: {code: {type: text, mask: redact}}}
    """)

    stages = project.run().stages

    assert (stages["plain"].error, stages["plain"].rows_written) == (None, 300_000)
    assert "ran out of memory (a stage that masks cannot spill to disk)" in stages["s"].error


def test_the_timeout_ends_dbt(project):
    dbt_project(project, {"models/out.sql": f"{ENDLESS} and exists ({ORDERS})"})
    fed_pipeline(project, "policy: {timeout: 2s, retry: {max: 0}}")

    assert "went over its timeout of 2s" in project.error()
    assert (dbt_processes(psutil.Process()), scratch_files(project)) == ([], [])


def test_a_dbt_that_dies_while_it_sends_rows_commits_none(project):
    dbt_project(project, {"models/out.sql": f"select i from range(500000) t(i), ({ORDERS})"})
    fed_pipeline(project, "policy: {retry: {max: 0}}")
    plan = project.plan()
    run_stage(plan, "orders", RunRequest(run_id="r"))

    def kill_dbt(rows):
        for each in dbt_processes(psutil.Process()):
            each.kill()

    result = run_stage(plan, "s", RunRequest(run_id="r", progress=kill_dbt))

    assert (result.error, result.version) == ("dbt was ended by signal 9 before it had finished", None)


def test_dbt_keeps_no_value_on_disk_and_does_not_outlive_a_killed_stage(project, tmp_path):
    reached = tmp_path / "reached"
    waits = f"""
        import pathlib, time
        def model(dbt, session):
            rows = dbt.ref("loud")
            pathlib.Path({str(reached)!r}).touch()
            time.sleep(600)
            return rows
        """
    loud = FIRST_EMAIL + "{{ log(email | upper, info=true) }} select '{{ email | upper }}' as loud"
    dbt_project(project, {"models/loud.sql": loud, "models/out.py": waits})
    fed_pipeline(project, "columns: {loud: {type: text, mask: hash}}")

    with subprocess.Popen([COMMAND, "run", "p.yaml"], cwd=project.root, stdout=subprocess.DEVNULL) as stage:
        try:
            eventually(lambda: reached.exists() or stage.poll() is not None)
            (dbt,) = dbt_processes(psutil.Process(stage.pid))
            folder = Path(dbt.cmdline()[-1])
            assert (folder / "profiles.yml").exists()
            assert project.files_holding([SECRET.upper()]) == []
        finally:
            stage.kill()

    eventually(lambda: not dbt.is_running() or dbt.status() == psutil.STATUS_ZOMBIE)
    assert not folder.exists()
