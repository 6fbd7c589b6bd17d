"""Pipelines that publish to each catalog. Glue is moto's emulation, and REST a server of our own."""

import pytest

pytest.importorskip("pyiceberg")

from patternops_core.runtime.telemetry import subject_of
from patternops_core.runtime.workspace import Workspace
from tests.support import processes
from tests.support.iceberg import SECRET, TOKEN, Lake, RestServer, refusal
from tests.support.moto import moto_endpoint
from tests.support.s3 import serving, write_profile

pytestmark = pytest.mark.iceberg
ON_DISK = {"catalog": "sql", "url": "sqlite:///catalog.db", "warehouse": "warehouse"}


@pytest.fixture
def on_disk(project):
    return Lake(project, **ON_DISK)


@pytest.fixture
def in_s3(project, bucket):
    return Lake(project, **ON_DISK | {"warehouse": f"s3://{bucket.name}/lake", "s3": bucket.options})


@pytest.fixture
def server(tmp_path):
    with serving(RestServer(tmp_path)) as running:
        yield running


@pytest.fixture
def rest(project, server):
    return Lake(project, catalog="rest", url=server.url, token=TOKEN)


@pytest.fixture
def glue(project):
    with moto_endpoint() as endpoint:
        keys = {"endpoint": endpoint, "access_key": "dummy", "secret_key": "dummy"}
        yield Lake(project, catalog="glue", warehouse="warehouse", glue=keys)


def publishing(project, write, stage="acquire: {object: '*.csv', incremental: files}"):
    project.pipeline(
        f"s: {{{stage}}}\nout: {{publish: {{dataset: s, to: lake, object: shop.t, write: {write}}}}}"
    )


@pytest.mark.parametrize("catalog", ["on_disk", pytest.param("in_s3", marks=pytest.mark.s3), "rest", "glue"])
def test_each_mode_is_one_snapshot_with_its_commit_key(project, request, catalog):
    lake, whole = request.getfixturevalue(catalog), "acquire: {object: a.csv}"
    steps = [
        ("append", "id,day\n1,2026-01-01\n2,2026-01-02\n", [1, 2]),
        ("{mode: merge, key: id, missing: keep}", "id,day,note\n2,2026-01-03,x\n3,2026-01-02,y\n", [1, 2, 3]),
        ("{mode: window, column: day}", "id,day\n4,2026-01-02\n5,2026-01-09\n", [1, 2, 4]),
        ("replace", "id,day\n6,2026-01-01\n", [6]),
    ]
    for write, content, _ in steps:
        project.write("a.csv", content)
        publishing(project, write, whole)
        project.complete(window="2026-01-02")

    table = lake.table()
    assert [[row[0] for row in lake.rows(each.snapshot_id)] for each in table.snapshots()] == [
        ids for *_, ids in steps
    ]
    assert len({each.summary["patternops.commit-key"] for each in table.snapshots()}) == 4
    assert len(table.metadata.metadata_log) == 3
    assert project.column("select id from p.s") == [6]
    assert "1 namespaces" in lake.connection.check()
    plan = project.plan()
    named = subject_of(Workspace(plan.environment), plan, plan.stages["out"]).outside
    address = f"file://{named.name}" if named.namespace == "file" else f"{named.namespace}/{named.name}"
    assert address == (f"{lake.catalog().uri}/shop.t" if catalog == "rest" else table.location())


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("earlier", [[], [(1,)]])
def test_a_kill_at_the_commit_loses_and_doubles_nothing(project, on_disk, when, earlier):
    publishing(project, "append")
    if earlier:
        project.write("a.csv", "id\n1\n")
        project.complete()
    project.write("b.csv", "id\n2\n3\n")

    processes.killed(
        project.root, "pyiceberg.catalog.sql:SqlCatalog.commit_table", when, "run", "p.yaml", "--run-id", "r"
    )

    seen = on_disk.rows() if on_disk.catalog().table_exists("shop.t") else []
    assert seen == earlier + ([(2,), (3,)] if when == "after" else [])
    project.complete(run_id="r")
    assert on_disk.rows() == [*earlier, (2,), (3,)]


@pytest.mark.parametrize(
    ("lands", "status", "attempts"),
    [(True, 504, 1), (False, 500, 2), (True, 409, 1), (False, 409, 1), (False, 429, 2)],
)
def test_a_commit_that_is_answered_with_an_error_lands_once(project, server, rest, lands, status, attempts):
    def spoil_once(commit):
        server.on_commit = lambda commit: commit()
        if lands:
            commit()
        return refusal(status)

    server.on_commit = spoil_once
    project.write("a.csv", "id\n1\n")
    publishing(project, "append")

    result = project.complete()["out"]

    assert (result.attempts, result.rows_written, rest.rows()) == (attempts, 1, [(1,)])


def test_a_refused_token_is_terminal_and_not_shown(project, server):
    Lake(project, catalog="rest", url=server.url, token="a-wrong-token")
    publishing(project, "replace", "transform: select 1 as id")

    error = project.error("out")

    assert "access is refused" in error
    assert ("a-wrong-token" in error, "words of the server" in error, project.waits) == (False, False, [])


def test_a_run_is_not_appended_again_once_its_snapshot_has_expired(project, on_disk):
    publishing(project, "append", "transform: select 1 as id")
    project.complete(run_id="r")
    table = on_disk.table()
    ours = table.current_snapshot().snapshot_id
    table.append(table.scan().to_arrow())
    table.maintenance.expire_snapshots().by_id(ours).commit()

    project.complete(run_id="r")

    assert (on_disk.table().snapshot_by_id(ours), on_disk.rows()) == (None, [(1,), (1,)])


def test_mistakes_are_refused_at_validation(project, on_disk):
    project.pipeline(
        "s: {transform: select 1 as id}\nout: {publish: {dataset: s, to: lake, object: t, write: replace}}"
    )
    assert "write `namespace.table`" in project.problems()[0]

    write_profile(project, connections={"lake": {"type": "iceberg", "catalog": "sql", "url": "sqlite://"}})
    assert "needs `warehouse`" in project.problems()[0]


def test_a_credential_is_exchanged_for_a_token(project, server):
    properties = {"oauth2-server-uri": f"{server.url}/v1/oauth/tokens"}
    lake = Lake(project, catalog="rest", url=server.url, credential=f"me:{SECRET}", properties=properties)

    assert lake.connection.check() == "a rest catalog with 0 namespaces"


@pytest.mark.s3
def test_a_wrong_key_to_the_storage_is_terminal(project, bucket):
    keys = bucket.options | {"secret_key": "a-wrong-key"}
    Lake(project, **ON_DISK | {"warehouse": f"s3://{bucket.name}/lake", "s3": keys})
    publishing(project, "replace", "transform: select 1 as id")

    assert "access is refused" in project.error("out")
    assert project.waits == []


def test_rows_that_leave_a_merged_dataset_leave_the_table(project, on_disk):
    source = (
        "acquire: {object: '*.csv', incremental: files}, write: {mode: merge, key: id, delete_when: gone}"
    )
    publishing(project, "{mode: merge, key: id}", source)
    project.write("a.csv", "id,gone,late\n1,false,\n2,false,\n")
    project.complete()
    project.write("b.csv", "id,gone,late\n1,true,\n3,false,7\n")

    project.complete()

    assert on_disk.rows() == [(2, False, None), (3, False, 7)]
