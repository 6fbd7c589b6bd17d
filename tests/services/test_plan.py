"""`plan` says what a run would do, and the run then does it."""

import shlex

import pytest

from tests.support.planning import (
    FILES,
    KEPT,
    PUBLISHED,
    TARGET,
    changes,
    edit,
    in_target,
    planned,
    refused_alike,
    said,
    tree,
    with_source,
)


@pytest.fixture(autouse=True)
def _source(project):
    with_source(project)


def test_a_project_that_never_ran_is_new_and_stays_untouched(project):
    project.code("def same(context):\n    return []\n", TARGET % "")
    project.pipeline(
        f"""
        s: {{{FILES}, columns: {{city: {{type: text, mask: hash}}}}, checks: {{big: n > 1}}}}
        t: {{transform: "select id, n * 2 as n, city from s"}}
        u: {{use: same, inputs: [t]}}
        table: {{publish: {{dataset: t, to: db, object: t, write: {{mode: merge, key: id, missing: keep}}}}}}
        file: {{publish: {{dataset: u, object: files/u.csv}}}}
        """
    )
    before = tree(project)

    found = project.json("plan", PATTERNOPS_CACHE="off")

    assert tree(project) == before
    assert {each["change"] for each in found["datasets"].values()} == {"new"}
    assert "only a run tells all columns of p.s" in found["datasets"]["p.t"]["unknown"][0]
    assert found["datasets"]["p.table"]["publication"]["alterations"]["creates"]


READERS = f"""
    s: {{{FILES}}}
    m: {{transform: "select id, n * 2 as n, city from s where id > 0"}}
    ids: {{transform: select id from m}}
    rows: {{transform: select count(*) as c from m}}
    total: {{transform: select sum(n) as total from m}}
    big: {{transform: select id from m where n > 3}}
    big_ids: {{transform: select id from big}}
    joined: {{transform: "select s.city from s join m on s.n = m.n"}}
    by_id: {{transform: "select s.city from s join m using (id)"}}
    star: {{transform: select * from m}}
    star_ids: {{transform: select id from star}}
    checked: {{transform: "select id, n from m", checks: {{small: n < 99}}}}
    checked_ids: {{transform: select id from checked}}
"""


def test_a_change_reaches_only_what_depends_on_it(project):
    project.pipeline(READERS)
    project.complete()
    everything = {name for name in project.plan().stages if name not in ("s", "m")}
    of_n = {"total", "big", "big_ids", "joined", "star", "checked", "checked_ids"}
    assert changes(project) == {}

    for old, new, affected in [
        ("n * 2", "n * 3", of_n),
        ("id > 0", "id > 1", everything),
        ("n, city from s", "n, city, 1 as one from s", {"star"}),
        ("n, city from s", "n from s", {"star"}),
    ]:
        project.pipeline(READERS.replace(old, new, 1))
        assert changes(project) == {"p.m": "changed"} | {f"p.{name}": "affected" for name in affected}, new

    found = planned(project)["p.m"]
    assert "the column `city` is removed" in found.reasons
    assert "-  city" in found.sql_diff.splitlines()
    assert found.stored_rows == "rebuilt"


def test_layout_comments_case_and_defaults_are_no_change(project):
    project.pipeline(
        f"""
        s: {{{FILES}, columns: {{id: integer, n: integer}}, checks: {{big: n > 1}}}}
        t: {{transform: "select id, sum(n) as n from s where (n > 1) group by id"}}
        """
    )
    project.complete()
    project.write("t.sql", 'SELECT "id", -- the key\n  SUM(N) n\nFROM p.S /* all */ WHERE n>1 GROUP BY id;')
    project.pipeline(
        f"""
        t: {{transform: {{sql_file: t.sql}}, write: replace, description: Sums}}
        s:
          {FILES}
          write: append
          checks: {{big: {{expect: "(N>1)"}}}}
          columns: {{n: {{type: integer, required: false, description: A number}}, id: integer}}
        """
    )

    assert changes(project) == {}
    assert project.cli("plan").stdout == "No changes: 2 unchanged.\n"


@pytest.mark.parametrize(
    ("stage", "hint"),
    [
        ("{transform: select citty from s}", "did you mean `city`"),
        ("{transform: select * from s, checks: {c: citty is not null}}", "did you mean `city`"),
        ("{transform: select * from s, write: {mode: merge, key: idd}}", "did you mean `id`"),
        ("{transform: select city + 1 as x from s}", "No function matches"),
        ("{publish: {dataset: s, to: db, object: t, write: {mode: merge, key: idd}}}", "did you mean `id`"),
    ],
)
def test_sql_and_checks_are_bound_against_stored_columns(project, stage, hint):
    project.pipeline(f"s: {{{FILES}}}")
    project.complete()
    project.pipeline(f"s: {{{FILES}}}\nt: {stage}")

    found = planned(project)["p.t"]

    assert (found.change, hint in said(found)) == ("refused", True)
    project.error("t")


def test_a_check_of_a_source_is_bound_against_the_columns_that_it_has_given(project):
    project.pipeline(f"s: {{{FILES}}}")
    project.complete()
    project.pipeline(f"s: {{{FILES}, checks: {{c: citty is not null}}}}")
    project.write("in/2.csv", "id,n,city\n3,7,Bern\n")

    assert "did you mean `city`" in refused_alike(project, "s")


def test_columns_are_carried_through_changed_stages(project):
    project.pipeline(f"s: {{{FILES}}}\nm: {{transform: select * from s}}\nt: {{transform: select n from m}}")
    project.complete()

    edit(project, "select * from s", "select * exclude (n) from s")
    assert changes(project) == {"p.m": "changed", "p.t": "refused"}
    edit(project, "select * exclude (n) from s", "'select * exclude (n), n as k from s'")
    edit(project, "select n from m", "select k from m")
    assert changes(project) == {"p.m": "changed", "p.t": "changed"}
    project.complete()


@pytest.mark.parametrize(
    ("stage", "old", "new", "words"),
    [
        ("s", "n: integer", "n: date", "is stored as integer"),
        ("s", "n: integer", "city: {type: text, mask: hash}", "patternops remask"),
        ("s", ", incremental: files", "", "would wipe"),
        ("t", "key: id", "key: n", "`write.key` was `id`"),
        ("t", "id, n,", "id, cast(n as text) as n,", "is stored as integer"),
    ],
)
def test_a_refusal_is_the_runs_own(project, stage, old, new, words):
    project.pipeline(KEPT)
    project.complete()
    edit(project, old, new)

    assert "which would be refused" in said(planned(project)["p.last"])
    assert words in refused_alike(project, stage)


def test_a_new_mask_is_refused_for_what_later_stages_keep(project):
    stages = """
        s: {acquire: {object: in/1.csv}}
        t: {transform: "select id, city from s", write: {mode: merge, key: id}}
        """
    for number, (sql, stage) in enumerate([("city", "s"), ("upper(city) as big", "t")]):
        project.cli("drop", "p", "--yes", status=0 if number else 2)
        project.pipeline(stages.replace("city", sql))
        project.complete()
        edit(project, "1.csv}", "1.csv}, columns: {city: {type: text, mask: hash}}")

        assert "patternops remask" in refused_alike(project, stage)


def test_another_mask_key_is_refused_and_a_missing_one_is_not_known(project, monkeypatch):
    project.write("patternops.yaml", "profiles: {dev: {mask_key: '${env:KEY}'}}")
    project.pipeline(
        "s: {acquire: {object: in/1.csv, incremental: {cursor: id}}, columns: {city: {type: text, mask: redact}}}"
    )
    monkeypatch.setenv("KEY", "the-first-key-of-this-project")
    project.complete()
    assert changes(project) == {}

    monkeypatch.setenv("KEY", "the-second-key-of-this-project")
    assert "another mask key" in refused_alike(project, "s")
    monkeypatch.delenv("KEY")
    found = planned(project)["p.s"]
    assert (found.change, "mask key" in found.unknown[0]) == ("none", True)


def test_an_input_that_was_dropped_is_refused_where_its_rows_would_count_twice(project):
    project.pipeline(
        f"s: {{{FILES}}}\nt: {{transform: {{sql: select count(*) as c from s, incremental: {{changes: s}}}}}}"
    )
    project.complete()
    project.cli("drop", "p.s", "--yes")

    assert "begun anew" in refused_alike(project, "t")


def test_an_incremental_stage_keeps_old_rows_until_the_fix_is_run(project):
    project.pipeline(KEPT)
    project.complete()
    edit(project, "length(city)", "length(city) + 1")

    found = planned(project)["p.t"]

    assert (found.stored_rows, "2 stored rows keep the old logic" in said(found)) == ("mixed", True)
    project.cli(*shlex.split(found.fix.split("`")[1])[1:])
    assert project.column("select size from p.t") == [5, 5]


def test_an_incremental_stage_follows_an_input_that_is_rebuilt(project):
    project.pipeline(
        f"""
        s: {{{FILES}}}
        m: {{transform: "select id, n * 2 as n from s"}}
        t: {{transform: {{sql: from m, incremental: {{changes: m}}}}, write: {{mode: merge, key: id}}}}
        """
    )
    project.complete()
    assert changes(project) == {}
    edit(project, "n * 2", "n * 3")

    found = planned(project)["p.t"]

    assert (found.change, found.stored_rows, found.fix) == ("affected", "rebuilt", None)
    project.complete()
    assert project.column("select n from p.t order by id") == [15, 18]


def test_a_column_that_kept_rows_no_longer_get_affects_its_readers(project):
    project.pipeline(
        f"""
        s: {{{FILES}}}
        m: {{transform: select * from s}}
        t: {{transform: select * from m, write: {{mode: merge, key: id}}}}
        of_n: {{transform: select n from t}}
        of_id: {{transform: select id from t}}
        """
    )
    project.complete()

    edit(project, "* from s", "* exclude (n) from s")
    assert changes(project) == {"p.m": "changed", "p.t": "affected", "p.of_n": "affected"}
    edit(project, "* exclude (n) from s", "* from s")
    edit(project, "* from m", "* exclude (n) from m")
    assert changes(project) == {"p.t": "changed", "p.of_n": "affected"}


def test_a_renamed_stage_that_is_refused_is_not_called_new(project):
    project.pipeline(f"s: {{{FILES}}}")
    project.complete()
    project.pipeline(f"r: {{was: s, {FILES}, columns: {{n: date}}}}")

    assert "nothing is stored" not in said(planned(project)["p.r"])
    assert "is stored as integer" in refused_alike(project, "r")


def test_renames_carry_over_and_leave_no_orphan(project):
    project.pipeline(PUBLISHED)
    project.complete()

    project.pipeline(
        PUBLISHED.replace("s: {acq", "raw: {was: s, acq").replace("s.* from s", "raw.* from raw")
    )
    assert changes(project) == {"p.raw": "changed"}
    assert planned(project)["p.raw"].stored_rows == "migrated"

    (project.root / "p.yaml").unlink()
    project.pipeline(PUBLISHED, name="q", header="was: p")
    assert changes(project) == dict.fromkeys(["q.s", "q.t", "q.ids"], "changed")
    project.complete("q")
    assert changes(project) == {}


def test_a_stage_renamed_without_was_leaves_an_orphan_with_unmasked_values(project):
    project.pipeline(f"s: {{{FILES}}}")
    project.complete()
    project.pipeline(f"raw: {{{FILES}, columns: {{city: {{type: text, mask: hash}}}}}}")

    found = planned(project)["p.s"]

    assert changes(project) == {"p.raw": "new", "p.s": "orphaned"}
    assert "`city` unmasked, which p.raw masks" in said(found)
    assert found.fix == "if it was renamed, give p.raw `was: s`; if not, remove it with `patternops drop p.s`"
    project.cli("drop", "p.s", "--yes")
    assert changes(project) == {"p.raw": "new"}


def test_one_file_is_planned_with_its_readers_in_other_pipelines(project):
    project.pipeline(f's: {{{FILES}}}\nt: {{transform: "select id, n from s"}}')
    project.pipeline("a: {transform: select n from p.t}\nb: {transform: select id from p.t}", name="q")
    project.pipeline("c: {transform: select 1 as x}", name="r")
    assert "run that stage first" in said(planned(project, "q.yaml")["q.a"])
    for name in "pqr":
        project.complete(name)
    project.pipeline("d: {transform: select 2 as x}", name="r")

    edit(project, "id, n from", "id, n + 1 as n from")
    assert list(planned(project, "p.yaml")) == ["p.s", "p.t", "q.a"]
    assert changes(project, "p.yaml") == {"p.t": "changed", "q.a": "affected"}
    assert changes(project, "q.yaml") == {}

    edit(project, "id, n + 1 as n from", "id from")
    found = project.json("plan", "p.yaml", status=1)["datasets"]["q.a"]
    assert (found["change"], "unknown column `n`" in found["reasons"][1]) == ("refused", True)


def test_a_stage_that_the_profile_leaves_out_is_no_orphan(project):
    project.pipeline(f"s: {{{FILES}}}\nt: {{transform: select id from s, tags: [slow]}}")
    project.complete()
    project.write("patternops.yaml", "profiles: {dev: {leave_out: [slow]}}")

    assert changes(project) == {}
    assert "leaves it out" in said(planned(project)["p.t"])


def test_outside_code_is_affected_by_any_column_and_its_own_changes_are_not_known(project):
    project.code("def copy(context, factor: int = 1):\n    return [{'k': factor}]\n")
    project.pipeline(
        f"""
        s: {{{FILES}}}
        m: {{transform: "select id, n from s"}}
        u: {{use: copy, inputs: [m]}}
        t: {{transform: select k from u}}
        """
    )
    project.complete()
    assert changes(project) == {}
    assert planned(project)["p.u"].unknown == ("whether the code of `own_stages:copy` has changed",)

    edit(project, "id, n from", "id, n + 1 as n from")
    assert changes(project) == {"p.m": "changed", "p.u": "affected", "p.t": "affected"}
    edit(project, "inputs: [m]", "inputs: [m], with: {factor: 2}")
    edit(project, "select k", "select other")
    assert "`with.factor` is set to `2`" in planned(project)["p.u"].reasons
    assert "unknown column `other`" in planned(project)["p.t"].unknown[0]


def test_a_backfill_makes_the_batches_anew_that_its_stage_reads(project):
    project.pipeline(
        """
        batch: {transform: "select cast($window_start as date) as day, 1 as n"}
        days: {transform: select * from batch, write: {mode: window, column: day}}
        out: {publish: {dataset: batch, to: db, object: t, write: {mode: window, column: day}}}
        """
    )
    project.cli("backfill", "p.yaml", "--from", "2025-03-01", "--to", "2025-03-02")
    edit(project, "1 as n", "2 as n")

    found = planned(project)

    for name in ("days", "out"):
        (command,) = found[f"p.{name}"].backfill
        assert command.endswith(f"--stage batch --stage {name} --from 2025-03-01 --to 2025-03-02")
        project.cli(*shlex.split(command)[1:])
    assert project.rows("select n from p.days") == in_target(project, "select n from t") == [(2,), (2,)]


@pytest.mark.parametrize("write", ["{mode: window, column: day}", "append"])
def test_the_backfill_commands_bring_every_window_up_to_date(project, write):
    days = ["2025-03-01", "2025-03-02", "2025-03-04"]
    project.pipeline(
        f"""
        t:
          transform: "select cast($window_start as date) as day, 1 as n"
          write: {write}
        """
    )
    for day in days:
        project.complete(window=day)
    edit(project, "1 as n", "2 as n")

    commands = planned(project)["p.t"].backfill

    assert commands[-1].endswith("p.yaml --stage t --from 2025-03-04 --to 2025-03-04")
    for command in commands:
        assert planned(project)["p.t"].backfill or write == "append"
        project.cli(*shlex.split(command)[1:])
    assert project.column("select n from p.t") == [2, 2, 2]
    assert planned(project)["p.t"].backfill == ()


def test_markdown_keeps_users_text_as_text(project):
    project.pipeline("t: {transform: select 'a' as x}")
    project.complete()
    project.pipeline(
        """
        t:
          transform: "select '\\n```\\n# heading\\e[2J' as x"
          checks: {c: "x <> '`<img src=x> @team [a](http://example.com) `` *b*'"}
        """
    )
    markdown_it = pytest.importorskip("markdown_it")

    text = project.cli("plan", "--format", "markdown").stdout

    blocks = markdown_it.MarkdownIt().parse(text)
    spans = [each for block in blocks for each in block.children or ()]
    assert [each.tag for each in blocks if each.type == "heading_open"] == ["h2", "h3"]
    assert {each.type for each in spans} == {"text", "code_inline"}
    assert not any(sign in each.content for each in spans if each.type == "text" for sign in ("@", "://"))
    assert "# heading" in next(each.content for each in blocks if each.type == "fence")
    assert "\x1b" not in text + project.cli("plan").stdout
