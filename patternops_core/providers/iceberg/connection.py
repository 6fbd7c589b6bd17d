"""An Iceberg catalog as a destination. A delivery is one snapshot, in one commit with its receipt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NamespaceAlreadyExistsError, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table, Transaction

from patternops_core.contracts.delivery import Delivery, Receipt, TableState
from patternops_core.contracts.errors import TerminalError, UnknownOutcomeError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.providers.iceberg.catalogs import open_catalog
from patternops_core.providers.iceberg.columns import (
    Columns,
    add_columns,
    known_types,
    new_schema,
    rename_columns,
    widen_columns,
)
from patternops_core.providers.iceberg.errors import classified, is_conflict, was_refused
from patternops_core.providers.iceberg.files import Files
from patternops_core.providers.iceberg.internals import commit_once, file_io
from patternops_core.providers.iceberg.modes import write_files
from patternops_core.providers.iceberg.provider import Options
from patternops_core.providers.iceberg.receipts import Receipts, latest_of_each

# Minima and maxima would keep values in the manifests after their rows have gone.
_NEW_TABLE = {"format-version": "2", "write.metadata.metrics.default": "counts"}


class IcebergConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site

    def receipt(
        self,
        table: str,
        publisher: str,
        key: str | None = None,
        check_deadline: Callable[[], None] = lambda: None,
    ) -> Receipt | None:
        """A commit in flight cannot be waited for. But it and any later try exclude each other."""
        with self._catalog(f"publish to `{table}`") as catalog:
            found = _load(catalog, table)
            return Receipts(found.metadata, publisher).latest(key) if found else None

    def state(
        self, table: str, check_deadline: Callable[[], None] = lambda: None, *, count: bool = False
    ) -> TableState:
        """A dropped table takes its receipts with it."""
        with self._catalog(f"publish to `{table}`") as catalog:
            found = _load(catalog, table)
            if found is None:
                return TableState()
            counts = _row_counts(found, check_deadline)
            return TableState(
                rows=sum(counts) if count else int(any(counts)),
                identity=str(found.metadata.table_uuid),
                receipts=latest_of_each(found.metadata),
            )

    @contextmanager
    def keys(
        self, table: str, columns: Sequence[str], check_deadline: Callable[[], None] = lambda: None
    ) -> Iterator[Rows]:
        doing = f"publish to `{table}`"
        with self._catalog(doing) as catalog:
            found = _load(catalog, table)
        fields = found.schema().fields if found else ()
        by_name = {each.name.lower(): each for each in fields}
        present = {name: by_name[name.lower()] for name in columns if name.lower() in by_name}
        # One column is read even if none is asked for, since it gives the number of rows.
        stored = Schema(*{each.name: each for each in present.values() or fields[:1]}.values())
        types = schema_to_pyarrow(stored, include_field_ids=False)
        schema = pa.schema(
            {
                name: types.field(present[name].name).type if name in present else pa.string()
                for name in columns
            }
        )

        def batches() -> Iterator[pa.RecordBatch]:
            if found is None:
                return
            with classified(doing):
                scan = ArrowScan(found.metadata, found.io, stored, AlwaysTrue())
                for file in found.scan().plan_files():
                    for batch in scan.to_record_batches([file]):
                        check_deadline()
                        arrays = [
                            batch[present[name].name] if name in present else pa.nulls(len(batch))
                            for name in schema.names
                        ]
                        yield pa.record_batch(arrays, schema.names).cast(schema)

        yield Rows(schema, batches)

    def deliver(self, delivery: Delivery) -> int:
        with self._catalog(f"publish to `{delivery.table}`") as catalog:
            table = _load(catalog, delivery.table)
            if table is None and not known_types(delivery):
                return _deliver_no_columns(delivery)
            transaction = table.transaction() if table else _begin_table(catalog, delivery)
            receipts = Receipts(transaction.table_metadata, delivery.publisher)
            receipts.require_next(delivery.receipt)
            before = transaction.table_metadata
            if table and not any(_row_counts(table, delivery.check_deadline)):
                for other in latest_of_each(before).keys() - {delivery.publisher}:
                    Receipts(before, other).forget(transaction)
            if table:
                rename_columns(transaction, delivery)
            replaced = widen_columns(transaction, delivery)
            add_columns(transaction, delivery)
            columns = Columns(transaction.table_metadata.schema(), delivery)
            files = Files(transaction.table_metadata, file_io(transaction), columns, before, replaced)
            try:
                effective = write_files(files, columns, delivery)
                for file in files.outdated():
                    delivery.check_deadline()
                    files.rewrite(file, files.read(file))
                snapshot_id = _add_snapshot(transaction, files, receipts.summary_of(delivery.receipt))
                transaction.set_properties(receipts.properties_with(delivery.receipt))
                delivery.check_deadline()
            except Exception:
                files.discard()
                raise
            _commit(catalog, transaction, delivery, files, snapshot_id)
            return effective

    def check(self) -> str:
        with self._catalog("use the catalog") as catalog:
            return f"a {self._options.catalog} catalog with {len(catalog.list_namespaces())} namespaces"

    @contextmanager
    def _catalog(self, doing: str) -> Iterator[Catalog]:
        with classified(doing), open_catalog(self._options, self._site) as catalog:
            yield catalog


def _load(catalog: Catalog, name: str) -> Table | None:
    try:
        return catalog.load_table(name)
    except (NoSuchTableError, NoSuchNamespaceError):
        return None


def _row_counts(table: Table, check_deadline: Callable[[], None]) -> Iterator[int]:
    """Count each file's rows. Only a file with rows that are marked as deleted has to be read."""
    scan = ArrowScan(table.metadata, table.io, Schema(*table.schema().fields[:1]), AlwaysTrue())
    for each in table.scan().plan_files():
        check_deadline()
        yield sum(map(len, scan.to_record_batches([each]))) if each.delete_files else each.file.record_count


def _begin_table(catalog: Catalog, delivery: Delivery) -> Transaction:
    """The table appears only with its first commit."""
    namespace = delivery.table.partition(".")[0]
    try:
        catalog.load_namespace_properties(namespace)
    except NoSuchNamespaceError:
        with suppress(NamespaceAlreadyExistsError):
            catalog.create_namespace(namespace)
    return catalog.create_table_transaction(delivery.table, new_schema(delivery), properties=dict(_NEW_TABLE))


def _add_snapshot(transaction: Transaction, files: Files, summary: dict[str, str]) -> int:
    """Even if no row changes, since moving the branch is what fences a rival."""
    update = transaction.update_snapshot(summary)
    with update.overwrite() if files.removed else update.fast_append() as snapshot:
        for file in files.removed:
            snapshot.delete_data_file(file)
        for file in files.added:
            snapshot.append_data_file(file)
    return int(snapshot.snapshot_id)


def _commit(
    catalog: Catalog, transaction: Transaction, delivery: Delivery, files: Files, snapshot_id: int
) -> None:
    try:
        commit_once(transaction)
    except Exception as error:
        if not was_refused(error):
            raise UnknownOutcomeError(
                f"the catalog did not confirm the commit to `{delivery.table}` ({type(error).__name__})"
            ) from None
        # A client or a proxy that sends a commit twice is refused because the first has landed.
        now = _load(catalog, delivery.table)
        if now and now.metadata.snapshot_by_id(snapshot_id):
            return
        if is_conflict(error) and not (now and _has_receipt(now, delivery)):
            files.discard()
        raise


def _has_receipt(table: Table, delivery: Delivery) -> bool:
    receipts = Receipts(table.metadata, delivery.publisher)
    return any(receipts.latest(key) == delivery.receipt for key in delivery.receipt.keys)


def _deliver_no_columns(delivery: Delivery) -> int:
    """A dataset that has never had a row has no types either. Its table is made when it has."""
    if any(len(batch) for batch in delivery.rows.open()):
        raise TerminalError(
            f"cannot publish to `{delivery.table}`: no column has shown a value, and so a type; "
            "declare them in `columns`"
        )
    return 0
