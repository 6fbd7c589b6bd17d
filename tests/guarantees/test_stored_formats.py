"""A project that a release has stored opens whole, and goes on. scripts/format_fixture.py makes the fixtures."""

import tarfile

import pytest

from tests.support.planning import changes, planned, said
from tests.support.project import REPOSITORY, hashed
from tests.support.tables import sql

REST = ["events", "current", "tiers", "orders", "daily", "to_current", "to_orders"]


@pytest.fixture
def stored(project):
    with tarfile.open(REPOSITORY / "tests/fixtures/format_1.tar.gz") as archive:
        archive.extractall(project.root, filter="data")
    return project


def test_format_1_opens_whole_and_goes_on(stored):
    assert stored.rows("select id, mail from p.current order by id") == [(1, hashed("a")), (3, hashed("c"))]
    assert stored.column("select id from p.events__quarantine") == ["4"]
    assert [run.run_id for run in stored.history()] == ["2025-01-03", "2025-01-01"]
    stored.write("events/3.csv", "id,mail,seq,gone\n2,b,2,false\n3,c,2,true\n5,e,1,false\n")
    stored.write("tiers.csv", "id,tier\n1,silver\n")
    stored.write("orders.csv", "id,total\n1,10\n2,20\n3,30.5\n")

    results = stored.complete(stages=REST, window="2025-01-02")

    assert [results[name].rows_written for name in ("events", "orders", "to_orders")] == [3, 1, 1]
    assert sql(stored, "select id from people order by id") == [(1,), (5,)]
    assert sql(stored, "select total from orders order by id") == [(10,), (20,), (30.5,)]
    assert stored.column("select tier from p.tiers order by valid_from") == ["basic", "gold", "silver"]
    assert stored.column("select day from p.daily") == [3]
    stored.cli("audit", "verify")


def test_format_1_is_renamed_with_its_progress_and_receipts(stored):
    text = (stored.root / "p.yaml").read_text()
    stored.write("p.yaml", text.replace("pipeline: p", "pipeline: q\nwas: p"))

    results = stored.complete(stages=REST, window="2025-01-03")

    assert [results[name].rows_written for name in ("events", "orders", "to_orders", "to_current")] == [0] * 4
    assert stored.column("select count(*) from q.tiers") == [2]
    assert sql(stored, "select id from orders order by id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("old", "new", "stage", "cause"),
    [
        ("object: orders.csv", "object: tiers.csv", "orders", "the source has changed"),
        (", write: {mode: history, key: id}", "", "tiers", "written by `history`"),
        ("", "", "archive", "gathered without following the deletes"),
    ],
)
def test_format_1_is_guarded_like_a_new_dataset(stored, old, new, stage, cause):
    stored.write("p.yaml", (stored.root / "p.yaml").read_text().replace(old, new))
    before = stored.rows(f"from p.{stage} order by all")

    assert cause in said(planned(stored)[f"p.{stage}"])
    assert cause in stored.error(stage, stages=["batches", stage])
    assert stored.rows(f"from p.{stage} order by all") == before


def test_format_1_can_be_planned(stored):
    assert changes(stored) == {"p.archive": "refused"}
