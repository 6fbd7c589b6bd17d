from unittest.mock import Mock

import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.delta.store import DeltaStore
from patternops_core.services.privacy.remask import remask
from tests.echo.test_audit import events
from tests.support.project import hashed

GROWING = """
    s:
      acquire: {object: a.csv, incremental: {cursor: day}}
      columns: {day: date, %s}
      checks: {ok: n > 0}
    copy: {transform: {sql: from s, incremental: {changes: s}}}
    parts: {transform: {sql: select count(*) as n from s}}
"""
ROWS = "day,n,email,phone,note\n2026-01-01,1,ada@people.example,0771234,kept-quiet\n2026-01-01,-2,bob@people.example,0775678,x\n"
MASKS = (
    "email: {type: text, mask: hash}, phone: {type: integer, mask: partial}, note: {type: text, mask: drop}"
)


def test_a_new_mask_is_refused_until_the_stored_rows_have_it_too(project):
    project.pipeline(GROWING % "phone: integer")
    project.write("a.csv", ROWS)
    project.complete()
    project.pipeline(GROWING % MASKS)
    project.write("a.csv", ROWS + "2026-01-02,3,cy@people.example,1,y\n")

    assert "patternops remask" in project.error()
    assert "dry run" in project.cli("remask", ".").stdout
    assert project.files_holding(["ada@"], ["a.csv"])
    project.cli("remask", ".", "--yes")
    result = project.complete()

    assert (result["s"].rows_written, result["s"].rows_quarantined, result["copy"].rows_written) == (1, 0, 1)
    for table in ("s", "copy"):
        assert project.rows(f"select n, email, phone from p.{table} order by n") == [
            (1, hashed("ada@people.example"), "**1234"),
            (3, hashed("cy@people.example"), "*"),
        ]
    assert project.rows("select email, phone from p.s__quarantine") == [
        (hashed("bob@people.example"), "**5678")
    ]
    assert project.files_holding(["people.example", "771234", "kept-quiet"], ["a.csv"]) == []
    assert [each.dataset for each in events(project, actions=["remask"])] == ["p.s", "p.copy"]


def test_a_run_with_a_new_mask_leaves_no_old_version_in_the_clear(project, monkeypatch):
    stages = """
        s: {acquire: {object: a.csv}, columns: {%s}, checks: {ok: n > 0}}
        t: {transform: "select upper(email) as shout, n from s", checks: {ok: n > 1}}
    """
    project.write("patternops.yaml", "profiles: {dev: {samples: 5}}")
    project.write("a.csv", ROWS + "2026-01-02,3,cy@people.example,1,y\n")
    project.pipeline(stages % "email: text")
    project.pipeline(
        """
        copy: {transform: select email from p.s}
        loud: {transform: {sql: select upper(email) as e from p.s, incremental: {changes: p.s}}}
        """,
        name="q",
    )
    project.complete(), project.complete(), project.complete("q")
    project.pipeline(stages % "email: {type: text, mask: redact}")
    with monkeypatch.context() as patch:
        patch.setattr(DeltaStore, "prune", Mock(side_effect=TerminalError("the store is down")))
        assert project.error() == "the store is down"

    project.complete()

    assert project.files_holding(["people.example"], ["a.csv"]) == []
    assert project.column("select distinct email from q.copy") == ["[REDACTED]"]
    project.complete("q")
    assert project.files_holding(["PEOPLE.EXAMPLE"]) == []
    assert list(remask([project.plan()], dry_run=False)) == []


def test_a_new_mask_changes_another_datasets_only_copy_of_rows_only_with_consent(project):
    stage = "s: {acquire: {object: a.jsonl}, columns: {doc: {type: json, fields: {%s}}}}"
    project.write("a.jsonl", '{"doc": {"to": "Quillfeather", "by": "Inkpot"}}')
    project.pipeline(stage % "by: {mask: redact}")
    project.pipeline("archive: {transform: from p.s, write: append}", name="q")
    project.complete(), project.complete("q")
    project.pipeline(stage % "by: {mask: redact}, to: {mask: hash}")

    assert "q.archive keeps rows with `doc`" in project.error()
    list(remask([project.plan()], dry_run=False))
    project.complete(), project.complete("q")

    assert project.column("select doc->>'to' from q.archive") == [hashed("Quillfeather")] * 2
    assert project.files_holding(["Quillfeather"], ["a.jsonl"]) == []


@pytest.mark.parametrize("fails", [False, True])
def test_user_code_can_declare_a_column_free_of_classes_but_not_its_passed_through_input(project, fails):
    project.code(f"def sizes(context):\n    assert not {fails}\n    return [{{'name': 'short', 'other': 1}}]")
    project.pipeline("""
        s: {transform: select 'Ada' as name, columns: {name: {type: text, class: pii}}}
        t: {use: sizes, inputs: [s], columns: {name: {type: text, class: none}}, policy: {on_failure: pass_through}}
    """)

    classes = {each.name: each.classes for each in project.run().stages["t"].columns}

    assert classes == ({"name": ("pii",)} if fails else {"name": (), "other": ("pii",)})


def test_sql_cannot_shed_a_class(project):
    project.pipeline("s: {transform: select 1 as n, columns: {n: {type: integer, class: none}}}")

    assert "keeps its class" in project.problems()[0]


@pytest.mark.parametrize("stage", ["acquire: {object: '*.csv', incremental: files}", "use: people"])
def test_undeclared_personal_data_is_a_warning_and_in_production_a_denial(project, monkeypatch, stage):
    monkeypatch.setattr("patternops_core.intake.slices.SLICE_FILES", 1)
    code = "def people(context):\n    return [{'extra': 'ada@' + 'people.example'}]"
    project.code(code, "default: prod\nprofiles: {dev: {}, prod: {production: true, home: kept}}")
    for name, value in {"a": "plain", "b": "ada@people.example", "c": "plain"}.items():
        project.write(f"{name}.csv", f"extra\n{value}\n")
    pipeline = f"s: {{{stage}, policy: {{on_failure: continue, quarantine: {{limit: 0}}}}%s}}"
    project.pipeline(pipeline % "")

    report = project.run()

    assert (report.status, report.stages["s"].attempts) == ("failed", 1)
    assert "`extra` (email)" in events(project, actions=["denial"])[0].detail
    assert (project.files_holding(["ada@people"], ["b.csv"]), list(project.root.rglob("*.parquet"))) == (
        [],
        [],
    )
    monkeypatch.setenv("PATTERNOPS_PROFILE", "dev")
    assert "a production profile denies this" in project.complete()["s"].warnings[0]
    monkeypatch.setenv("PATTERNOPS_PROFILE", "prod")
    project.pipeline(pipeline % ", columns: {extra: {type: text, class: pii}}")
    assert project.complete()["s"].warnings == ()


def test_stored_text_can_be_scrubbed_later(project):
    stage = "s: {acquire: {object: a.csv}, columns: {memo: {type: text%s}}}"
    project.write("a.csv", "memo\nask ada@people.example\n")
    project.pipeline(stage % "")
    project.complete()
    project.pipeline(stage % ", mask: scrub")

    list(remask([project.plan()], dry_run=False))

    assert project.column("from p.s") == ["ask [EMAIL]"]


@pytest.mark.parametrize("kept", ["lower(email)", "email"])
def test_rows_from_before_a_mask_are_not_published_as_if_they_had_it(project, kept):
    stages = f"""
        s: {{acquire: {{object: a.csv}}, columns: {{%s}}}}
        t: {{transform: select {kept} as e from s, write: append}}
        u: {{transform: from t}}
        out: {{publish: {{dataset: u, object: u.csv}}}}
    """
    project.write("a.csv", ROWS)
    project.pipeline(stages % "email: text")
    project.complete(stages=["s", "t", "u"])
    project.pipeline(stages % "email: {type: text, class: pii, mask: hash}")

    assert "has rows from before" in project.error("out", stages=["out"])
    list(remask([project.plan()], dry_run=False))
    if kept != "email":
        assert "computed from values that are masked now" in project.error("t")
        project.cli("run", ".", "--full-refresh")

    project.complete()
    assert project.files_holding(["people.example"], ["a.csv"]) == []


def test_a_copy_of_a_hashed_column_is_not_hashed_again(project):
    stages = """
        s: {acquire: {object: a.csv}, columns: {email: {type: text%s}}}
        t: {transform: from s, columns: {email: {type: text, mask: hash}}, write: {mode: merge, key: email}}
    """
    project.write("a.csv", ROWS)
    for mask in ("", ", mask: hash"):
        project.pipeline(stages % mask)
        project.complete()

    assert project.column("select email from p.t order by n desc") == [
        hashed(f"{name}@people.example") for name in ("ada", "bob")
    ]


def test_a_second_name_for_a_classified_source_needs_a_class_too(project):
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {email: {type: text, class: pii}, other: {type: text, source: EMAIL}}}"
    )

    assert "the same source as `email`" in project.problems()[0]


def test_a_value_in_place_of_a_header_becomes_no_columns_name(project):
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.write("a.csv", "ada@people.example,Ada\nbob@people.example,Bob\n")

    assert "the name of column 1" in project.error()
    assert project.files_holding(["people"], ["a.csv"]) == []


def test_a_columns_name_counts_for_and_against_numbers_that_only_look_alike(project):
    project.pipeline("s: {acquire: {object: a.csv}}")
    rows = (f"120.0.{n}.0,012-34567{n},0791112345{n},21909999{n},1000000{n}" for n in range(9))
    project.write("a.csv", "\n".join(["browser_version,invoice_no,mobile,ssn,total", *rows]))

    (warning,) = project.complete()["s"].warnings

    assert "data: `mobile` (phone); `ssn` (ssn). " in warning


def test_personal_data_that_was_found_is_published_only_once_it_is_declared_or_cleared(project):
    stages = """
        s: {acquire: {object: "*.csv", incremental: files}, columns: {%s}}
        t: {transform: {sql: "select n, upper(contact) as who from s", incremental: {changes: s}}}
        numbers: {transform: select n from t}
        plain: {publish: {dataset: numbers, object: out/n.csv}}
        vault: {publish: {dataset: t, to: vault, object: t.csv}}
        out: {publish: {dataset: t, object: out/t.csv}, after: [plain, vault]}
    """
    project.write(
        "patternops.yaml", "profiles: {dev: {connections: {vault: {type: files, path: v, cleared: [pii]}}}}"
    )
    project.pipeline(stages % "n: integer")
    for number, contact in enumerate(["ada@people.example", "none"]):
        project.write(f"{number}.csv", f"n,contact\n{number},{contact}\n")
        results = project.run().stages
        assert "`who` (found in p.s.contact)" in results["out"].error
        assert "`class: none`" in results["out"].error
        assert (results["plain"].status, results["vault"].status) == ("completed", "completed")
    assert not (project.root / "out/t.csv").exists()

    project.pipeline(stages % "contact: {type: text, class: none}")
    assert project.complete()["out"].rows_written == 2
