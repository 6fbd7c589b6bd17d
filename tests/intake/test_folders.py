"""What a pattern finds in a folder: temporary files, `key=value` folders, tables' files and zips."""

import zipfile
from datetime import date

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from patternops_core.toolkit.formats import bundle


def pack(project, members, name="a.zip"):
    with zipfile.ZipFile(project.root / name, "w", zipfile.ZIP_DEFLATED) as target:
        for member, content in members.items():
            target.writestr(member, content)


def test_uncommitted_attempts_and_lock_files_are_passed_over(project):
    for number, name in enumerate(["a.csv", "_old/a.csv", "_temporary/0/a.csv", "~$a.csv"]):
        project.write(f"in/{name}", f"id\n{number}\n")
    project.pipeline("s: {acquire: {object: 'in/**/*.csv'}}")

    project.complete()

    assert project.column("select id from p.s order by id") == [0, 1]


def test_folders_of_a_key_and_a_value_become_columns(project):
    project.pipeline("s: {acquire: {object: 'in/**/*.csv', incremental: files}}")
    project.write("in/city=New%20York/day=2025-12-31/month=12/id=9/a.csv", "id\n1\n")
    project.complete()
    project.write("in/city=__HIVE_DEFAULT_PARTITION__/day=2026-01-01/month=01/a.csv", "id\n2\n")
    project.complete()

    assert project.rows("from p.s order by id") == [
        (1, "New York", date(2025, 12, 31), 12),
        (2, None, date(2026, 1, 1), 1),
    ]


@pytest.mark.parametrize("pattern", ["t/*/*.parquet", "**/*.parquet"])
def test_a_delta_table_is_not_read_as_loose_files(project, pattern):
    for value in (1, 2):
        table = pa.table({"k": ["a"], "n": [value]})
        write_deltalake(project.root / "t", table, mode="overwrite", partition_by=["k"])
    project.pipeline(f"s: {{acquire: {{object: '{pattern}'}}}}")

    assert "`t` holds a table in the Delta format" in project.error()


def test_a_zip_is_read_as_one_file_of_its_tables_pieces(project):
    project.pipeline("s: {acquire: {object: '*.zip', incremental: files}}")
    pack(project, {"x/1.csv": "id,n\n1,5\n", "README.txt": "hi", "__MACOSX/x/._1.csv": "\0"})
    project.complete()
    assert project.rows("select *, _source from p.s") == [(1, 5, "a.zip:2")]

    pack(project, {"1.csv": "id,n\n1,6\n", "2.jsonl": '{"N": 7, "id": 2}'})
    project.complete()
    assert project.rows("select *, _source from p.s") == [(1, 6, "a.zip:1.2"), (2, 7, "a.zip:2.1")]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"1.csv": "id\n1\n", "2.csv": "name\nJo\n"}, "`a.zip/2.csv` has other columns"),
        ({"1.csv": "id\n" + "1\n" * 500_000}, "unpacks to over the limit"),
        ({"b.zip": "x"}, "holds another zip"),
        ({"1.csv": "id\n1\n", "2.txt": "id\n2\n"}, "`read.format`"),
        (None, "is no zip file"),
    ],
)
def test_a_zip_that_cannot_be_read_whole_names_the_cause(project, monkeypatch, members, expected):
    monkeypatch.setattr(bundle, "FREE_BYTES", 1000)
    if members:
        pack(project, members)
    else:
        project.write("a.zip", "id\n1\n")
    project.pipeline("s: {acquire: {object: a.zip}}")

    assert expected in project.error()


@pytest.mark.parametrize("name", ["a (1).csv", "a(2).csv", "a - Copy.csv", "a copy 2.csv", "Copy of a.csv"])
def test_a_second_download_of_a_file_is_refused_unless_it_differs(project, name):
    project.pipeline("s: {acquire: {object: 'in/*.csv', incremental: files}}")
    for each in ("a.csv", "b.csv", name):
        project.write(f"in/{each}", "n\n1\n")
    assert f"`in/{name}` is a copy of `in/a.csv`" in project.error()
    project.write(f"in/{name}", "n\n2\n")
    assert project.complete()["s"].rows_written == 3
