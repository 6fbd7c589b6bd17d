"""A standalone master with two workers. Its logs are turned up, so that a leak would show in them."""

import json

from deltalake import DeltaTable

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


def test_executors_do_the_work_and_keep_no_protected_value(project):
    events = project.root / "events"
    events.mkdir()
    lines = (f"{n},person{n}@secret.example,hunter2\n" for n in (*range(ROWS), 0))
    project.write("in.csv", "id,email,word\n" + "".join(lines))
    project.pipeline(STAGES)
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
        done = project.cli("run", "p.yaml", "--json", SPARK_LOCAL_DIRS=str(project.root / "cluster/driver"))

    stages = json.loads(done.stdout)["stages"]
    assert (stages["people"]["rows_written"], stages["people"]["rows_quarantined"]) == (ROWS - 1, 2)
    assert "could not be converted to INTEGER" in stages["broken"]["error"]
    write_profile(project)
    assert project.column("select email from p.people where id = 7") == [hashed("person7@secret.example")]
    table = DeltaTable(project.root / ".patternops/store/p/people")
    assert (len(table.file_uris()), len(table.to_pyarrow_table(engine="datafusion"))) == (2, ROWS - 1)

    logged = [json.loads(line) for file in events.rglob("events_*") for line in file.read_text().splitlines()]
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
