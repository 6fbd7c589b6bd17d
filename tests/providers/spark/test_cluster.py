"""A standalone master with two workers. Its logs are turned up, so that a leak would show in them."""

import json
import sys

from deltalake import DeltaTable

from patternops_core.intake.executor_reads import LEAST_BYTES
from patternops_core.sql.masks import key_values
from tests.support.project import MASK_KEY, hashed
from tests.support.s3 import write_profile
from tests.support.spark import JAVA, MARKS, standalone_cluster

pytestmark = MARKS

ROWS = 40_000
STAGES = """
    people:
      acquire: {object: in.csv}
      columns: {id: {type: integer, unique: true}, email: {type: text, mask: hash}, word: {type: text, class: pii}}
    broken:
      transform: select cast(word as integer) as n from people
      policy: {on_failure: continue}
"""


def run_on_cluster(project):
    events = project.root / "events"
    events.mkdir()
    config = {
        **dict.fromkeys(("spark.driver.extraJavaOptions", "spark.executor.extraJavaOptions"), JAVA),
        **dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1"),
        "spark.cores.max": 2,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.sql.files.openCostInBytes": 1000,
        "spark.sql.files.maxRecordsPerFile": ROWS // 2,
        "spark.task.maxFailures": 1,
        "spark.log.level": "INFO",
        "spark.eventLog.enabled": True,
        "spark.eventLog.compress": False,
        "spark.eventLog.dir": str(events),
    }
    with standalone_cluster(project.root / "cluster") as master:
        write_profile(project, engine={"type": "spark", "master": master, "config": config})
        local = str(project.root / "cluster/driver")
        return project.cli("run", "p.yaml", "--json", SPARK_LOCAL_DIRS=local, PYSPARK_PYTHON=sys.executable)


def test_executors_do_the_work_and_keep_no_protected_value(project):
    lines = (f"{n},person{n}@secret.example,hunter2\n" for n in (*range(ROWS), 0))
    project.write("in.csv", "id,email,word\n" + "".join(lines))
    project.pipeline(STAGES)

    done = run_on_cluster(project)

    stages = json.loads(done.stdout)["stages"]
    assert (stages["people"]["rows_written"], stages["people"]["rows_quarantined"]) == (ROWS - 1, 2)
    assert "could not be converted to INTEGER" in stages["broken"]["error"]
    write_profile(project)
    assert project.column("select email from p.people where id = 7") == [hashed("person7@secret.example")]
    table = DeltaTable(project.root / ".patternops/store/p/people")
    assert (len(table.file_uris()), len(table.to_pyarrow_table(engine="datafusion"))) == (2, ROWS - 1)

    logged = [
        json.loads(line) for file in project.root.rglob("events_*") for line in file.read_text().splitlines()
    ]
    tasks = [
        (each["Task Info"]["Executor ID"], each["Task Metrics"]) for each in logged if "Task Metrics" in each
    ]
    assert {executor for executor, metrics in tasks if metrics["Input Metrics"]["Records Read"]} == {"0", "1"}
    assert sum(metrics["Output Metrics"]["Records Written"] for _, metrics in tasks) == ROWS + 1

    pads = [pad[:8] for pad, _ in key_values(MASK_KEY.encode()).values()]
    keys = [MASK_KEY, *(form for pad in pads for form in (pad.hex(), pad.hex().upper(), pad.decode()))]
    assert project.files_holding(["@secret.example", *keys], inputs=["in.csv"]) == []
    logs = done.stderr + "".join(each.read_text() for each in project.root.glob("cluster/*/app-*/*/stderr"))
    assert "patternops_fault" in logs
    assert [each for each in ("hunter2", "@secret.example", *keys) if each in logs + str(logged)] == []


def test_executors_read_a_large_source_and_keep_none_of_it(project):
    padding = "x" * (LEAST_BYTES // 2000)
    for name in "ab":
        lines = (f"{n},{name}{n}@secret.example,{padding}\n" for n in range(1000))
        project.write(f"in/{name}.csv", "id,email,note\n" + "".join(lines))
    project.pipeline("""
        people:
          acquire: {object: in/*.csv}
          columns: {id: integer, email: {type: text, mask: hash}}
          other_columns: drop
    """)

    done = run_on_cluster(project)

    write_profile(project)
    assert project.rows("select email, _source from p.people where id = 7 order by _source") == [
        (hashed(f"{name}7@secret.example"), f"in/{name}.csv:9") for name in "ab"
    ]
    assert "the executors read the source (files: 2, pieces: 2)" in done.stderr
    assert "@secret.example" not in done.stderr
    assert project.files_holding(["@secret.example", MASK_KEY], inputs=["a.csv", "b.csv"]) == []
