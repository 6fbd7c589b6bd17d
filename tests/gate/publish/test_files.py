"""Split, compressed and xlsx files."""

import gzip
import json
import tracemalloc
import zipfile
from datetime import date, datetime
from itertools import count
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from patternops_core.contracts.connection import Split
from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Publish
from patternops_core.gate.publish import split
from patternops_core.providers.files.connection import FilesConnection
from patternops_core.providers.files.split import SplitFiles, finished_files
from patternops_core.toolkit.formats import workbook_writer
from patternops_core.toolkit.storage.local import LocalFolder
from tests.support import processes

OUT = "out: {publish: {dataset: s, object: '%s', split_by: %s}}"
ONCE = "policy: {retry: {max: 0}}"
BY_K = OUT % ("out/k={k}/a.csv", "k")


def given(project, *values, out=BY_K):
    rows = ", ".join(
        "({}, {})".format(at, "null" if each is None else f"'{each}'") for at, each in enumerate(values)
    )
    sql = (
        f"select id, k::text as k from (values {rows}) t(id, k) order by id"
        if values
        else "select 1 as id, 'a' as k where false"
    )
    project.pipeline(
        f"s: {{transform: {json.dumps(sql, ensure_ascii=False)}, write: {{mode: replace, allow_empty: true}}}}\n{out}"
    )


def shown(project):
    folder = project.root / "out"
    files = (each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    return {str(each): (folder / each).read_text() for each in files if each.parts[0][0] != "."}


def test_each_value_has_a_file_of_its_own_within_its_segment_and_none_lingers(project):
    project.write("out/k=theirs/a.csv", "not ours")
    given(project, "a", "../../x", "a", None, "", "..", "_é *%2F.")

    assert project.complete()["out"].rows_written == 7

    names = [
        "%2E.%2F..%2Fx",
        "%2E%2E",
        "%5Fé %2A%252F%2E",
        "(empty)",
        "__HIVE_DEFAULT_PARTITION__",
        "a",
        "theirs",
    ]
    assert shown(project).keys() == {"_SUCCESS", *(f"k={name}/a.csv" for name in names)}
    assert shown(project)["k=a/a.csv"] == "id,k\n0,a\n2,a\n"
    given(project, "b")
    project.complete()
    assert shown(project) == {"_SUCCESS": "", "k=b/a.csv": "id,k\n0,b\n", "k=theirs/a.csv": "not ours"}
    given(project)
    project.complete()
    assert sorted(each.name for each in (project.root / "out").iterdir()) == [
        ".patternops-split",
        "_SUCCESS",
        "k=theirs",
    ]


def test_a_kill_leaves_the_old_files_or_a_flag_and_the_next_run_tidies_up(project):
    given(project, "a", "b")
    project.complete()
    before = shown(project)
    given(project, "b", "c")
    project.pipeline("s: {acquire: {object: 'out/*/*.csv'}}", name="reader", header=ONCE)

    processes.killed(
        project.root, "patternops_core.providers.files.connection:write_file", "after", "run", "p.yaml"
    )
    assert shown(project) == before

    processes.killed(
        project.root, "patternops_core.toolkit.storage.local:LocalFolder.move", "after", "run", "p.yaml"
    )
    assert "_SUCCESS" not in shown(project)
    for pattern in ("out/*/*.csv", "out/k=b/*.csv", "**/a.csv", "o*/k=b/a.csv"):
        project.pipeline(f"s: {{acquire: {{object: '{pattern}'}}}}", name="other", header=ONCE)
        assert "being replaced, or that was cut short" in project.error(name="other")
    project.write("out/in/own.tsv", "n\n1\n")
    project.pipeline("s: {acquire: {object: 'out/in/*.tsv'}}", name="other")
    project.complete("other")
    (project.root / "out/in/own.tsv").unlink()

    given(project, "d")
    project.complete()
    assert shown(project) == {"_SUCCESS": "", "k=d/a.csv": "id,k\n0,d\n"}
    assert len(list((project.root / "out/.patternops-split").iterdir())) == 1
    assert project.complete("reader")["s"].rows_read == 1


def test_a_listing_from_the_middle_of_a_move_that_has_ended_is_not_read(project, monkeypatch):
    given(project, "a", "b")
    project.complete()
    folder, files, calls = LocalFolder(project.root), LocalFolder.files, count()
    monkeypatch.setattr(LocalFolder, "files", lambda *given: files(*given)[: None if next(calls) else 1])

    with pytest.raises(TransientError, match="replaced while they were listed"):
        finished_files(folder, "out/*/*.csv")


def test_a_reader_waits_through_any_connection_and_only_for_the_files_that_move(project):
    project.write("patternops.yaml", "profiles: {a: {connections: {c: {type: files, path: out}}}}")
    given(
        project,
        "a",
        "b",
        out="out: {publish: {dataset: s, to: c, object: '{k}.csv', split_by: k}}\n"
        "beside: {publish: {dataset: s, object: 'out/{k}.tsv', split_by: k}}",
    )
    project.complete()

    move = "patternops_core.toolkit.storage.local:LocalFolder.move"
    processes.killed(project.root, move, "after", "run", "p.yaml", "--stage", "out")

    project.pipeline("s: {acquire: {object: 'out/*.csv'}}", name="reader", header=ONCE)
    assert "being replaced" in project.error(name="reader")
    project.pipeline("s: {acquire: {object: 'out/*.tsv'}}", name="reader", header=ONCE)
    assert project.complete("reader")["s"].rows_read == 2
    given(project, "b", out=OUT % ("./out/{k}.csv", "k"))
    project.complete()
    assert shown(project).keys() == {"_SUCCESS", "b.csv", "a.tsv", "b.tsv"}


def test_files_that_are_replaced_after_the_listing_are_not_mixed_with_the_old(project, monkeypatch):
    given(project, "a", "b")
    project.complete()
    given(project, "b", "a")
    project.pipeline("s: {acquire: {object: 'out/*/*.csv'}}", name="reader", header=ONCE)
    open_ = LocalFolder.open

    def publish_first(self, entry):
        if entry.name == "out/k=b/a.csv":
            monkeypatch.setattr(LocalFolder, "open", open_)
            project.cli("run", "p.yaml")
        return open_(self, entry)

    monkeypatch.setattr(LocalFolder, "open", publish_first)

    assert "replaced while they were read" in project.error(name="reader")


@pytest.mark.parametrize("step", ["draft", "flag"])
def test_a_run_that_another_overtakes_leaves_no_flag_for_good(project, monkeypatch, step):
    folder = LocalFolder(project.root)
    rival = Split(files={}, stage="p.out", template="out/k={k}/a.csv", full_refresh=False)
    given(project, "a", "b")
    replace, seen = LocalFolder.replace, []

    def overtake():
        if not seen:
            seen.append(step)
            SplitFiles(folder, rival.template, rival).replace([], None)

    def flag_late(self, name, content):
        if name.endswith(".moving"):
            overtake()
        replace(self, name, content)

    def write_late(self, name, *rest):
        if name == "out/k=b/a.csv":
            overtake()
        return write(self, name, *rest)

    write = FilesConnection._write
    if step == "flag":
        monkeypatch.setattr(LocalFolder, "replace", flag_late)
    else:
        monkeypatch.setattr(FilesConnection, "_write", write_late)

    assert project.complete()["out"].attempts == 2

    assert shown(project).keys() == {"_SUCCESS", "k=a/a.csv", "k=b/a.csv"}
    assert len(list((project.root / "out/.patternops-split").iterdir())) == 1


def test_two_stages_share_a_folder_but_no_file(project):
    project.pipeline(
        's: {transform: "select * from (values (1, null), (null, 2)) t(a, b)"}\n'
        "by_a: {publish: {dataset: s, object: 'out/{a}.csv', split_by: a}}\n"
        "by_b: {publish: {dataset: s, object: 'out/{b}.csv', split_by: b}, after: by_a}"
    )

    for _ in range(2):
        assert "another stage" in project.error("by_b")
        assert shown(project) == {"_SUCCESS": "", "1.csv": "a,b\n1,\n", "(null).csv": "a,b\n,2\n"}

    project.write("p.yaml", (project.root / "p.yaml").read_text().replace("out/{b}", "out/b_{b}"))
    project.complete()
    assert len(shown(project)) == 5


@pytest.mark.parametrize("publish", ["object: 'out/by_{k}.csv', split_by: k", "object: out/by_a.csv"])
def test_a_renamed_stage_knows_the_files_of_its_earlier_object(project, publish):
    given(project, "a", out=OUT % ("out/{k}.csv", "k"))
    project.complete()
    given(project, "a", out=f"sent: {{was: out, publish: {{dataset: s, {publish}}}}}")

    assert "earlier `object`" in project.error("sent")

    project.cli("run", "p.yaml", "--stage", "sent", "--full-refresh")
    assert shown(project).keys() == {"_SUCCESS", "by_a.csv"}


def test_a_new_default_format_is_a_new_object(project):
    profile = "profiles: {a: {connections: {c: {type: files, path: out, format: %s}}}}"
    given(project, "a", out="out: {publish: {dataset: s, to: c, object: '{k}', split_by: k}}")
    project.write("patternops.yaml", profile % "csv")
    project.complete()

    project.write("patternops.yaml", profile % "tsv")

    assert "earlier `object`" in project.error("out")


def test_what_cannot_be_split_changes_nothing(project, monkeypatch):
    monkeypatch.setattr(split, "MOST_FILES", 2)
    given(project, "a")
    project.complete()
    before = shown(project)

    for values, message in [
        ("aA", "but for letter case"),
        ("abc", "over 2 files"),
        (["é" * 130], "over 240 bytes"),
    ]:
        given(project, *values)
        assert message in project.error("out")
    given(project, "a", out=OUT % ("out/{k}.csv", "k"))
    assert "earlier `object`" in project.error("out")
    assert shown(project) == before

    project.cli("run", "p.yaml", "--stage", "out", "--full-refresh")
    assert shown(project).keys() == {"_SUCCESS", "a.csv"}
    (record,) = (project.root / "out/.patternops-split").iterdir()
    record.write_text('["../p.yaml"]')
    assert "is damaged" in project.error("out", force=True)


def test_rows_keep_their_order_and_memory_does_not_grow_with_the_batches(tmp_path):
    attempt = SimpleNamespace(scratch=tmp_path, named_values=dict, zone="UTC", check_deadline=lambda: None)
    publish = Publish(dataset="s", object="{k}.csv", split_by=["k"])

    def held(batches):
        table = pa.table({"k": list(range(100)) * batches, "n": range(100 * batches)})
        tracemalloc.start()
        with split.split_rows(attempt, publish, Rows(table.schema, lambda: table.to_batches(100))) as files:
            size = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            (batch,) = files["7.csv"].open()
        assert batch["n"].to_pylist() == list(range(7, 100 * batches, 100))
        return size

    held(1)  # It loads what it needs.
    assert held(40) < held(2) + 50_000


def test_one_file_does_not_join_the_split_ones_before_it(project):
    given(project, "a", "b", out=OUT % ("out/{k}.csv", "k"))
    project.complete()
    given(project, "a", "b", out="out: {publish: {dataset: s, object: out/all.csv}}")

    assert "earlier `object`" in project.error("out")
    project.cli("run", "p.yaml", "--stage", "out", "--full-refresh")
    project.complete(force=True)

    assert shown(project) == {"_SUCCESS": "", "all.csv": "id,k\n0,a\n1,b\n"}


def test_each_window_keeps_its_files_and_times_are_split_in_the_schedules_zone(project):
    project.pipeline(
        's: {transform: "select $window_start + to_hours(n) as t, 7 as n from (values (0), (13), (14)) v(n)"}\n'
        + OUT % ("out/{t:%H}/{n:03}_{window_start:%y%m%d}.csv", "[t, n]"),
        header="schedule: {window: day, timezone: Asia/Tokyo}",
    )

    for day in ("2026-03-02", "2026-03-01"):
        project.complete(window=day)

    assert shown(project).keys() == {
        "_SUCCESS",
        *(f"{hour}/007_26030{day}.csv" for hour in ("00", "13", "14") for day in (1, 2)),
    }


@pytest.mark.parametrize(
    ("stage", "object_", "message"),
    [
        ("transform: select 1 as k", "a.csv", "must say where `k` goes"),
        ("transform: select 1 as kk", "{k}.csv", "has no column `k`"),
        ("acquire: {object: in.tsv}, columns: {k: {type: text, mask: hash}}", "{k}.csv", "`k` is protected"),
        ("acquire: {object: in.tsv}, columns: {k: text}", "{k:%Y}.csv", "has no format"),
        ("transform: select $window_start as k", "{k}.csv", "would remove the files of the others"),
        ("transform: select 1 as k", "{k}.xlsx.zip", "only .csv, .tsv and .jsonl are compressed"),
    ],
)
def test_what_is_refused_at_validation(project, stage, object_, message):
    project.pipeline(f"s: {{{stage}}}\n" + OUT % (object_, "k"), header="schedule: {window: day}")

    (problem,) = project.problems()

    assert message in problem


def test_personal_data_names_no_file_even_where_the_connection_is_cleared(project):
    project.write(
        "patternops.yaml", "profiles: {a: {connections: {c: {type: files, path: out, cleared: [pii]}}}}"
    )
    project.write("in.csv", "k\n" + "".join(f"person{n}@example.com\n" for n in range(20)))
    project.pipeline(
        "s: {acquire: {object: in.csv}}\nout: {publish: {dataset: s, to: c, object: '{k}.csv', split_by: k}}"
    )

    assert "`k` is protected" in project.error("out")
    assert not (project.root / "out").exists()


def test_compressed_files_open_with_other_tools(project):
    given(
        project,
        "a",
        out="\n".join(
            f"{end}: {{publish: {{dataset: s, object: out/a.csv.{end}}}}}" for end in ("gz", "zip")
        ),
    )

    project.complete()

    assert gzip.decompress((project.root / "out/a.csv.gz").read_bytes()) == b"id,k\n0,a\n"
    with zipfile.ZipFile(project.root / "out/a.csv.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {"a.csv": b"id,k\n0,a\n"}


def test_in_a_workbook_text_stays_text_and_no_digit_is_lost(project):
    texts = [
        "=1+1",
        "{=A1}",
        "00742",
        "1e5",
        "http://a.invalid",
        " a\tb ",
        "<r><t>x</t></r>",
        "<r>&</r>",
        "#N/A",
        "TRUE",
    ]
    listed = ", ".join(f"'{each}'" for each in texts)
    project.write(
        "s.sql",
        f"""
        select t as "text", n, if(n = 1, 9007199254740993, 1) as long_id, 999999999999999 as short_id,
            12.50::decimal(9,2) as amount, 0.1234567890123456789::decimal(20,19) as exact, date '2024-02-29' as d,
            date '1899-12-31' as early, timestamptz '2024-01-01 10:00:00+02' as t, timestamp '2024-01-01 10:00:00.000001' as fine,
            'nan'::double as f, null::text as nothing, '<r>' || chr(1) || '_x0041_</r>' as escapes
        from (select unnest([{listed}]) as t, unnest(range(1, {len(texts) + 1})) as n) order by n
        """,
    )
    project.pipeline("s: {transform: {sql_file: s.sql}}\nout: {publish: {dataset: s, object: a.xlsx}}")

    assert project.complete()["out"].rows_written == len(texts)

    header, *rows = openpyxl.load_workbook(project.root / "a.xlsx").active.rows
    assert [each.value for each in header][:2] == ["text", "n"]
    assert [(row[0].value, row[0].data_type, row[0].hyperlink) for row in rows] == [
        (each, "s", None) for each in texts
    ]
    assert [each.value for each in rows[0][1:-1]] == [
        1, "9007199254740993", 999999999999999, 12.5, "0.1234567890123456789", datetime.combine(date(2024, 2, 29), datetime.min.time()),
        "1899-12-31", datetime.fromisoformat("2024-01-01T08:00"), "2024-01-01T10:00:00.000001", "nan", None,
    ]  # fmt: skip
    read_back = CalamineWorkbook.from_path(project.root / "a.xlsx").get_sheet_by_index(0).to_python()
    assert read_back[1][-1] == "<r>\x01_x0041_</r>"
    assert (rows[1][2].value, rows[0][3].number_format, rows[0][4].number_format) == ("1", "0", "0.00")


def test_what_a_sheet_cannot_hold_is_refused(project, monkeypatch):
    monkeypatch.setattr(workbook_writer, "MOST_ROWS", 1)
    out = "out: {publish: {dataset: s, object: a.xlsx}}"

    given(project, "a", "b", out=out)
    assert "at most 1 rows below its header; divide it with `split_by`" in project.error("out")
    project.pipeline(f"s: {{transform: \"select 1 as id, repeat('😀', 16384) as k\"}}\n{out}")
    assert "a value of `k` is longer than the 32,767 characters" in project.error("out")
    assert not (project.root / "a.xlsx").exists()
