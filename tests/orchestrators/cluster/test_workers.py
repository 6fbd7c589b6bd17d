"""One run under each orchestrator, in which a worker of each zone is killed halfway through its stage."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.orchestrators.cluster.company import (
    FIRST_SERIAL,
    MARKS,
    POOLS,
    ROWS,
    TABLES,
    UNREADABLE_EVERY,
    Company,
)
from tests.orchestrators.cluster.on_airflow import OnAirflow
from tests.orchestrators.cluster.on_dagster import OnDagster
from tests.support.project import hashed

pytestmark = pytest.mark.cluster

ORCHESTRATORS = {"airflow": OnAirflow, "dagster": OnDagster}
READABLE = [n for n in range(1, ROWS + 1) if n % UNREADABLE_EVERY]


@pytest.fixture(scope="module", params=ORCHESTRATORS)
def run(request, servers, tmp_path_factory):
    """What was seen during the run. Its machines are off by now, and its databases still there."""
    with ExitStack() as stack:
        company = Company(request.param, tmp_path_factory.mktemp(request.param), servers, stack)
        orchestrator, refused = ORCHESTRATORS[request.param](company), servers.plant.refused()
        seen = SimpleNamespace(company=company, survivors={})

        def held_by(database):
            company.wait_for(lambda: database.held() or orchestrator.has_ended())
            assert not orchestrator.has_ended(), f"the run has ended early; see the logs in {company.folder}"
            (worker,) = (each for each in company.workers if each.name in database.held())
            return worker

        def kill(victim, database):
            victim.kill()
            (seen.survivors[victim.zone],) = (
                each.name for each in company.workers if each.zone == victim.zone and each is not victim
            )
            database.open_gate()
            orchestrator.notice_deaths()

        orchestrator.start()
        kill(held_by(company.meters), company.meters)
        writer = held_by(company.warehouse)
        seen.waiting = orchestrator.waiting_for_a_slot()
        kill(writer, company.warehouse)
        company.wait_for(orchestrator.has_ended)
        seen.outcome, seen.calls_into_the_plant = orchestrator.outcome(), servers.plant.refused() - refused
        company.switch_off()
        yield seen


def starts(run):
    started = "select stage, count(*) from patternops_events where kind = 'started' group by stage"
    return dict(run.company.state.rows(started))


def marks_in(content):
    """PostgreSQL dumps bytes as hex."""
    return [mark for mark in MARKS if mark.encode() in content or mark.encode().hex().encode() in content]


def test_each_stage_goes_to_its_zones_queue(run):
    assert run.outcome.queues == {"readings": "plant", "billing": "office", "archive": "office"}
    if run.company.name == "airflow":
        assert {name: (task["executor"], task["pool"]) for name, task in run.outcome.tasks.items()} == {
            "readings": ("EdgeExecutor", POOLS["plant"]),
            **dict.fromkeys(TABLES, ("CeleryExecutor", POOLS["office"])),
        }


def test_a_zone_runs_no_more_than_its_capacity_though_it_has_more_workers(run):
    (waiting,) = run.waiting

    assert run.outcome.pools == {POOLS["plant"]: 2, POOLS["office"]: 1}
    assert starts(run)[waiting] == 1


def test_another_worker_of_the_zone_finishes_what_a_killed_one_began(run):
    assert run.outcome.succeeded
    assert starts(run) == {"readings": 2, **{table: 1 if table in run.waiting else 2 for table in TABLES}}
    assert run.company.state.rows("select distinct status from patternops_stages") == [("completed",)]
    for table in TABLES:
        handlers = run.company.warehouse.rows(f"select distinct read_by, written_by from {table}")
        assert handlers == [(run.survivors["plant"], run.survivors["office"])]


def test_no_row_is_lost_or_doubled(run):
    expected = [(FIRST_SERIAL + n, n, hashed(f"{n}@tenants.example")) for n in READABLE]
    stored = run.company.bucket.delta_table("usage.readings").to_pyarrow_table(
        columns=["serial", "watts", "tenant"], engine="datafusion"
    )
    ((result,),) = run.company.state.rows("select result from patternops_stages where stage = 'readings'")

    assert sorted(tuple(row.values()) for row in stored.to_pylist()) == expected
    for table in TABLES:
        assert run.company.warehouse.rows(f"select serial, watts, tenant from {table} order by 1") == expected
    counts = [result[f"rows_{each}"] for each in ("read", "written", "quarantined")]
    assert counts == [ROWS, len(READABLE), ROWS - len(READABLE)]


def test_nothing_tried_to_connect_to_the_plant(run):
    assert run.calls_into_the_plant == 0


def test_no_row_value_reached_the_control_side(run):
    company = run.company
    broker = (company.servers.redis["data"] / "appendonlydir").iterdir()
    # Workers' logs too, since the control side may fetch them.
    files = [*company.control.folder.rglob("*"), *company.folder.rglob("*.log"), *broker]
    contents = {str(path): path.read_bytes() for path in files if path.is_file()}
    databases = {"the orchestrator's": company.records.dump(), "the state": company.state.dump()}

    assert {
        place: found for place, content in (contents | databases).items() if (found := marks_in(content))
    } == {}
    # The search does find values where they are, and it looked where the plant's stage was reported.
    with company.servers.plant.entered():
        assert marks_in(company.meters.dump()) == list(MARKS)
    on_control = b"".join(
        content for path, content in contents.items() if path.startswith(str(company.control.folder))
    )
    assert b"usage.readings: 20,000 read" in on_control + databases["the orchestrator's"]
    for content in databases.values():
        assert b"rows_quarantined" in content
