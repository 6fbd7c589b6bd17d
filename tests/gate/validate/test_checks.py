import pytest

from tests.support.project import hashed

LENIENT = "policy: {quarantine: {limit: 100%}}"


def reasons(project, stage="s"):
    return dict(project.rows(f"select id::int, _reasons from p.{stage}__quarantine"))


def test_each_row_gets_every_reason_and_null_passes_all_but_required(project):
    project.write(
        "a.csv", "id,n,code,day\n1,5,ab,2024-06-01\n2,0,abcd,2025-01-01\n3,,,\n4,x,B,2024-06-01\n5,10,ab,\n"
    )
    project.pipeline(
        """
        s:
          acquire: {object: a.csv}
          columns:
            n: {type: integer, required: true, min: 1, max: 9, values: [5, 10]}
            code: {type: text, pattern: b, min_length: 2, max_length: 3, unique: true}
            day: {type: date, max: 2024-12-31}
          checks:
            big: {expect: N > 1, nulls: pass}
        """,
        header=LENIENT,
    )

    checks = {each.name: each.failed_rows for each in project.complete()["s"].checks}

    assert reasons(project) == {
        1: ["code.unique"],
        2: ["big", "code.max_length", "day.max", "n.min", "n.values"],
        3: ["n.required"],
        4: ["code.min_length", "code.pattern", "n.type"],
        5: ["code.unique", "n.max"],
    }
    assert (checks["code.unique"], checks["day.type"]) == (2, 0)
    assert set(checks) == {each.name for each in project.plan().stages["s"].checks}


def test_quarantined_rows_keep_the_sources_text(project):
    project.write("a.csv", "id,n\n1, 007\n2,7.0\n3,8\n")
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {n: {type: integer, unique: true}}}", header=LENIENT
    )

    project.complete()

    assert project.column("select n from p.s__quarantine order by id") == [" 007", "7.0"]


@pytest.mark.parametrize("mask", ["", ", mask: redact", ", mask: drop"])
def test_unique_over_several_columns_sees_source_values(project, mask):
    project.write("a.csv", "id,a,b\n1,ab,c\n2,a,bc\n3,x,y\n4,x,y\n5,x,\n6,x,\n")
    project.pipeline(f"""
        s:
          acquire: {{object: a.csv}}
          columns: {{a: {{type: text{mask}}}}}
          checks: {{pair: {{unique: [a, b]}}}}
    """)

    project.complete()

    assert reasons(project) == {3: ["pair"], 4: ["pair"]}


@pytest.mark.parametrize("own", ["", ", mask: hash", ", mask: partial"])
@pytest.mark.parametrize("target", ["", ", mask: hash"])
def test_references_compares_hashes_where_either_side_is_masked(project, own, target):
    project.write("people.csv", "n,email\n1,a@example.com\n2,\n")
    project.write("a.csv", "id,email\n1,a@example.com\n2,b@example.com\n3,\n")
    project.pipeline(f"""
        people: {{acquire: {{object: people.csv}}, columns: {{email: {{type: text{target}}}}}}}
        copied: {{transform: select email from people}}
        s:
          acquire: {{object: a.csv}}
          columns: {{email: {{type: text{own}}}}}
          checks: {{known: {{references: {{column: email, in: copied.email}}}}}}
        again:
          transform: select n as id, email from people
          checks: {{known: {{references: {{column: email, in: copied.email}}, nulls: fail}}}}
    """)

    project.complete()

    assert reasons(project) == {2: ["known"]}
    assert reasons(project, "again") == {2: ["known"]}


def test_masks(project):
    project.write("a.csv", "id,h,n,r,p\n1,zoë,007,x,12345\n2,,7,,1234\n3,a,oops,x,é😀345\n")
    project.pipeline("""
        s:
          acquire: {object: a.csv}
          columns:
            h: {type: text, mask: hash}
            n: {type: integer, mask: hash}
            r: {type: text, mask: redact}
            p: {type: text, mask: partial}
    """)

    project.complete()

    assert project.rows("from p.s") == [
        (1, hashed("zoë"), hashed("7"), "[REDACTED]", "*2345"),
        (2, None, hashed("7"), None, "****"),
    ]
    assert project.rows("select n, p from p.s__quarantine") == [(hashed("oops"), "*😀345")]


@pytest.mark.parametrize("key", ["k", "é" * 32, "k" * 65])
def test_hash_is_hmac_for_keys_of_any_length(project, monkeypatch, key):
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", key)
    project.pipeline(r"""s: {transform: "select 'a\\x00' as v", columns: {v: {type: text, mask: hash}}}""")

    project.complete()

    assert project.column("from p.s") == [hashed(r"a\x00", key)]


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("{expect: id < 3, on_fail: halt}", "the check `c` failed: 1 of 3 rows break it"),
        ("{row_count: {min: 3}}", "2 rows passed, and at least 3 must"),
        ("{row_count: {max: 1}}", "at most 1 may"),
        ("{freshness: {column: seen, within: 1d}}", "the check `c` failed: 0 rows have"),
        ("{freshness: {column: id, within: 1d}}", "cannot be evaluated: `id` is integer"),
        ("nope > 0", "cannot be evaluated: there is no column `nope`"),
        ("id + 1", "gives integer, not true or false"),
        ("no_such(id)", "`c` cannot be evaluated"),
        ("{expect: cast(note as integer) > 0, on_fail: warn}", "raises an error on 2 of 3 rows"),
    ],
)
def test_a_check_that_halts_or_cannot_be_evaluated_fails_the_stage(project, check, expected):
    project.write(
        "a.csv", "id,seen,note\n1,2020-01-01T00:00Z,x\n2,2999-01-01T00:00Z,y\n3,2020-01-01T00:00Z,3\n"
    )
    project.pipeline(f"s:\n  acquire: {{object: a.csv}}\n  checks:\n    held: id <> 2\n    c: {check}")

    assert expected in project.error()
    assert project.waits == []


def test_a_check_that_warns_lets_rows_through(project):
    project.pipeline("""
        s:
          transform: select 1 as n, current_date as day
          checks:
            big: {expect: n > 1, on_fail: warn}
            many: {row_count: {min: 2}, on_fail: warn}
            fresh: {freshness: {column: day, within: 1m}}
    """)

    result = project.complete()["s"]

    assert (result.rows_written, len(result.warnings)) == (1, 2)


@pytest.mark.parametrize(
    ("limit", "status"), [("1", "completed"), ("0", "failed"), ("25%", "completed"), ("24.9%", "failed")]
)
def test_the_limit_is_breached_only_above_it(project, limit, status):
    project.write("a.csv", "n\n1\n2\n3\n-1\n")
    project.pipeline(
        f"s: {{acquire: {{object: a.csv}}, checks: {{c: n > 0}}, policy: {{quarantine: {{limit: {limit}}}}}}}"
    )

    assert project.run().status == status


def test_a_wide_table_with_many_rules(project):
    names = [f"c{n}" for n in range(150)]
    project.write("a.csv", ",".join(names) + "\n" + ",".join("1" for _ in names) + "\n")
    columns = ", ".join(f"{name}: {{type: integer, required: true, min: 0, max: 9}}" for name in names)
    project.pipeline(f"s: {{acquire: {{object: a.csv}}, columns: {{{columns}}}}}")

    assert project.complete()["s"].rows_written == 1
