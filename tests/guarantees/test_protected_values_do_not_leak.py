from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine

from tests.support import scenarios
from tests.support.processes import killed
from tests.support.project import MASK_KEY

SECRET = "marked.person@example.com"
MASKED = "columns: {email: {type: text, mask: hash, unique: true, pattern: '^x'}}"
CLASSIFIED = "s: {acquire: {object: a.csv}, columns: {email: {type: text, class: pii}}}\n"


def assert_not_shown(project, *outputs, stored_anyway=False):
    for done in outputs:
        assert "marked" not in (done.stdout + done.stderr).lower()
        assert MASK_KEY not in done.stdout + done.stderr
    found = project.files_holding([SECRET, MASK_KEY], inputs=["a.csv"])
    assert [path for path, _ in found if not (stored_anyway and path.endswith(".parquet"))] == []


@pytest.mark.parametrize(
    ("content", "rules"),
    [
        pytest.param(f"id,email\n1,{SECRET}\n2,{SECRET}\n", MASKED, id="rejected"),
        pytest.param(f"id,email\n1,x\n{SECRET},2,{SECRET}\n", MASKED, id="shifted"),
        pytest.param(f"id,email,note\n1,x,\n2,Doe,{SECRET},\n", MASKED, id="shifted into an empty cell"),
        pytest.param(f"id,email,note\n1,x,\n{SECRET},x\n", MASKED, id="shifted left"),
        pytest.param(f'note,email\n"oops,x\nfine,{SECRET}\n"hi",x\n', MASKED, id="stray quote"),
        pytest.param(f"1,{SECRET}\n2,x\n", MASKED, id="no header"),
        pytest.param(f"email,E-Mail\nx,{SECRET}\n", MASKED, id="duplicate column"),
        pytest.param(f'id,email\n1,"{SECRET}\n', MASKED, id="open quote"),
        pytest.param(
            f"email\n{SECRET}\n", "columns: {email: {type: integer, mask: redact}}", id="wrong type"
        ),
        pytest.param(f"email\n{SECRET}\n", MASKED + ", checks: {c: email::int > 0}", id="check raises"),
    ],
)
def test_the_source_value_of_a_masked_column_is_nowhere(project, content, rules):
    project.write("a.csv", content)
    project.pipeline(f"s: {{acquire: {{object: a.csv}}, {rules}, policy: {{quarantine: {{limit: 0}}}}}}")

    assert_not_shown(project, project.cli("run", ".", "--json", status=1))


def test_no_engine_error_quotes_a_value(project):
    expressions = [
        "email::int",
        "email::date",
        "email::json",
        "error(email)",
        "strptime(email, '%Y')",
        "regexp_matches('a', '(' || email)",
        "now() at time zone email",
        "date_part(email, now())",
        "(select max(key) from json_each('{}', '$' || email))",
        "map([email, email], [1, 2])",
    ]
    project.write("a.csv", f"email\n{SECRET}\n")
    project.pipeline(
        CLASSIFIED
        + "".join(f't{n}: {{transform: "select {each} as v from s"}}\n' for n, each in enumerate(expressions))
    )

    done = project.cli("run", ".", "--json", status=1)

    assert done.stderr.count("values are never shown") == len(expressions)
    assert_not_shown(
        project, done, project.cli("query", "select email::int from p.s", status=1), stored_anyway=True
    )


def test_classified_values_are_not_sampled_or_logged(project):
    project.code("def own(context): raise ValueError(context.inputs['s'].table().to_pylist())")
    project.write("a.csv", f"id,email\n1,{SECRET}\nx,{SECRET}\n")
    project.pipeline(CLASSIFIED.replace("{email", "{id: integer, email") + "t: {use: own, inputs: [s]}")

    outputs = (
        project.cli("run", ".", status=1),
        project.cli("quarantine", "list", "."),
        project.cli("status", "--json"),
    )

    assert "id.type" in outputs[1].stdout
    assert_not_shown(project, *outputs, stored_anyway=True)


def test_a_secret_is_shown_as_its_reference(project):
    project.write(
        "patternops.yaml", "profiles: {dev: {connections: {c: {type: files, path: 'a.csv/${env:FOLDER}'}}}}"
    )
    project.write("a.csv", "")
    project.pipeline("s: {transform: select 1}\nout: {publish: {dataset: s, to: c, object: b.csv}}")

    outputs = [
        project.cli(*command, status=status, FOLDER=SECRET)
        for *command, status in (("run", ".", 1), ("doctor", 0), ("explain", 0))
    ]

    assert "${env:FOLDER}" in outputs[1].stdout
    assert_not_shown(project, *outputs)


def spilled_before_a_kill(project, options=""):
    engine = f"{{type: duckdb, memory_limit: 100MB, threads: 1, {options}}}"
    project.write("patternops.yaml", f"profiles: {{dev: {{engine: {engine}}}}}")
    project.write("a.csv", "id,email\n" + "".join(f"kept-{n},{n}.{SECRET}\n" for n in range(700_000)))
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {id: text, email: {type: text, mask: hash, unique: true}}}"
    )

    killed(project.root, "patternops_core.gate.stage:measure", "before", "run", ".")

    spilled = b"".join(path.read_bytes() for path in project.root.rglob("spill/*"))
    assert len(spilled) > 1_000_000
    return spilled


def test_spill_files_that_outlive_a_kill_cannot_be_read(project):
    assert b"kept-1" not in spilled_before_a_kill(project)
    assert project.files_holding(["marked", MASK_KEY], inputs=["a.csv"]) == []


def test_unencrypted_spill_files_hold_the_rows_and_at_most_scraps_of_a_masked_column(project):
    spilled = spilled_before_a_kill(project, "encrypt_spill: false")

    assert spilled.count(b"marked") < 100 < spilled.count(b"kept-1")


def test_no_kind_of_failure_shows_a_value_or_a_password_in_any_command(tmp_path, monkeypatch):
    project = scenarios.scenario_project(tmp_path)
    monkeypatch.setenv("PATTERNOPS_CONNECTION_OUTBOX_PASSWORD", scenarios.SECRET_PASSWORD)
    monkeypatch.setenv("PATTERNOPS_CONNECTION_OUTBOX_PATH", "sent")
    reports = (
        ["status", "--run-id", "r"],
        ["explain"],
        ["doctor"],
        ["audit", "show"],
        ["quarantine", "list", "leaky.yaml"],
    )

    shown = [project.cli("run", "leaky.yaml", "--run-id", "r", "--json", status=1)]
    shown += [project.cli(*command, *form) for command in reports for form in ([], ["--json"])]

    scenarios.assert_nothing_leaked(project, "".join(each.stdout + each.stderr for each in shown))


@pytest.mark.postgres
def test_a_server_that_logs_every_statement_is_shown_no_protected_value(
    project, postgres_server, postgres_state
):
    engine = create_engine(postgres_state, isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(
            f"create table people as select 1 as id, '{SECRET}' as email, 'Marked Name' as name"
        )
        connection.exec_driver_sql(f"alter database {postgres_state.database} set log_statement = 'all'")
    project.write(
        "patternops.yaml",
        "profiles: {a: {state: {url: '${env:STATE}'}, connections: {db: {type: postgres, url: '${env:STATE}', cleared: [pii]}}}}",
    )
    project.pipeline("""
        s:
          acquire: {from: db, object: people, incremental: {cursor: id}}
          columns: {email: {type: text, mask: hash, unique: true}, name: {type: text, class: pii}}
        out: {publish: {dataset: s, to: db, object: sent_people, write: {mode: merge, key: email}}}
    """)

    for _ in range(2):
        project.complete()
    project.cli("erase", "--column", "email", "--value", SECRET, "--yes")

    log = Path(postgres_server["log"]).read_text(errors="replace")
    assert "sent_people" in log
    assert [each for each in (SECRET, "Marked Name", MASK_KEY, postgres_state.password) if each in log] == []
