import gzip
import io
import json
import random
import threading
from pathlib import Path
from urllib.parse import unquote

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.toolkit.formats import text
from patternops_core.toolkit.formats.writer import write_file
from patternops_core.toolkit.storage import objects, streams
from patternops_core.toolkit.storage.opening import open_folder
from patternops_core.toolkit.storage.options import CloudOptions
from patternops_core.toolkit.storage.s3 import S3Bucket
from tests.guarantees.test_kill_it_anywhere import killed
from tests.support.s3 import refusal

pytestmark = pytest.mark.s3

RECORDS = [{"id": 1, "name": "Zoë"}, {"id": 2, "name": "Al"}]
CSV = "id,name\n1,Zoë\n2,Al\n".encode()
ONCE = "policy: {retry: {max: 0}}"
# 20 MB in any format, so it goes up in several parts.
LARGE = "select n, sha256(cast(n as text)) as digest from (select unnest(range($n)) as n) t"
MANY = "300000"


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def xlsx(records):
    book = openpyxl.Workbook()
    for row in [list(records[0]), *(list(record.values()) for record in records)]:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("small", [1 << 20, 0], ids=["whole", "in ranges"])
def test_every_format_gives_the_same_rows_as_from_a_disk(project, bucket, monkeypatch, small):
    monkeypatch.setattr(streams, "_SMALL_BYTES", small)
    files = {
        "a b+%20é.csv": CSV,
        "a.csv.gz": gzip.compress(CSV),
        "a.tsv": CSV.replace(b",", b"\t"),
        "a.json": json.dumps(RECORDS).encode(),
        "a.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
        "a.parquet": parquet(RECORDS),
        "a.xlsx": xlsx(RECORDS),
        "empty.csv": b"",
    }
    for name, content in files.items():
        project.write(f"in/{name}", content)
        bucket.put(f"data/in/{name}", content)
    bucket.as_connection(project)
    project.pipeline("near: {acquire: {object: in/*}}\nfar: {acquire: {from: lake, object: in/*}}")

    project.complete()

    near, far = (
        project.records(f"select *, _source from p.{stage} order by all") for stage in ("near", "far")
    )
    assert (far, len(far)) == (near, 14)


def test_patterns_match_as_on_a_disk(project, bucket):
    names = [
        "a.csv",
        ".h.csv",
        "ab.csv",
        "A.csv",
        "d/a.csv",
        "d/.h.csv",
        "d/e/b.csv",
        "d/.e/c.csv",
        "dd/a.csv",
        "x.csv/y",
    ]
    for name in names:
        project.write(name, "")
        bucket.put(f"data/{name}", b"")
    for other in ("data/marker/", "data/d/", "data2/a.csv"):
        bucket.put(other, b"")
    site, options = Site(project.root, project.root), CloudOptions(s3=bucket.options)
    near, far = (open_folder(path, options, site) for path in (".", f"s3://{bucket.name}/data/"))

    for pattern in "* *.csv ** **/*.csv d/** d*/*.csv */*/* d/**/b.csv a?.csv [!a]*.csv .* d/.*/* ./d/*.csv **/e/** a** a.csv* d* d/e* */ no/* [".split():  # noqa: SIM905
        found = [sorted(entry.name for entry in folder.files(pattern)) for folder in (near, far)]
        assert found[0] == found[1], pattern


def folder_in(bucket, **options):
    return open_folder(
        f"s3://{bucket.name}/data", CloudOptions(s3=bucket.options | options), Site(Path(), Path())
    )


def test_a_listing_starts_and_ends_at_the_text_before_the_wildcard(bucket, s3_proxy):
    def with_more_pages(request):
        assert "start-after=data/m" in unquote(request.path)
        status, _, body = request.forward()
        more = b"<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>"
        return status, [], body.replace(b"<IsTruncated>false</IsTruncated>", more)

    for name in ("a.csv", "m1.csv", *(f"z{n}.csv" for n in range(60))):
        bucket.put(f"data/{name}", CSV)
    s3_proxy.answer = with_more_pages

    found = folder_in(bucket, endpoint=s3_proxy.endpoint).files("m*.csv")

    assert ([each.name for each in found], len(s3_proxy.seen)) == (["m1.csv"], 1)


def test_a_folder_is_removed_with_the_markers_that_other_writers_leave(bucket):
    for key in ("data/d/", "data/d/e/", "data/d/e/a", "data/d/empty", "data/dd"):
        bucket.put(key, b"")

    folder_in(bucket).remove_folder("d")

    assert bucket.keys() == ["data/dd"]


@pytest.mark.parametrize("largest_copy", [1 << 30, 0], ids=["by the server", "through this process"])
def test_a_file_is_moved(bucket, monkeypatch, largest_copy):
    monkeypatch.setattr(S3Bucket, "largest_copy", largest_copy)
    monkeypatch.setattr(objects, "PART_BYTES", 5 << 20)
    content, folder = random.Random(0).randbytes(6 << 20), folder_in(bucket)
    bucket.put("data/a", content)

    folder.move(folder.entry("a"), "b")

    assert (bucket.keys(), bucket.get("data/b") == content) == (["data/b"], True)


def test_a_key_that_cannot_be_listed_fails_the_listing_with_the_fix(bucket, s3_proxy):
    def with_an_odd_key(request):
        status, _, body = request.forward()
        return status, [], body.replace(b"data/d/a.csv", b"data/d//a.csv")  # MinIO stores no such key.

    bucket.put("data/d/a.csv", CSV)
    s3_proxy.answer = with_an_odd_key

    with pytest.raises(TerminalError, match=r"has `//`.*rename it"):
        folder_in(bucket, endpoint=s3_proxy.endpoint).files("**")


def test_a_file_is_found_or_missed_where_a_head_is_refused(bucket, s3_proxy):
    bucket.put("data/a.csv", CSV)
    folder = folder_in(bucket, endpoint=s3_proxy.endpoint)
    stamp = folder.entry("a.csv").stamp
    s3_proxy.answer = lambda request: (403, [], b"") if request.method == "HEAD" else request.forward()

    assert (folder.entry("a.csv").stamp, folder.entry("b.csv")) == (stamp, None)
    assert stamp == bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"][0]["ETag"]


def test_a_folder_and_a_missing_file_are_named(project, bucket):
    bucket.put("data/in/a.csv", CSV)
    bucket.as_connection(project)

    for name, expected in [("in", "`in` is a folder"), ("in/a", "no file matches `in/a`")]:
        project.pipeline(f"s: {{acquire: {{from: lake, object: {name}}}, {ONCE}}}")
        assert expected in project.error()


def test_each_file_is_fetched_once_and_an_overwrite_of_the_same_size_is_noticed(project, bucket, s3_proxy):
    bucket.as_connection(project, endpoint=s3_proxy.endpoint)
    project.pipeline("s: {acquire: {from: lake, object: in/*.csv, incremental: files}}")
    for n in range(1, 7):
        bucket.put(f"data/in/{n}.csv", f"id\n{n}\n")
    project.complete()
    listings = [each for each in s3_proxy.seen if "list-type" in each or each.startswith("HEAD")]
    assert (len(listings), len(s3_proxy.seen)) == (5, 5 + 6)
    # One looks above the folder, for split files that are being replaced.
    assert all("data/in/" in each or "data/.patternops-split" in each for each in listings)

    bucket.put("data/in/1.csv", "id\n9\n")
    bucket.put("data/in/2.csv", "id\n2\n")
    s3_proxy.seen.clear()

    assert project.complete()["s"].rows_read == 1
    assert [each for each in s3_proxy.seen if each not in listings] == [f"GET /{bucket.name}/data/in/1.csv"]
    assert project.column("select id from p.s order by id") == [2, 3, 4, 5, 6, 9]


def test_a_window_takes_its_dated_folder_once_it_is_ready(project, bucket):
    bucket.as_connection(project)
    acquire = '{from: lake, object: "*/*", partition: {column: day, format: "%Y-%m-%d"}, ready: _SUCCESS}'
    project.pipeline(f"s: {{acquire: {acquire}, {ONCE}}}")
    bucket.put("data/2024-01-01/a.csv", "id\n1\n")
    bucket.put("data/2024-01-02/a.csv", "id\n2\n")

    assert "is not ready" in project.error(window="2024-01-02")
    bucket.put("data/2024-01-02/_SUCCESS", b"")
    project.complete(window="2024-01-02")
    assert project.column("select id from p.s") == [2]


def test_a_file_overwritten_while_it_is_read_gives_no_mixture(project, bucket, s3_proxy, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 16)
    bucket.as_connection(project, endpoint=s3_proxy.endpoint)
    project.pipeline("s: {acquire: {from: lake, object: a.csv}}")
    bucket.put("data/a.csv", "age\n" + "old\n" * 300_000)

    def overwriting(request):
        if request.headers.get("range", "").startswith("bytes=655360-"):
            s3_proxy.answer = type(request).forward
            bucket.put("data/a.csv", "age\n" + "new\n" * 300_000)
        return request.forward()

    s3_proxy.answer = overwriting

    assert project.complete()["s"].attempts == 2
    assert project.rows("select age, count(*) from p.s group by 1") == [("new", 300_000)]


@pytest.mark.parametrize(("name", "content"), [("a.csv.gz", gzip.compress(CSV)), ("a.parquet", parquet(RECORDS)), ("a.xlsx", xlsx(RECORDS))], ids=["gz", "parquet", "xlsx"])  # fmt: skip
def test_a_download_cut_short_is_retried_and_not_taken_for_damage(project, bucket, s3_proxy, name, content):
    bucket.put(f"data/{name}", content)
    bucket.as_connection(project, endpoint=s3_proxy.endpoint)
    project.pipeline(f"s: {{acquire: {{from: lake, object: {name}}}}}")

    def cutting(request):
        status, headers, body = request.forward()
        return status, headers, body[:10] if "range" in request.headers and not project.waits else body

    s3_proxy.answer = cutting

    assert project.complete()["s"].attempts == 2
    assert project.records("select * from p.s order by id") == RECORDS


def test_what_is_published_is_what_a_disk_would_get(project, bucket):
    bucket.as_connection(project)
    names = ["a.csv", "a.tsv", "a.jsonl", "a.csv.gz", "a.jsonl.zst", "a.parquet"]
    stages = [
        f"{to}{n}: {{publish: {{dataset: s, to: {to}, object: out/{name}}}}}"
        for n, name in enumerate(names)
        for to in ("local", "lake")
    ]
    project.pipeline("\n".join(["s: {transform: \"select 1 as id, 'Zoë' as name\"}", *stages]))

    project.complete()

    published = {key: bucket.get(key) for key in bucket.keys()}  # noqa: SIM118
    assert published == {f"data/out/{name}": (project.root / "out" / name).read_bytes() for name in names}


def publishing(project, name):
    stages = (
        f's: {{transform: "{LARGE}"}}\nout: {{publish: {{dataset: s, to: lake, object: {name}}}, {ONCE}}}'
    )
    project.pipeline(stages, header="parameters: {n: integer}")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_publish_that_fails_half_way_leaves_the_old_object_and_no_upload(project, bucket, s3_proxy, name):
    bucket.put(f"data/{name}", b"old")
    bucket.as_connection(project, endpoint=s3_proxy.endpoint)
    publishing(project, name)
    s3_proxy.answer = lambda request: (
        refusal(503, "SlowDown") if "partNumber=2" in request.path else request.forward()
    )

    assert "busy or failing (503 SlowDown)" in project.error("out", n=MANY)
    assert (bucket.get(f"data/{name}"), bucket.open_uploads()) == (b"old", [])


def test_a_killed_publish_leaves_the_old_object_whole(project, bucket):
    bucket.put("data/a.csv", b"old")
    bucket.as_connection(project)
    publishing(project, "a.csv")

    killed(project, "patternops_core.providers.files.connection:write_file", "after", "--param", f"n={MANY}")

    assert (bucket.get("data/a.csv"), len(bucket.open_uploads())) == (b"old", 1)
    project.complete(run_id="r", stages=["out"], n=MANY)
    numbers = [int(line.partition(b",")[0]) for line in bucket.get("data/a.csv").splitlines()[1:]]
    assert sorted(numbers) == list(range(int(MANY)))


def test_rows_do_not_pile_up_behind_a_slow_upload():
    batch, taken, all_taken, ahead = (
        pa.record_batch({"a": pa.repeat("x" * 60, 130_000)}),
        [],
        threading.Event(),
        [],
    )

    def batches():
        for _ in range(20):
            taken.append(True)
            yield batch
        all_taken.set()

    class Slow(io.RawIOBase):
        def write(self, data):
            if len(data) > 100_000 and not ahead:
                all_taken.wait(1)
                ahead.append(len(taken))
            return len(data)

    write_file(Slow(), "csv", None, Rows(batch.schema, batches), {"a": "text"})

    assert ahead[0] < 10
