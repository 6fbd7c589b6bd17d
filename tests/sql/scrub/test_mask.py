"""`mask: scrub` in a pipeline, and its settings in the profile."""

import json

import pytest

from patternops_core.providers.duckdb.backend import DuckDBBackend

STAGE = """
    s:
      acquire: {object: a.csv}
      columns: {id: {type: integer, min: 1}, memo: {type: text, mask: scrub, class: pii, max_length: 60}}
"""


def profile(project, scrub):
    project.write("patternops.yaml", f"profiles:\n  dev:\n    scrub: {scrub}\n")


def test_dataset_and_quarantine_hold_only_scrubbed_text_and_the_class_stays(project):
    project.write("a.csv", "id,memo\n1,ask ann@private.example\n2,\n0,card 4012 8888 8888 1881 failed\n")
    project.pipeline(STAGE)

    result = project.complete()["s"]

    assert project.rows("select id, memo from p.s order by 1") == [(1, "ask [EMAIL]"), (2, None)]
    assert project.column("select memo from p.s__quarantine") == ["card [CARD] failed"]
    assert (result.columns[1].mask, result.columns[1].classes) == ("scrub", ("pii",))
    assert project.files_holding(["private.example", "8888 1881"], inputs=["a.csv"]) == []


def test_the_scan_that_scrubs_holds_no_rows(project, monkeypatch):
    create, plans = DuckDBBackend._create, []

    def explained(self, kind, sql, *types):
        if "[IBAN]" in sql:
            plans.append(
                json.loads(self._connection.execute(f"explain (format json) {sql}").fetchall()[0][1])
            )
        return create(self, kind, sql, *types)

    def operators(nodes):
        return {name for node in nodes for name in (node["name"].strip(), *operators(node["children"]))}

    monkeypatch.setattr(DuckDBBackend, "_create", explained)
    project.write("a.csv", "id,memo\n1,a\n")
    project.pipeline(STAGE)
    project.complete()

    assert operators(plans[0]) - {"FILTER"} == {"PROJECTION", "PYTHON_ARROW_SCAN"}


def test_json_stays_json_and_other_types_become_text(project):
    record = {"doc": {"card": 4012888888881881, "n": [7, "a\nann@example.com"]}, "number": 4012888888881881}
    project.write("a.jsonl", json.dumps(record))
    project.pipeline("""
        s:
          acquire: {object: a.jsonl}
          columns: {doc: {type: json, mask: scrub}, number: {type: integer, mask: scrub}}
    """)
    project.complete()

    ((doc, number),) = project.rows("select doc, number from p.s")

    assert (json.loads(doc), number) == ({"card": "[CARD]", "n": [7, "a\n[EMAIL]"]}, "[CARD]")


def test_a_scrubbed_column_is_no_write_key(project):
    project.pipeline(STAGE + "      write: {mode: merge, key: [memo]}\n")

    assert "`scrub` would make different keys equal" in project.problems()[0]


def test_a_project_adds_patterns_which_leave_earlier_finds_alone(project):
    profile(
        project,
        r"{patterns: {employee_id: 'E-[0-9]{6}', nhs: '\d{3} \d{3} \d{4}$', shout: '(?i)x\pL|[A-Z]{5}'}}",
    )
    project.write("a.csv", "id,memo\n1,E-123456 e-123456 E-123456@example.com 943 476 5919\n2,HELLO\n")
    project.pipeline(
        STAGE + "    t: {transform: select memo from s, columns: {memo: {type: text, mask: scrub}}}\n"
    )
    project.complete()

    for stage in "st":
        assert project.column(f"select memo from p.{stage} order by 1") == [
            "[EMPLOYEE_ID] e-123456 [EMAIL] [NHS]",
            "[SHOUT]",
        ]


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("(?<=E)[0-9]+", "no look-around"),
        (r"(a)\1", "back-references"),
        ("a++", "possessive"),
        ("E-[0-9", "not a valid regular expression"),
        (r"\p{Letters}+", "not a valid regular expression"),
        ("(a{100}b){11}", "over 1000 times"),
        ("[0-9]*", "matches empty text"),
    ],
)
def test_a_pattern_that_would_not_run_is_refused_at_validation(project, pattern, says):
    profile(project, f"{{patterns: {{own: '{pattern}'}}}}")
    project.pipeline(STAGE)

    (problem,) = project.problems()

    assert problem.startswith("3:29: ")
    assert says in problem


def test_an_unknown_scrubber_is_refused_at_validation(project):
    profile(project, "magic")
    project.pipeline(STAGE)

    assert "use one of `builtin`, `presidio`" in project.problems()[0]
