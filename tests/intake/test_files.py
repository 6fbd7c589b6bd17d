import csv
import gzip
import io
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.contracts.connection import Reading
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.reading import Read
from patternops_core.toolkit.formats import text
from patternops_core.toolkit.formats.readers import open_file


def acquire(project, object_, more=""):
    project.pipeline(
        f"s:\n  acquire: {{object: '{object_}'{more}}}\n  policy: {{quarantine: {{limit: 100%}}}}"
    )
    return project.complete()["s"]


cells = st.sampled_from(["", "a", " ", 'say "hi"', "two\nlines", "crlf\r\nhere", "cr\r", "a,b", "é😀", '"'])


@settings(max_examples=200)
@given(
    rows=st.lists(st.lists(cells, max_size=5), max_size=12),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    block=st.integers(8, 60),
    ended=st.booleans(),
)
def test_csv_records_and_lines_match_pythons_reader_wherever_blocks_are_cut(
    tmp_path_factory, rows, newline, block, ended
):
    def spelt(cell):
        return '"' + cell.replace('"', '""') + '"' if set(cell) & set('",\r\n') else cell

    content = newline.join(",".join(map(spelt, row)) for row in [list("abc"), *rows]) + newline * ended
    path = tmp_path_factory.getbasetemp() / "cut.csv"
    path.write_bytes(content.encode())
    reader, expected, line = csv.reader(io.StringIO(content, newline="")), [], 1
    line_ends, narrowest = len(re.findall("\r\n|\r|\n", content)), 3
    for row in reader:
        if "".join(row).strip() and line > 1:
            padded = [cell or None for cell in [*row, "", "", ""][:3]]
            is_cut = line + len(re.findall("\r\n|\r|\n", ",".join(row))) > line_ends and len(row) < narrowest
            expected.append((*padded, f"f.csv:{line}", is_cut or bool("".join(row[3:]).strip()), False))
            narrowest = min(narrowest, len(row))
        line = reader.line_num + 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        read = Read(delimiter=",", quote='"', header_row=1, first_data_row=2, footer_rows=0)
        reading = Reading(acquire=Acquire(object="f.csv", read=read), scratch=path.parent)
        batches = list(
            open_file(lambda: path.open("rb"), "f.csv", reading).read(dict.fromkeys(range(3)), print)
        )

    assert [tuple(record.values()) for batch in batches for record in batch.to_pylist()] == expected


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", b"ID,Full Name\r\n1,Zo\xc3\xab\n2,\r\n", ""),
        ("a.csv", '\n id ;full-name\n1;Zoë\n\n;\n2;""'.encode("utf-8-sig"), ""),
        ("a.tsv", "id\tfullName\n1\tZoë\n2\t\n".encode("utf-16"), ""),
        (
            "a.dat",
            "id:full_name\n1:Zoë\n2:-\n".encode("cp1252"),
            ", read: {format: csv, delimiter: ':', encoding: cp1252, nulls: '-'}",
        ),
        ("a.CSV.gz", gzip.compress("id|full_name\n1|Zoë\n2\n".encode(), mtime=0), ""),
        ("a[1].jsonl", b'{"id": 1, "Full Name": "Zo\\u00eb"}\r\n\n{"id": 2}', ""),
    ],
)
def test_formats_of_one_table_read_alike(project, name, content, options):
    project.write(name, content)

    acquire(project, name, options)

    assert project.records("from p.s") == [{"id": 1, "full_name": "Zoë"}, {"id": 2, "full_name": None}]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", b'id,note\n1,ok\n2,"open\n3,hidden\n', "opens at `a.csv:3` is never closed"),
        ("a.csv", b"id,note\n1,ok\n2,Wa\xb3\xeasa\n", "not UTF-8 at line 3"),
        ("a.csv.gz", gzip.compress(b"id\n" + b"12345\n" * 1000, mtime=0)[:-20], "cut short"),
        (
            "a.csv",
            b'id,t,n\n0,"a\nb",1\n1,"Weird,5\n2,ok,6\n3,The "Best",7\n',
            "opens at `a.csv:4` is closed in the middle",
        ),
        ("a.parquet", b"id\n1\n", "is not Parquet"),
        ("a.jsonl", b'{"id": 1},\n{"id": 2},', "no line"),
        ("a.bin", b"id\n1\n", "`read.format`"),
    ],
)
def test_a_file_that_cannot_be_read_whole_fails_at_once_with_the_cause(project, name, content, expected):
    project.write(name, content)
    project.pipeline(f"s: {{acquire: {{object: {name}}}}}")

    assert expected in project.error()
    assert project.waits == []


def test_a_parquet_decimal_of_76_digits_is_read_where_its_values_fit(project):
    values = [Decimal("1.234"), Decimal(0), Decimal("1e-7"), Decimal(10) ** 37, None]
    table = pa.table({"n": range(5), "v": pa.array(values, pa.decimal256(76, 38))})
    pq.write_table(table, project.root / "a.parquet")
    project.pipeline("s: {acquire: {object: a.parquet, read: {decimal: ','}}, columns: {v: 'decimal(20,7)'}}")

    assert project.complete()["s"].rows_quarantined == 1
    assert project.column("select v from p.s order by n") == [*values[:3], None]


def test_a_missing_file_is_waited_for_and_then_named(project):
    project.pipeline("s: {acquire: {object: 'in/*.csv'}}")

    assert "no file matches `in/*.csv`" in project.error()
    assert project.waits == [2, 4, 8]


def test_a_missing_column_names_itself_the_file_and_what_was_found(project):
    project.write("a.csv", "id,paid\n1,2\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {id: integer, paid_on: date}}")

    assert "`a.csv` lacks the declared column `paid_on`; it has `id`, `paid`" in project.error()


def test_other_columns_are_kept_under_distinct_names_dropped_or_refused(project):
    project.write("a.csv", "id,Größe (cm),,2024,x,X,_run_id,VendorID\n1,2,3,4,5,6,7,8\n")
    stage = "s: {acquire: {object: a.csv}, columns: {key: {type: integer, source: ID}}, other_columns: %s}"

    project.pipeline(stage % "keep")
    names = [each.name for each in project.complete()["s"].columns]
    assert names == ["key", "grosse_cm", "column_3", "column_2024", "x", "x_2", "run_id", "vendor_id"]
    project.pipeline(stage % "drop")
    assert [each.name for each in project.complete()["s"].columns] == ["key"]
    project.pipeline(stage % "fail")
    assert "has undeclared columns" in project.error()


def test_files_of_one_batch_may_differ_in_format_and_columns(project):
    project.write("in/1.csv", "id,day\n1,2024-01-01\n")
    project.write("in/2.jsonl", '{"day": "2024-01-02", "ID": 2, "extra": true}\n')
    pq.write_table(
        pa.table({"id": pa.array([3], pa.int16()), "day": [date(2024, 1, 3)]}), project.root / "in/3.parquet"
    )
    project.write("in/4.csv", "")
    project.write("in/_SUCCESS", "")
    project.write("in/.5.csv", "id\n5\n")

    result = acquire(project, "in/*")

    assert project.rows("select *, _source from p.s order by id") == [
        (1, date(2024, 1, 1), None, "in/1.csv:2"),
        (2, date(2024, 1, 2), True, "in/2.jsonl:1"),
        (3, date(2024, 1, 3), None, "in/3.parquet"),
    ]
    assert result.warnings == ("`in/4.csv` is empty",)


def test_json_lines_keep_their_digits_and_hold_what_is_no_record(project):
    first = '{"n": 12345678901234567890.10, "zip": "007", "a/b": {"x": [0.10, "1.5"]}, "t": "say \\"2.50\\""}'
    project.write(
        "a.jsonl",
        "\n".join(
            [
                first,
                "[1]",
                '{"n": ',
                '{"n": 1, "zip": "12", "a/b": "x"}',
                '{"t": ' + "[" * 9999 + "]" * 9999 + "}",
            ]
        ),
    )

    acquire(project, "a.jsonl")

    assert project.rows("from p.s") == [
        (Decimal("12345678901234567890.10"), "007", '{"x":[0.10,"1.5"]}', 'say "2.50"'),
        (1, "12", '"x"', None),
    ]
    assert project.rows("select _source, _reasons from p.s__quarantine") == [
        (f"a.jsonl:{n}", ["malformed"]) for n in (2, 3, 5)
    ]


def test_parquet_keeps_its_types_and_is_not_rounded_into_declared_ones(project):
    table = pa.table(
        {
            "n": [1.0, 1.5],
            "code": pa.array(["12", "13"]).dictionary_encode(),
            "at": pa.array([0, 0], pa.timestamp("ns", "Asia/Tokyo")),
            "nested": [{"a": [1]}, None],
            "raw": [b"text", b"text"],
        }
    )
    pq.write_table(table, project.root / "a.parquet")
    project.pipeline("s: {acquire: {object: a.parquet}, columns: {n: integer, raw: text}}")

    project.complete()

    assert project.rows("from p.s") == [(1, "12", datetime(1970, 1, 1, tzinfo=UTC), '{"a":[1]}', "text")]
    assert project.rows("select n, _reasons from p.s__quarantine") == [("1.5", ["n.type"])]


@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.csv.gz", "a.jsonl.zst", "finance.daily"]
)
def test_what_is_published_is_acquired_back_equal(project, name):
    columns = (
        "{t: text, d: 'decimal(30,2)', f: float, b: boolean, i: timestamp, l: datetime, j: json, n: integer}"
    )
    project.pipeline(
        f"""
        s:
          transform: |
            select 'a,"b"\t' || chr(10) || 'é' as t, 1234567890123456789012.10 as d, 0.1::double as f, true as b,
                   timestamptz '2024-01-01 08:00:00.5+02' as i, timestamp '2024-01-01' as l, [1] as j, null::int as n
        out: {{publish: {{dataset: s, object: out/{name}}}}}
        back: {{acquire: {{object: "./out/*"}}, after: out, columns: {columns}}}
        """,
        header="schedule: {timezone: Asia/Tokyo}",
    )

    project.complete()

    assert project.records("from p.back") == project.records("from p.s")
    assert len(list((project.root / "out").iterdir())) == 1


def test_a_published_file_keeps_the_order_of_its_sql(project):
    project.pipeline("""
        s: {transform: "select unnest(range(300000)) as n order by n desc"}
        out: {publish: {dataset: s, object: a.jsonl}}
    """)

    assert project.complete()["out"].rows_written == 300_000
    lines = (project.root / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["n"] for line in lines] == list(reversed(range(300_000)))


@pytest.mark.parametrize("repeated", [False, True])
def test_batches_of_long_parquet_cells_are_sized_by_bytes(tmp_path, repeated):
    cells = ["x" * 100_000] * 500 if repeated else ["", *(f"{n:0100000}" * (n > 20) for n in range(499))]
    pq.write_table(pa.table({"body": cells}), path := tmp_path / "a.parquet")
    reading = Reading(acquire=Acquire(object=path.name), scratch=tmp_path)
    batches = list(open_file(lambda: path.open("rb"), path.name, reading).read({0: None}, print))
    assert sum(map(len, batches)) == 500
    assert max(batch.nbytes for batch in batches) < 5 * text.BLOCK_BYTES


@pytest.mark.parametrize("pattern", ["in/*.csv", "in/*.CSV", "in/?.csv", "**/[ab].csv"])
def test_a_pattern_matches_an_ending_in_any_case(project, pattern):
    for number, name in enumerate(["a.csv", "b.CSV", "c.csvx"]):
        project.write(f"in/{name}", f"id\n{number}\n")
    project.pipeline(f"s: {{acquire: {{object: '{pattern}', incremental: files}}}}")

    project.complete()

    assert project.column("select id from p.s order by id") == [0, 1]


def test_a_compressed_ending_matches_in_any_case(project):
    project.write("in/A.CSV.GZ", gzip.compress(b"id\n1\n"))
    project.pipeline("s: {acquire: {object: 'in/*.csv.gz'}}")

    assert project.complete()["s"].rows_written == 1


def test_a_pipeline_may_not_publish_what_it_would_read_in_another_case(project):
    project.pipeline("s: {acquire: {object: 'in/*.CSV'}}\nout: {publish: {dataset: s, object: in/all.csv}}")

    (problem,) = project.problems()

    assert problem.startswith("4:")


def test_a_window_without_a_file_is_named(project):
    project.pipeline(
        "s: {acquire: {object: 'in/*/a.csv', partition: {column: day}}}",
        header="schedule: {cron: '@daily', window: day, timezone: Europe/Berlin}",
    )

    assert "for this window (from 2026-03-04 00:00) " in project.error(window="2026-03-04")
