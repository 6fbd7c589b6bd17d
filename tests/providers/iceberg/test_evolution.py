"""A published table's state, keys and schema evolution in Iceberg."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytest.importorskip("pyiceberg")

from pyiceberg.transforms import IdentityTransform

from patternops_core.contracts.errors import TerminalError
from tests.support.destinations import DAY, NOON, DestinationContract, Target
from tests.support.iceberg import Lake

pytestmark = pytest.mark.iceberg


@pytest.fixture
def lake(project):
    return Lake(project, catalog="sql", url="sqlite:///catalog.db", warehouse="warehouse")


@pytest.fixture
def target(lake):
    def rows(names):
        return [tuple(row[name] for name in names) for row in lake.table().scan().to_arrow().to_pylist()]

    return Target(lake.connection, "shop.t", rows)


class TestIceberg(DestinationContract):
    pass


def test_identity_changes_only_when_the_table_is_made_again(lake, target):
    target.deliver("append", [(1, "a")])
    first = target.state().identity
    target.deliver("replace", [])
    assert target.state().identity == first == str(lake.table().metadata.table_uuid)

    lake.catalog().drop_table("shop.t")
    target.deliver("append", [(1, "a")])
    assert target.state().identity not in (None, first)


def test_a_rewrite_is_one_snapshot_and_keeps_the_column_as_it_was_declared(project, lake, target):
    schema = pa.schema([pa.field("N", pa.int32(), nullable=False), ("theirs", pa.list_(pa.string()))])
    lake.catalog().create_namespace("shop")
    # An imported file has no field ids, so its columns are found by the table's name mapping.
    pq.write_table(pa.table({"N": [1], "theirs": [["kept"]]}, schema), project.root / "old.parquet")
    lake.catalog().create_table("shop.t", schema).add_files([str(project.root / "old.parquet")])

    target.deliver("append", [(Decimal("2.5"),)], {"n": "decimal(4,1)"}, widened=frozenset({"n"}))

    field = lake.table().schema().fields[0]
    assert (field.name, str(field.field_type), field.required) == ("N", "decimal(11, 1)", True)
    assert lake.rows() == [(1, ["kept"]), (Decimal("2.5"), None)]
    assert len(lake.table().snapshots()) == 2


def test_more_digits_rewrite_no_file(lake, target):
    target.deliver("append", [(Decimal("1.5"),)], {"n": "decimal(4,1)"})
    files = [each.file.file_path for each in lake.table().scan().plan_files()]

    target.deliver("append", [], {"n": "decimal(30,1)"}, widened=frozenset({"n"}))

    assert [each.file.file_path for each in lake.table().scan().plan_files()] == files
    assert (str(lake.table().schema().fields[0].field_type), lake.rows()) == ("decimal(30, 1)", [(1.5,)])


def test_a_partition_column_that_needs_a_rewrite_is_refused(lake, target):
    target.deliver("append", [(DAY,)], {"at": "date"})
    with lake.table().update_spec() as spec:
        spec.add_field("at", IdentityTransform())

    with pytest.raises(TerminalError, match=r"must become timestamp, .*partitioning; create the table again"):
        target.deliver("append", [(NOON,)], {"at": "datetime"}, widened=frozenset({"at"}))
    assert lake.rows() == [(DAY,)]
