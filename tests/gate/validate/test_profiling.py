"""The profile of each batch: its figures, and the values that it must not hold."""

import random

import pytest

from patternops_core.contracts.profiles import estimated_distinct
from patternops_core.echo import profiles
from patternops_core.gate.validate import profiling
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.privacy.erasure import erase
from patternops_core.services.runs.run_history import run_history
from tests.support.postgres_engine import server  # noqa: F401

PEOPLE = """\
id,town,pay,email,joined,phone,reference,note
1,Oslo,71234.50,ann@x.org,2026-01-05T10:00:00Z,5550123,4111111111111111,
2,Bergen,88765.25,bob@x.org,2026-01-07T10:00:00Z,5550199,4012888888881881,
3,Oslo,,cy@x.org,,5550177,4222222222222220,
-4,Stavanger,1,di@x.org,,5550166,4222222222222220,
"""
STAGE = """
    s:
      acquire: {object: in.csv}
      columns: {id: {type: integer, min: 0}, pay: {type: "decimal(9,2)"%s}, email: {type: text, mask: hash}}
"""


def profile_of(project, run_id="r", dataset="p.s"):
    state = Workspace(project.plan().environment).state
    return profiles.of_runs(state, [dataset], [run_id]).get((dataset, run_id))


def figures(profile):
    return {each.name: (each.nulls, each.distinct, each.range) for each in profile.columns}


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_it_counts_the_rows_that_passed_and_keeps_no_text_or_personal_value(project, engine, request):
    if engine == "postgres":
        request.getfixturevalue("server")
    project.write("in.csv", PEOPLE)
    project.pipeline(STAGE % ", class: pii")
    project.complete(run_id="r")

    profile = profile_of(project)
    assert (profile.rows, profile.estimated_from) == (3, None)
    assert figures(profile) == {
        "id": (0, 3, "1 to 3"),
        "town": (0, 2, "4 to 6 characters"),
        "pay": (1, 2, ""),
        "email": (0, 3, ""),
        "joined": (1, 2, "2026-01-05T10:00:00Z to 2026-01-07T10:00:00Z"),
        "phone": (0, 3, ""),
        "reference": (0, 3, ""),
        "note": (3, 0, ""),
    }
    held = project.files_holding(["Bergen", "88765", "5550123", "4012888888881881"])
    assert [each for each in held if each[0].endswith("state.db")] == []


def test_ranges_go_when_a_column_gains_a_class_and_when_a_person_is_erased(project):
    def in_state(value):
        return value.encode() in (project.root / ".patternops/state.db").read_bytes()

    project.write("in.csv", PEOPLE)
    project.pipeline(STAGE % "")
    project.complete(run_id="r")
    assert in_state("88765.25")

    project.pipeline(STAGE % ", class: pii")
    plan = project.plan()
    (shown,) = run_history(Workspace(plan.environment), plan, 1).profiles.values()
    assert figures(shown)["pay"] == (1, 2, "")
    project.complete(run_id="later")
    assert (in_state("88765.25"), in_state("2026-01-07T10")) == (False, True)

    erase(Workspace(plan.environment), "email", ["bob@x.org"], dry_run=False)
    assert not in_state("2026-01-07T10")
    assert figures(profile_of(project))["joined"] == (1, 2, "")


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_a_big_batch_is_profiled_by_its_first_rows_and_says_so(project, monkeypatch, engine, request):
    if engine == "postgres":
        request.getfixturevalue("server")
    monkeypatch.setattr(profiling, "_MOST_ROWS", 100)
    project.pipeline("s: {acquire: {object: in.csv}}")
    for rows, scanned, last in ((1000, None, 999), (4000, 2000, 1999)):
        project.write("in.csv", "n,m\n" + "".join(f"{n},{n % 5 or ''}\n" for n in range(rows)))
        project.complete(run_id="r")

        profile = profile_of(project)
        assert (profile.rows, profile.estimated_from, profile.scanned) == (rows, 100, scanned)
        assert figures(profile) == {"n": (0, rows, f"0 to {last}"), "m": (rows // 5, 4, "1 to 4")}


def test_a_distinct_count_is_estimated_from_a_sample():
    chance = random.Random(1)
    values = [chance.randrange(20_000) for _ in range(200_000)]

    assert estimated_distinct(len(set(values[:10_000])), 10_000, len(values)) == pytest.approx(
        20_000, rel=0.1
    )


@pytest.mark.parametrize(("least", "status"), [(0, "completed"), (9, "failed")])
def test_a_failed_profile_changes_no_outcome_and_quotes_nothing(project, monkeypatch, least, status):
    def broken(*_):
        raise ValueError("ann@x.org")

    monkeypatch.setattr("patternops_core.runtime.outcomes.profile_batch", broken)
    project.pipeline(f"s: {{transform: select 1 as a, columns: {{a: {{type: integer, min: {least}}}}}}}")

    result = project.run().stages["s"]
    assert (result.status, result.rows_quarantined) == (status, least // 9)
    assert result.warnings == ("no profile of the batch was kept: unexpected ValueError",)
    assert "unexpected" not in (result.error or "")
