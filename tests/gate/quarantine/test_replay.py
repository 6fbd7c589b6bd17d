import csv

import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import UsageError
from patternops_core.services.data import quarantine
from tests.support.project import hashed

LENIENT = "policy: {quarantine: {limit: 100%}}"


def replay(project, corrections=None):
    done = quarantine.replay(project.plan(), "s", corrections)
    return done.released, done.held


def fix(project, change, delimiter=","):
    """Export, edit as in a spreadsheet, and give the saved file."""
    path = project.root / "held.csv"
    path.unlink(missing_ok=True)
    quarantine.export(project.plan(), "s", path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(row | change(row) for row in rows)
    return path


def test_what_now_passes_is_released_once_and_masked_columns_keep_their_verdict(project):
    project.write(
        "a.csv", "id,n,email\n1,5,a@example.com\n2,50,b@example.com\n3,50,no-address\n4,500,d@example.com\n"
    )
    stage = "s: {acquire: {object: a.csv}, columns: {n: {type: integer, max: %d}, email: {type: text, pattern: '@', mask: hash}}}"
    project.pipeline(stage % 9, header=LENIENT)
    project.complete()
    project.pipeline(stage % 99)

    assert [replay(project), replay(project)] == [(1, 2), (0, 2)]

    assert project.rows("select id, email, _source from p.s where id > 1") == [
        (2, hashed("b@example.com"), "a.csv:3")
    ]
    assert sorted(project.column("select id from p.s__quarantine")) == ["3", "4"]
    assert project.history()[1].stages["s"].columns[2].mask == "hash"


def test_a_late_dimension_releases_rows_by_their_hashes(project):
    project.pipeline("""
        people: {acquire: {object: people.csv}, columns: {email: {type: text, mask: hash}}}
        s:
          acquire: {object: a.csv, incremental: files}
          columns: {email: {type: text, mask: hash}}
          checks: {known: {references: {column: email, in: people.email}}}
    """)
    project.write("people.csv", "email\na\n")
    project.write("a.csv", "email\na\nb\n")
    project.complete()
    project.write("people.csv", "email\na\nb\n")
    project.complete()

    assert replay(project) == (1, 0)


def test_corrections_come_back_from_a_spreadsheet_and_other_text_unchanged(project):
    notes = ["=1+2", "-x", "'quoted", "007", "@a", "é;\n"]
    project.write(
        "a.csv", "id,n,note\n0,1,fine\n" + "".join(f'{i},bad,"{note}"\n' for i, note in enumerate(notes, 1))
    )
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {id: {type: integer, unique: true}, n: {type: integer, min: 0}}}",
        header=LENIENT,
    )
    project.complete()

    path = fix(
        project, lambda row: {"1": {"n": "-1"}, "2": {"n": "1", "id": "0"}}.get(row["id"], {"n": "1"}), ";"
    )

    assert ";'=1+2;" in path.read_text()
    assert replay(project, path) == (4, 2)
    assert project.rows("select note, _reasons from p.s__quarantine order by 1") == [
        ("-x", ["id.unique"]),
        ("=1+2", ["n.min"]),
    ]
    assert quarantine.replay(project.plan(), "s", path).unknown == 4
    assert replay(project, fix(project, lambda row: {"n": "1", "id": str(len(row["note"]) + 10)})) == (2, 0)
    assert sorted(project.column("select note from p.s where id > 0")) == sorted(notes)


def test_a_row_is_not_released_past_a_check_that_can_no_longer_see_its_values(project):
    project.write("a.csv", "n,code\n1,a\nx,long\n")
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {n: integer, code: {type: text, mask: redact}}, checks: {fits: length(code) <= n}}"
    )
    project.complete()

    assert replay(project, fix(project, lambda row: {"n": "1"})) == (0, 1)


def test_only_the_current_batch_of_a_replace_or_a_window_is_replayed_and_never_a_rejected_one(project):
    stage = "s: {acquire: {object: a.csv}, checks: {ok: id > %d}, write: {mode: window, column: day}}"
    project.pipeline(stage % 0)
    for day, held in (
        ("2024-01-01", [-1]),
        ("2024-01-02", [-2]),
        ("2024-01-02", [-3]),
        ("2024-01-03", [-4, -5]),
    ):
        project.write("a.csv", "id,day\n" + "".join(f"{n},{day}\n" for n in [1, *held]))
        project.run(window=day)
    project.pipeline(stage % -9)

    done = project.json("quarantine", "replay", ".", "--stage", "s")

    assert (done["released"], done["held"], done["not_replayable"]) == (2, 3, 3)
    assert project.column("select id from p.s order by day, id") == [-1, 1, -3, 1]


def test_a_replayed_row_does_not_beat_a_newer_one(project):
    stage = (
        "s: {acquire: {object: a.csv}, checks: {ok: n > %d}, write: {mode: merge, key: id, order_by: rev}}"
    )
    project.pipeline(stage % 0)
    project.write("a.csv", "id,rev,n\n1,1,-1\n1,2,5\n")
    project.complete()
    project.pipeline(stage % -9)

    assert (replay(project), project.rows("from p.s")) == ((1, 0), [(1, 2, 5)])


def test_what_cannot_be_done_safely_is_refused(project):
    project.write("a.csv", "id,email\n1,a\n-1,b\n")
    project.pipeline("s: {acquire: {object: a.csv}, checks: {ok: id > 0}}")
    project.complete()

    with pytest.raises(UsageError, match="may hold corrections"):
        quarantine.export(project.plan(), "s", project.root / "a.csv")
    with pytest.raises(UsageError, match="`_row` among them"):
        replay(project, project.root / "a.csv")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {email: {type: text, mask: hash}}}")
    with pytest.raises(TerminalError, match="mask of `email` has changed"):
        replay(project)

    assert "hold `email` unmasked" in project.complete()["s"].warnings[0]
    assert project.rows("from p.s__quarantine") == []


def test_a_new_rule_on_a_masked_column_cannot_be_passed_by_a_replay(project):
    project.write("a.csv", "id,email\n1,a@example.com\nx,junk\n")
    stage = "s: {acquire: {object: a.csv}, columns: {id: integer, email: {type: text, mask: hash%s}}}"
    project.pipeline(stage % "")
    project.complete()
    project.pipeline(stage % ", pattern: '@'")

    with pytest.raises(TerminalError, match=r"`email\.pattern` is new or changed"):
        replay(project, fix(project, lambda row: {"id": "2"}))


def test_a_corrected_row_must_meet_where(project):
    project.write("a.csv", "id,n\n1,20\n2,20\n3,x\n4,y\n")
    project.pipeline("s: {acquire: {object: a.csv, where: n > 10}, columns: {n: integer}}")
    project.complete()

    assert replay(project, fix(project, lambda row: {"n": "1" if row["id"] == "3" else "11"})) == (2, 0)
    assert project.column("select id from p.s order by id") == [1, 2, 4]


@pytest.mark.parametrize(
    ("write", "later", "expected"),
    [
        ("mode: merge", "1,200\n2,0", [200]),
        ("mode: merge", "1,5\n2,0", [5]),
        ("mode: merge", "2,0", [100]),
        ("mode: merge, delete_when: n < 0", "1,-1\n2,0", []),
        ("mode: merge, missing: delete", "2,0", []),
        ("mode: history", "1,200\n2,0", [5, 200]),
        ("mode: history", "1,5\n2,0", [5]),
        ("mode: history", "2,0", [5]),
    ],
)
def test_a_replay_does_not_undo_what_a_later_batch_said_of_the_key(project, write, later, expected):
    project.pipeline(
        f"s: {{acquire: {{object: a.csv}}, columns: {{n: integer}}, write: {{key: id, {write}}}}}"
    )
    for rows in ("1,5\n2,0", "1,x\n2,0"):
        project.write("a.csv", f"id,n\n{rows}\n")
        project.complete()
    corrections = fix(project, lambda row: {"n": "100"})
    project.write("a.csv", f"id,n\n{later}\n")
    project.complete()

    replay(project, corrections)

    assert project.column("select n from p.s where id = 1 order by n") == expected


def test_an_older_row_is_not_replayed_over_a_newer_one_that_was_replayed_first(project):
    stage = "s: {acquire: {object: '*.csv', incremental: files}, columns: {n: {type: integer, max: %d}}, write: {mode: merge, key: id}}"
    project.pipeline(stage % 9, header=LENIENT)
    for name, n in (("a", 500), ("b", 50)):
        project.write(f"{name}.csv", f"id,n\n1,{n}\n2,0\n")
        project.complete()

    for most in (99, 999):
        project.pipeline(stage % most)
        replay(project)

    assert project.column("select n from p.s where id = 1") == [50]


def test_an_older_window_does_not_supersede_a_quarantined_row(project):
    project.pipeline(
        "s: {acquire: {object: '{window_start:%d}.csv'}, columns: {n: integer}, write: {mode: merge, key: id}}"
    )
    for day, n in (("02", "x"), ("01", "5")):
        project.write(f"{day}.csv", f"id,n\n1,{n}\n2,0\n")
        project.complete(window=f"2026-03-{day}")

    assert project.column("select n from p.s__quarantine") == ["x"]


@pytest.mark.parametrize("source_first", [False, True])
def test_a_row_corrected_in_both_the_source_and_the_quarantine_is_appended_once(project, source_first):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: id}}, columns: {n: integer}}")
    project.write("a.csv", "id,n\n1,1\n2,2\n3,x\n4,y\n")
    project.complete()
    corrections = fix(project, lambda row: {"n": row["id"]})
    project.write("a.csv", "id,n\n1,1\n2,2\n3,3\n4,y\n5,5\n")

    if source_first:
        project.complete()
    assert replay(project, corrections) == (2, 0)
    project.complete()

    assert project.rows("select id, n from p.s order by id") == [(n, n) for n in range(1, 6)]


def test_bytes_come_back_as_they_were(project):
    stage = "s: {transform: \"select 1 as n, 'x'::blob as b\", checks: {ok: n > %d}}"
    project.pipeline(stage % 5, header=LENIENT)
    project.complete()
    project.pipeline(stage % 0)

    assert (replay(project), project.rows("from p.s")) == ((1, 0), [(1, b"x")])


def test_quarantined_rows_keep_the_formats_of_their_own_file(project):
    stage = "s: {acquire: {object: '*.csv', incremental: files}, columns: {id: {type: integer, max: %d}, v: 'decimal(9,3)', d: date}}"
    project.pipeline(stage % 9)
    project.write("de.csv", "id;v;d\n1;1.234,5;13/01/2026\n99;1.250;01/02/2026\n")
    project.complete()
    project.write("us.csv", "id,v,d\n5,7.5,01/25/2026\n")
    project.complete()
    project.pipeline(stage % 99)

    replay(project)
    project.write("us2.csv", "id,v,d\n6,1.250,01/02/2026\n")
    project.complete()

    assert project.rows("select v::float, month(d) from p.s where id > 5 order by id") == [
        (1.25, 1),
        (1250, 2),
    ]


def test_text_that_a_spreadsheet_would_retype_is_guarded_and_comes_back_unchanged(project):
    texts = ["1/2", "MAR1", "1.50", "TRUE", "12:30", "plain"]
    stage = "s: {acquire: {object: a.csv}, columns: {t: text, n: integer}, checks: {ok: n > %s}, policy: {quarantine: {limit: 100%%}}}"
    project.write("a.csv", "t,n\n" + "".join(f"{text},1\n" for text in texts))
    project.pipeline(stage % 1)
    project.complete()

    project.cli("quarantine", "export", ".", "--stage", "s", "--to", "held.csv")
    project.pipeline(stage % 0)
    project.cli("quarantine", "replay", ".", "--stage", "s", "--from", "held.csv")

    cells = [line.split(",")[1:3] for line in (project.root / "held.csv").read_text().splitlines()[1:]]
    assert cells == [[text if text == "plain" else f"'{text}", "1"] for text in texts]
    assert sorted(project.column("select t from p.s")) == sorted(texts)


def test_a_replay_may_be_the_first_to_meet_a_renamed_column(project):
    project.write("a.csv", "n\n1\n50\n")
    stage = "s: {acquire: {object: a.csv, incremental: files}, columns: {%s}}"
    project.pipeline(stage % "n: {type: integer, max: 9}")
    project.complete()
    project.pipeline(stage % "m: {type: integer, was: n}")

    assert replay(project) == (1, 0)
    assert project.column("select m from p.s order by 1") == [1, 50]


def corrected_file(project, write):
    """Load a file with two invalid rows, and correct and release the first."""
    project.write("in/a.csv", "id,n\n1,5\n2,two\n3,three\n")
    project.pipeline(
        f"s: {{acquire: {{object: 'in/*.csv', incremental: files}}, columns: {{n: integer}}, write: {write}}}",
        header=LENIENT,
    )
    project.complete()
    assert replay(project, fix(project, lambda row: {"n": "2"} if row["id"] == "2" else {})) == (1, 1)


@pytest.mark.parametrize("write", ["append", "{mode: merge, key: id}"])
def test_a_changed_file_does_not_undo_a_correction_unasked(project, write):
    corrected_file(project, write)
    project.write("in/a.csv", "id,n\n4,8\n1,5\n2,two\n3,three\n")

    assert "`in/a.csv` has changed, and would undo the corrections of 1 row;" in project.error()
    assert project.rows("select id, n from p.s order by id") == [(1, 5), (2, 2)]

    project.cli("run", "p.yaml", "--yes")
    assert project.rows("select id, n from p.s order by id") == [(1, 5), (4, 8)]
    assert sorted(project.column("select id from p.s__quarantine")) == ["2", "3"]


def test_a_file_may_give_a_corrected_key_another_valid_value(project):
    corrected_file(project, "{mode: merge, key: id}")
    project.write("in/a.csv", "id,n\n1,5\n2,20\n3,three\n")
    project.complete()

    assert project.rows("select id, n from p.s order by id") == [(1, 5), (2, 20)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,n,note\n1,5,a\n2,2,b\n3,three,c\n", [(1, 5), (2, 2)]),
        ("id,n\n1,5\n2,20\n3,3\n", [(1, 5), (2, 20), (3, 3)]),
    ],
)
def test_a_file_that_has_the_correction_or_no_invalid_row_replaces_its_rows(project, content, expected):
    corrected_file(project, "append")
    project.write("in/a.csv", content)
    project.write("in/b.csv", "id,n\n9,nine\n")

    project.complete()

    assert project.rows("select id, n from p.s order by id") == expected
