"""Deliveries to one table: their rows, their types and their rivals."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

pytest.importorskip("pyiceberg")

from pyiceberg.transforms import DayTransform

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.delivery import Delivery, Receipt
from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.toolkit.database.values import arrow_type
from tests.support.iceberg import Lake

pytestmark = pytest.mark.iceberg


@pytest.fixture
def lake(project):
    return Lake(project, catalog="sql", url="sqlite:///catalog.db", warehouse="warehouse")


def rows_of(types, values):
    schema = pa.schema({name: arrow_type(type_) for name, type_ in types.items()})
    table = pa.Table.from_pylist([dict(zip(types, row, strict=True)) for row in values], schema)
    return Rows(schema, lambda: table.to_batches(4))


def delivery(number, values, mode="append", types=None, publisher="p.s", **more):
    types = types or {"id": "integer"}
    receipt = Receipt(number=number, keys=(f"key-{number}",), note="")
    return Delivery(
        table="shop.t",
        publisher=publisher,
        receipt=receipt,
        mode=mode,
        types=types,
        rows=rows_of(types, values),
        **more,
    )


def own_table(lake, *fields):
    lake.catalog().create_namespace("shop")
    return lake.catalog().create_table("shop.t", pa.schema(fields))


def test_every_type_arrives_and_serves_as_a_key(lake):
    values = {
        "text": "ü",
        "integer": 2**62,
        "decimal(12,2)": Decimal("1.05"),
        "float": 0.1,
        "boolean": True,
        "date": date(2026, 1, 2),
        "time": time(1, 2, 3, 4),
        "timestamp": datetime(2026, 1, 2, 3, tzinfo=UTC),
        "datetime": datetime.fromisoformat("2026-01-02 03:04:05.000006"),
        "binary": b"\xff\0",
        "json": '{"a":1}',
    }
    types = {f"c{index}": type_ for index, type_ in enumerate(values)}
    rows = [tuple(values.values()), (None,) * len(values)]

    for number in (1, 2):
        lake.connection.deliver(delivery(number, rows, "merge", types, key=list(types)))

    assert lake.rows() == rows
    (file,) = (each.file for each in lake.table().scan().plan_files())
    assert [*(file.lower_bounds or ()), *(file.upper_bounds or ())] == []


def test_merges_agree_with_a_dictionary(lake, monkeypatch):
    monkeypatch.setattr("patternops_core.providers.iceberg.files.CHUNK_BYTES", 1)
    chance, expected = random.Random(1), {}
    ranked = {"a": "text", "b": "integer", "rank": "integer"}
    keys = [(a, b) for a in (None, "", "1", "1:1") for b in (None, 1, 11)]
    for number in range(1, 9):
        changes = [(*key, chance.choice([None, 1, 2, 3])) for key in chance.sample(keys, 9)]
        coming, going = [(*each, number) for each in changes[:6]], changes[6:]
        effective = [
            row for row in coming + going if (row[2] or 0) >= (expected.get(row[:2], [0] * 3)[2] or 0)
        ]
        expected = {
            key: row for key, row in (expected | {row[:2]: row for row in effective}).items() if len(row) == 4
        }

        sent = delivery(
            number,
            coming,
            "merge",
            ranked | {"n": "integer"},
            key=["a", "b"],
            order_by="rank",
            deletions=rows_of(ranked, going),
        )

        assert lake.connection.deliver(sent) == len(effective)
        assert lake.rows() == sorted(expected.values(), key=repr)


def test_a_merge_keeps_the_columns_of_others(lake):
    table = own_table(lake, ("ID", pa.int32()), ("n", pa.decimal128(5, 1)), ("theirs", pa.list_(pa.string())))
    table.append(pa.Table.from_pylist([{"ID": 1, "n": 0, "theirs": ["kept"]}], table.schema().as_arrow()))

    lake.connection.deliver(
        delivery(1, [(1, 5), (2, 6)], "merge", {"id": "integer", "n": "integer"}, key=["id"])
    )

    assert lake.rows() == [(1, 5, ["kept"]), (2, 6, None)]


def test_a_partitioned_table_takes_windows_and_replacement(lake):
    with own_table(lake, ("at", pa.timestamp("us", "UTC"))).update_spec() as spec:
        spec.add_field("at", DayTransform())
    at = [datetime(2026, 1, day, hour, tzinfo=UTC) for day in (1, 2) for hour in (1, 5)]
    types, window = {"at": "timestamp"}, [Bound("at", ">=", (at[1],)), Bound("at", "<", (at[3],))]
    lake.connection.deliver(delivery(1, [(each,) for each in [*at, None]], types=types))

    lake.connection.deliver(delivery(2, [], "window", types, window=window))
    assert lake.rows() == [(None,), (at[0],), (at[3],)]

    lake.connection.deliver(delivery(3, [], "replace", types))
    assert (lake.rows(), lake.connection.state("shop.t").rows) == ([], 0)


@pytest.mark.parametrize(
    ("field", "type_", "value", "fault"),
    [
        (pa.field("n", pa.float32()), "float", 4242.1, "would not keep"),
        (pa.field("n", pa.decimal128(9, 1)), "decimal(9,2)", Decimal("4242.11"), "would not keep"),
        (pa.field("n", pa.timestamp("us")), "timestamp", None, "would not keep"),
        (pa.field("n", pa.int32()), "integer", 424242424242, "too narrow"),
        (pa.field("n", pa.decimal128(3, 1)), "decimal(9,1)", Decimal("4242.1"), "too narrow"),
        (pa.field("n", pa.int64(), nullable=False), "integer", None, "is required"),
    ],
)
def test_a_column_that_would_change_values_is_refused(lake, field, type_, value, fault):
    own_table(lake, field)

    with pytest.raises(TerminalError, match=fault) as caught:
        lake.connection.deliver(delivery(1, [(value, 1)], types={"n": type_, "new": "integer"}))

    assert "4242" not in str(caught.value)
    assert (lake.table().snapshots(), lake.table().schema().column_names) == ([], ["n"])


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("rival_rows", [[], [(9,)]])
def test_a_rival_that_commits_meanwhile_wins_and_nothing_is_left(project, lake, earlier, rival_rows):
    if earlier:
        lake.connection.deliver(delivery(1, []))
    ours = delivery(earlier + 1, [(1,)])
    rival = replace(delivery(earlier + 1, rival_rows), receipt=replace(ours.receipt, keys=("rival",)))

    def overtaken():
        lake.connection.deliver(rival)
        return ours.rows.open()

    for late in (replace(ours, rows=Rows(ours.rows.schema, overtaken)), ours):
        with pytest.raises(CommitConflictError):
            lake.connection.deliver(late)

    assert (lake.rows(), lake.connection.receipt("shop.t", "p.s")) == (rival_rows, rival.receipt)
    assert len(list(project.root.rglob("*.parquet"))) == len(rival_rows)


def test_rows_are_written_before_the_stream_ends(project, lake, monkeypatch):
    monkeypatch.setattr("patternops_core.providers.iceberg.files.CHUNK_BYTES", 1)
    sent, files_so_far = delivery(1, [(n,) for n in range(12)]), []

    def watched():
        for batch in sent.rows.open():
            files_so_far.append(len(list(project.root.rglob("*.parquet"))))
            yield batch

    lake.connection.deliver(replace(sent, rows=Rows(sent.rows.schema, watched)))

    assert files_so_far == [0, 1, 2]


def test_receipts_are_kept_by_publisher_and_older_ones_found_in_their_snapshots(lake, monkeypatch):
    monkeypatch.setattr("patternops_core.providers.iceberg.receipts.KEPT", 1)
    for sent in (delivery(1, [(1,)]), delivery(2, []), delivery(1, [], publisher="p.other")):
        lake.connection.deliver(sent)

    asked = [("p.s", None), ("p.s", "key-1"), ("p.other", None), ("p.other", "key-2")]
    found = [lake.connection.receipt("shop.t", *each) for each in asked]

    assert [each and each.number for each in found] == [2, 1, 1, None]
    lake.table().transaction().set_properties({"patternops.receipts.p.s": "2:x"}).commit_transaction()
    with pytest.raises(TerminalError, match="upgrade"):
        lake.connection.receipt("shop.t", "p.s")


def test_nothing_is_written_outside_the_warehouse(project):
    lake = Lake(project, catalog="sql", url="sqlite:///catalog.db", warehouse="lake#1")
    project.pipeline("""
        s: {transform: select 1 as id}
        out: {publish: {dataset: s, to: lake, object: "shop.t#1", write: append}}
    """)

    with pytest.raises(TerminalError, match="cannot have `#`"):
        lake.connection.deliver(delivery(1, [(1,)]))

    assert not (project.root / "lake").exists()
    assert "cannot have `#` or a slash" in project.problems()[0]
