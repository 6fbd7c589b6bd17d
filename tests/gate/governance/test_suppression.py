"""An erasure reaches what was derived from a person's rows, and nothing brings them back."""

from datetime import timedelta

import pytest
from deltalake import DeltaTable

from patternops_core.contracts.attempt import Consent
from patternops_core.runtime import lifecycle
from patternops_core.runtime.local import new_run_id, run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.data.dropping import drop
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.privacy.erasure import erase, readmit
from patternops_core.services.project.definitions import open_project
from tests.support.project import MASK_KEY

ADA, BOB = "ada@people.example", "bob@people.example"


def erase_ada(project, column="email"):
    return erase(open_project(project.root, None), column, [ADA], dry_run=False)


def test_later_batches_skip_the_person_and_count_the_rows(project):
    project.write("a.csv", f"id,email\n1,{ADA}\n2,{BOB}\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {id: integer, email: text}}")
    project.complete()
    erase_ada(project, "p.s.email")
    project.write("a.csv", f"id,email\n1, {ADA.upper()}\n2,{BOB}\nx,{ADA}\n{ADA},4,shifted\n5,\n")
    project.write("b.csv", f"id,mail\n1,{ADA}\n2,{BOB}\n")
    project.pipeline("""
        t: {was: s, acquire: {object: b.csv}, columns: {id: integer, mail: {type: text, was: email}}}
        later: {acquire: {object: a.csv}, columns: {id: integer, who: {type: text, source: email, mask: hash}}}
        plain: {acquire: {object: a.csv}, columns: {id: integer, email: text}}
    """)

    results = project.complete()

    assert results["plain"].tally == "5 read, 2 written, 1 quarantined, 2 skipped"
    assert "skipped 2 rows of erased people" in results["later"].warnings[0]
    project.pipeline("t: {acquire: {object: b.csv}, columns: {id: integer, mail: text}}")
    assert project.complete()["t"].rows_skipped == 1
    assert project.files_holding([ADA, ADA.upper()], ["a.csv", "b.csv"]) == []


@pytest.mark.parametrize("first_key", [MASK_KEY, ""])
def test_the_list_outlasts_a_drop_and_a_change_of_key_until_the_person_is_readmitted(
    project, monkeypatch, first_key
):
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", first_key)
    project.write("a.csv", f"email\n{ADA}\n{BOB}\n")
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.complete()
    erase_ada(project)
    drop(workspace := open_project(project.root, None), "p", dry_run=False)
    list(maintain(workspace, timedelta()))
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", "another-key-altogether")
    if first_key:
        assert "PATTERNOPS_FORMER_MASK_KEY" in project.error()
        with monkeypatch.context() as patch:
            patch.setenv("PATTERNOPS_FORMER_MASK_KEY", first_key)
            project.complete()

    assert project.complete()["s"].rows_skipped == 1
    assert readmit(workspace, "email", [ADA, BOB], dry_run=False) == 1
    assert project.complete()["s"].rows_written == 2


def test_derived_rows_go_at_once_and_totals_at_the_next_run(project):
    project.pipeline("""
        s: {acquire: {object: a.csv}, columns: {email: text}}
        names: {transform: "select id, upper(name) as name from s", write: append, checks: {ok: id > 1}}
        deeper: {transform: "select id, name || '!' as name from names", write: {mode: merge, key: id}}
        headers: {transform: "select 'To: <' || upper(email) || '>' as line from s", write: append}
        everyone: {transform: "select string_agg(name, ' ') as names from s"}
        archive: {transform: "select length(name) as letters from s", write: append}
    """)
    # The same id is someone else's in the other batch.
    for rows in (f"1,{ADA},Quill\n2,n{ADA},Nada\n", f"1,{BOB},Bob\n2,n{ADA},Nada\n3,{ADA},Quill\n"):
        project.write("a.csv", f"id,email,name\n{rows}")
        project.complete()

    report = erase_ada(project)

    assert project.column("select distinct name from p.names") == ["NADA"]
    assert project.column("select name from p.names__quarantine") == ["BOB"]
    assert project.column("select name from p.deeper") == ["NADA!"]
    assert project.column("select count(*) from p.headers") == [3]
    assert {
        each.place: each.why.rpartition("; ")[2] for each in report.unreached if each.kind == "dataset"
    } == {
        "p.archive": "erase by another column, or run it with `--full-refresh`",
        "p.everyone": "its next run rebuilds it",
        "p.headers": "erase by another column, or run it with `--full-refresh`",
    }
    project.complete(stages=["everyone"])
    assert project.files_holding(["Quill", "QUILL", f"<{ADA.upper()}"], ["a.csv"]) == []


@pytest.mark.parametrize(
    ("write", "copied"), [("{mode: merge, key: id}", "o.id"), ("append", "o.id"), ("append", "o.id + 0")]
)
def test_the_run_after_an_erasure_changes_other_peoples_joined_rows_only_with_consent(project, write, copied):
    project.write("in/1.csv", f"id,email,sku\n1,{ADA},A\n2,{BOB},A\n3,{BOB},B\n")
    project.write("prices.csv", "sku,price\nA,10\nB,5\n")
    project.pipeline(f"""
        o: {{acquire: {{object: in/*.csv, incremental: files}}, write: {write}}}
        prices: {{acquire: {{object: prices.csv}}}}
        s:
          transform: {{sql: "select {copied} as id, price from o join prices using (sku)", incremental: {{changes: o}}}}
          write: {{mode: merge, key: id}}
    """)
    project.complete()
    project.write("prices.csv", "sku,price\nA,99\n")
    erase_ada(project)

    if copied == "o.id":
        project.complete()
        assert project.rows("select id, price from p.s order by id") == [(2, 10), (3, 5)]
    else:
        assert "today's `p.prices`" in project.error()
        run_locally(project.plan(), RunRequest(run_id=new_run_id(), stages=["s"], consent=Consent(yes=True)))
        assert project.rows("select id, price from p.s") == [(2, 99)]


def test_an_id_is_kept_out_of_its_own_table_of_a_source_only(project):
    project.write("x.json", '{"customers": [{"id": 1}, {"id": 2}], "orders": [{"id": 1}]}')
    stage = "%s: {acquire: {object: x.json, read: {records: %s}}}\n"
    project.pipeline(stage % ("customers", "customers"))
    project.complete()
    erase(open_project(project.root, None), "p.customers.id", ["1"], dry_run=False)
    project.pipeline(stage % ("again", "customers") + stage % ("orders", "orders"))

    assert {name: each.rows_skipped for name, each in project.complete().items()} == {"again": 1, "orders": 0}


def test_a_join_loses_the_persons_rows_and_no_others(project):
    project.write("a.csv", f"id,email,plan,boss\n1,{ADA},gold,\n2,{BOB},free,1\n")
    project.write("t.csv", f"tid,pid,plan,email\n1,1,gold,\n2,2,gold,{BOB}\n")
    project.pipeline("""
        a: {acquire: {object: a.csv}}
        t: {acquire: {object: t.csv}}
        plans: {transform: "select tid, a.plan from t join a using (plan)", write: append}
        named: {transform: "select tid, t.email, a.id from t join a on pid = a.id", write: {mode: merge, key: tid}}
        unlinked: {transform: "select t.email, a.plan from t join a on pid = a.id", write: append}
        staff:
          transform: select e.id, e.email, m.email as boss_email from a e left join a m on e.boss = m.id
          write: append
        bosses: {transform: "select id, boss_email from staff"}
    """)
    project.complete()

    report = erase_ada(project)

    assert project.column("select tid from p.plans order by 1") == [1, 2]
    assert project.column("select tid from p.named") == [2]
    assert project.column("select id from p.staff") == project.column("select id from p.bosses") == [2]
    assert {each.place for each in report.unreached if each.kind != "source"} == {
        "p.plans",
        "p.unlinked",
        "p.staff.boss_email",
        "p.bosses.boss_email",
    }
    erase_ada(project, "p.staff.boss_email")
    assert project.column("from p.staff") == project.column("from p.bosses") == []


@pytest.mark.parametrize(("key", "mask"), [("id", ""), ("[shop, id]", ", mask: hash")])
def test_an_older_row_of_an_erased_key_stays_out_until_the_person_is_readmitted(project, key, mask):
    project.pipeline(f"""
        s:
          acquire: {{object: in/*.csv, incremental: files}}
          columns: {{id: {{type: integer{mask}}}, email: text}}
          write: {{mode: merge, key: {key}, order_by: day}}
        other: {{acquire: {{object: b.csv}}, write: {{mode: merge, key: id}}}}
    """)
    project.write("b.csv", "id\n1\n")
    project.write("in/1.csv", f"day,shop,id,email\n1,x,1,old@people.example\n1,x,2,{BOB}\n")
    project.write("in/2.csv", f"day,shop,id,email\n2,x,1,{ADA}\n")
    project.complete()
    erase_ada(project)
    drop(workspace := open_project(project.root, None), "p", dry_run=False)

    assert project.complete()["other"].rows_written == 1
    assert project.column("select email from p.s") == [BOB]
    assert readmit(workspace, "email", [ADA], dry_run=False) == 1
    project.write("in/3.csv", f"day,shop,id,email\n3,x,1,{ADA}\n")
    assert project.complete()["s"].rows_written == 1


def test_an_erased_child_row_is_not_made_again_and_its_parent_is_reported(project):
    project.write("a.jsonl", f'{{"id": 1, "lines": [{{"to": "{ADA}"}}, {{"to": "{BOB}"}}]}}')
    project.pipeline("""
        s: {acquire: {object: a.jsonl}}
        lines: {transform: "select s.id, e.value->>'to' as email from s, json_each(lines) e"}
    """)
    project.complete()

    assert [each.place for each in erase_ada(project).unreached if each.kind == "column"] == ["p.s.lines"]
    assert project.complete()["lines"].rows_skipped == 1


def test_files_that_an_outside_compaction_wrote_go_too(project):
    project.pipeline("s: {acquire: {object: a.csv}, columns: {email: text}, write: append}")
    for email in (ADA, BOB, BOB):
        project.write("a.csv", f"email\n{email}\n")
        project.complete()
        DeltaTable(project.root / ".patternops/store/p/s").optimize.compact()
    list(maintain(open_project(project.root, None), timedelta()))

    erase_ada(project)

    assert project.files_holding([ADA]) == []
    assert project.column("from p.s") == [BOB, BOB]


def test_a_run_that_read_its_rows_before_the_erasure_reads_them_again(project, monkeypatch):
    project.write("a.csv", f"email\n{ADA}\n{BOB}\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {email: text}}")
    project.complete()
    commit = lifecycle.commit

    def overtaken(*arguments):
        monkeypatch.setattr(lifecycle, "commit", commit)
        erase_ada(project)
        return commit(*arguments)

    monkeypatch.setattr(lifecycle, "commit", overtaken)

    assert project.complete(force=True)["s"].attempts == 2
    assert project.files_holding([ADA], ["a.csv"]) == []
