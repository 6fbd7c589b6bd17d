"""What Spark's executors read themselves, and how many jobs a stage takes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.intake import executor_reads
from patternops_core.providers.files import pieces
from patternops_core.toolkit.formats.delimited import DelimitedFile
from patternops_core.toolkit.storage.local import LocalFolder
from tests.support.project import MASK_KEY, Project
from tests.support.s3 import write_profile
from tests.support.spark import MARKS, jobs_so_far, local_engine, remote_engine, s3_jars

pytestmark = MARKS

STAGES = """
    s:
      acquire: {object: 'in/*'}
      columns: {id: {type: integer, max: 8990}, email: {type: text, mask: hash}}
      other_columns: drop
"""
PADDING = "x" * 1000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, caplog):
    monkeypatch.setattr(executor_reads, "LEAST_BYTES", 0)
    monkeypatch.setattr(pieces, "PIECE_BLOCKS", 1)
    caplog.set_level("INFO", "patternops")


def outcome(project):
    result = project.complete()["s"]
    write_profile(project)
    return (
        result.counts,
        result.warnings,
        project.rows("select id, email, _source from p.s order by id, _source"),
        project.rows("select id, email, _reasons, _source from p.s__quarantine order by _source"),
    )


def test_executors_read_files_in_pieces_as_the_worker_does(tmp_path, caplog, monkeypatch):
    rows = [f"{n},p{n}@secret.example,{PADDING}" for n in range(9000)]
    rows[10:10] = rows[8000:8000] = ["7,short", "8,a,b,long", 'x,"two\nlines",c']
    records = [
        json.dumps({"id": n, "email": f"j{n}@secret.example", "note": PADDING}) for n in range(500, 9000)
    ]
    projects = [Project(tmp_path / name) for name in ("worker", "executors")]
    for project in projects:
        project.pipeline(STAGES)
        project.write("in/a.csv", "id,email,note\n" + "\n".join(rows) + "\n")
        project.write("in/b.jsonl", "\n".join([*records, "{broken"]))
        pq.write_table(
            pa.table({"id": [1, 9999], "email": ["q@secret.example", None]}), project.root / "in/c.parquet"
        )
    expected = outcome(projects[0])
    write_profile(projects[1], engine=local_engine())
    monkeypatch.delattr(DelimitedFile, "read")  # Only in this process, which is the worker.
    monkeypatch.delattr(LocalFolder, "digest")

    assert outcome(projects[1]) == expected
    assert caplog.text.count("the executors read the source (files: 1, pieces: 2)") == 2
    assert "the worker reads" not in caplog.text
    assert projects[1].files_holding(["@secret.example", MASK_KEY], ["a.csv", "b.jsonl", "c.parquet"]) == []


@pytest.mark.s3
def test_executors_of_a_server_read_s3_with_the_stores_credentials(project, bucket, caplog):
    s3_jars()
    connections = {"lake": bucket.place("files", "lake")}
    write_profile(
        project, engine=remote_engine(), store=bucket.place("delta", "store"), connections=connections
    )
    project.pipeline(STAGES.replace("object:", "from: lake, object:"))
    bucket.put("lake/in/a.csv", b"id,email\n1,a@x.org\n2,b@x.org\n9999,c@x.org\n")

    result = project.complete()["s"]

    assert (result.rows_written, result.rows_quarantined) == (2, 1)
    assert "the executors read the source" in caplog.text


def test_the_worker_reads_if_the_executors_have_other_code(project, caplog, monkeypatch):
    write_profile(project, engine=local_engine())
    monkeypatch.setattr("patternops_core.providers.spark.tasks._fingerprint", lambda: "another build")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {id: integer}}")
    project.write("in.csv", "id\n1\n2\n")

    assert project.complete()["s"].rows_written == 2
    assert "the worker reads the source, since the executors cannot run this release" in caplog.text


def test_a_small_stage_takes_one_job_for_each_of_its_steps(project, monkeypatch):
    monkeypatch.setattr(executor_reads, "LEAST_BYTES", 1 << 20)
    write_profile(project, engine=remote_engine() | {"config": {"spark.sql.adaptive.enabled": "true"}})
    project.write("in.csv", "id,city,wakes\n1,Bern,07:00\n2,Bern,\n3,Chur,08:00\n")
    project.pipeline("""
        a: {acquire: {object: in.csv}, columns: {id: integer, wakes: time}}
        t: {transform: select * from a where id > 1}
    """)
    jobs = {}
    for stage in "at":
        before = jobs_so_far()
        assert project.run(stages=[stage]).stages[stage].warnings == ()
        jobs[stage] = jobs_so_far() - before

    # Both stage, measure, write and profile. The first also looks at types, formats and personal data.
    assert jobs == {"a": 7, "t": 4}
