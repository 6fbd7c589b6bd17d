"""A mask that is added later destroys nothing else, and leaves no clear value unmentioned."""

import pytest

from patternops_core.contracts.attempt import Consent
from patternops_core.contracts.errors import TerminalError
from patternops_core.runtime.local import new_run_id, run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.privacy.remask import remask
from tests.support.project import hashed
from tests.support.tables import PROFILE, sql

ADA = "ada@people.example"


@pytest.mark.parametrize(("name", "is_kept"), [("phone", True), ("note", False)])
def test_old_versions_go_only_if_their_quarantine_had_the_column(project, name, is_kept):
    stage = "s: {acquire: {object: a.csv}, columns: {n: integer%s}, policy: {quarantine: {limit: 9}}}"
    project.write("a.csv", "n,note\n41,Quill\nx,Inkpot\n")
    project.pipeline(stage % "")
    project.complete()
    project.write("a.csv", f"n,{name}\n1,z\n")
    project.pipeline(stage % f", {name}: {{type: text, mask: hash}}")

    project.complete()

    assert bool(project.files_holding(["Quill"])) == is_kept
    assert is_kept or project.files_holding(["Inkpot"]) == []


def test_another_pipelines_key_can_only_be_hashed(project):
    stage = "s: {acquire: {object: a.csv}, columns: {login: {type: text%s}}}"
    project.write("a.csv", "login\nada\nbo\n")
    project.pipeline(stage % "")
    project.pipeline("m: {transform: from p.s, write: {mode: merge, key: login}}", name="q")
    project.complete(), project.complete("q")
    project.pipeline(stage % ", mask: redact")

    assert "mask it with `hash`" in project.error()
    with pytest.raises(TerminalError, match=r"the key of q\.m"):
        list(remask([project.plan()], dry_run=False))

    assert project.column("from p.s order by 1") == project.column("from q.m order by 1") == ["ada", "bo"]


def test_a_table_with_clear_values_is_refused_until_it_is_refreshed(project):
    stages = """
        s: {acquire: {object: in/*.csv, incremental: files}, columns: {login: {type: text%s}}}
        totals: {transform: "select login, count(*) as n from s group by 1"}
        appended: {publish: {dataset: s, to: db, object: appended, write: append}}
        updated: {publish: {dataset: s, to: db, object: updated, write: {mode: merge, key: id}}}
        kept: {publish: {dataset: totals, to: db, object: kept, write: {mode: merge, key: login, missing: keep}}}
        mirror: {publish: {dataset: totals, to: db, object: mirror, write: {mode: merge, key: login, missing: delete}}}
    """
    project.write("patternops.yaml", PROFILE)
    project.write("in/1.csv", "id,login\n1,ada\n")
    project.pipeline(stages % "")
    project.complete()
    project.pipeline(stages % ", mask: hash")

    found = list(remask([project.plan()], dry_run=False))
    errors = {name: each.error for name, each in project.run().stages.items() if each.error}

    tables = ["appended", "kept", "mirror", "updated"]
    assert sorted(it.place for each in found for it in each.unreached) == [f"db: {each}" for each in tables]
    assert errors.keys() == {"appended", "kept"}
    assert "`--stage appended --full-refresh`" in errors["appended"]
    assert "`--stage kept --full-refresh --yes`" in errors["kept"]
    assert sql(project, "select login from kept") == [("ada",)]
    for stage, yes in {"appended": False, "kept": True}.items():
        request = RunRequest(run_id=new_run_id(), stages=[stage], full_refresh=True, consent=Consent(yes=yes))
        assert run_locally(project.plan(), request).stages[stage].error is None
    project.write("in/2.csv", "id,login\n2,bo\n")
    project.complete()
    for table in tables:
        assert sorted(sql(project, f"select login from {table}")) == sorted(
            [(hashed("ada"),), (hashed("bo"),)]
        )


def test_the_undeclared_fields_of_a_column_are_searched(project):
    stages = """
        s:
          acquire: {object: in/*.jsonl, incremental: files}
          columns: {lines: {type: json, fields: {"*.to": {mask: partial}%s}}}
        out: {publish: {dataset: s, object: out.jsonl}}
    """
    project.pipeline(stages % "")
    project.write("in/1.jsonl", f'{{"lines": [{{"to": "{ADA}"}}]}}')
    assert project.complete()["s"].warnings == ()

    for at, line in enumerate([f'{{"to_email": "{ADA}"}}', '{"sku": "A"}'], start=2):
        project.write(f"in/{at}.jsonl", f'{{"lines": [{line}]}}')
        assert "found in p.s.lines" in project.error("out")

    project.pipeline(stages % ', "*.to_email": {mask: hash}')
    list(remask([project.plan()], dry_run=False))
    project.complete()
    assert project.files_holding([ADA], ["1.jsonl", "2.jsonl"]) == []


def test_the_advice_on_a_stored_undeclared_column_clears_the_denial(project):
    stages = (
        "s: {acquire: {object: in/*.csv, incremental: files}%s}\nout: {publish: {dataset: s, object: o.csv}}"
    )
    project.write("in/1.csv", f"id,extra\n1,{ADA}\n")
    project.pipeline(stages % "")
    results = project.run().stages
    assert "`mask: drop`" in results["s"].warnings[0]
    assert "`patternops remask`" in results["out"].error

    project.pipeline(stages % ", columns: {extra: {type: text, mask: drop}}")
    list(remask([project.plan()], dry_run=False))

    project.complete()
    assert project.files_holding([ADA], ["1.csv"]) == []


def test_a_recursive_path_inherits_the_class_of_any_field(project):
    project.write("a.jsonl", '{"doc": {"a": {"x": "Quill"}}}')
    project.pipeline("""
        s: {acquire: {object: a.jsonl}, columns: {doc: {type: json, fields: {a.x: {class: pii}}}}}
        t: {transform: "select doc->>'$..x' as xs from s"}
    """)

    assert [each.classes for each in project.complete()["t"].columns] == [("pii",)]
    assert "Quill" in str(project.column("from p.t"))


def test_the_refusal_of_a_dropped_column_leads_to_remask_which_keeps_a_history(project):
    stage = "s: {acquire: {object: a.csv}, write: {mode: history, key: id}, columns: {note: %s}}"
    project.pipeline(stage % "text")
    for city in ("Bonn", "Cork"):
        project.write("a.csv", f"id,city,note\n1,{city},private\n")
        project.complete()
    project.pipeline(stage % "{type: text, mask: drop}")

    assert "remove it with `patternops remask`" in project.error()

    project.cli("remask", "p.yaml", "--yes")
    project.complete()
    assert project.rows("select * exclude (valid_from, valid_to) from p.s order by city") == [
        (1, "Bonn"),
        (1, "Cork"),
    ]


@pytest.mark.parametrize(
    ("stage", "column", "declared", "stored"),
    [
        ("s", "hidden", "was: note, mask: redact", "[REDACTED]"),
        ("s", "hidden", "was: note, source: note, mask: hash", hashed("private")),
        ("t", "note", "mask: hash", hashed("private")),
        ("t", "hidden", "was: note, mask: hash", hashed("private")),
        ("t", "hidden", "was: note, mask: drop", None),
    ],
)
def test_what_is_renamed_and_masked_in_one_edit_is_masked(project, stage, column, declared, stored):
    acquire = "acquire: {object: '*.csv', incremental: files}, policy: {quarantine: {limit: 100%}}"
    project.write("a.csv", "id,note\n1,private\nx,private\n")
    project.pipeline(f"s: {{{acquire}, columns: {{id: integer}}}}")
    project.complete()
    was = "was: s, " * (stage != "s")
    project.pipeline(
        f"{stage}: {{{was}{acquire}, columns: {{id: integer, {column}: {{type: text, {declared}}}}}}}"
    )
    assert "`patternops remask`" in project.error(stage)

    project.cli("remask", "p.yaml", "--yes")

    assert project.files_holding(["private"], inputs=["a.csv"]) == []
    project.write("b.csv", "id,note\n2,private\n")
    project.complete()
    assert project.records(f"select * from p.{stage} order by id") == [
        {"id": id_} | ({column: stored} if stored else {}) for id_ in (1, 2)
    ]
    assert project.column(f"select id from p.{stage}__quarantine") == ["x"]


def test_a_masked_column_with_another_name_than_its_stored_source_is_told_to_use_was(project):
    stage = "s: {acquire: {object: a.csv, incremental: files}, columns: {%s}}"
    project.write("a.csv", "id,note\n1,private\n")
    project.pipeline(stage % "")
    project.complete()
    project.pipeline(stage % "hidden: {type: text, source: note, mask: hash}")

    assert "give it `was: note` and run `patternops remask`" in project.error()
