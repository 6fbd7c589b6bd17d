"""Each write mode, as files that come and files that go."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions
from pyiceberg.table import FileScanTask

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.delivery import Delivery
from patternops_core.providers.iceberg.columns import Columns
from patternops_core.providers.iceberg.files import Files, in_chunks

_BYTES = pa.large_binary()


class Merge:
    """Merges by rewriting the files that hold a delivered key.

    The delivery's keys stay in memory, beside one stored file or one chunk of its rows at a time.
    """

    def __init__(self, files: Files, columns: Columns, delivery: Delivery) -> None:
        self._files, self._columns, self._delivery = files, columns, delivery
        # A column that the table lacks is NULL on both sides, so it tells no rows apart.
        self._key = [columns.theirs[name] for name in delivery.key if name in columns.theirs]
        self._order = columns.theirs.get(delivery.order_by or "")
        self._others = [name for name in columns.arrow.names if name not in columns.theirs.values()]
        self._outranked: list[pa.Array] = []
        self._replaced: list[pa.Table] = []

    def carry_out(self) -> int:
        keys, ranks = self._incoming()
        for file in self._files.stored() if len(keys) else ():
            self._delivery.check_deadline()
            self._make_room(file, keys, ranks)
        outranked = pc.unique(pa.chunked_array(self._outranked, _BYTES))
        replaced = pa.concat_tables(self._replaced) if self._replaced else None
        for chunk in in_chunks(self._delivery.rows.open()):
            rows = self._columns.renamed(chunk)
            own_keys = self._keys_of(rows)
            if replaced:  # An update leaves the columns that others have added as they are.
                earlier = replaced.take(pc.index_in(own_keys, self._keys_of(replaced)))
                for name in self._others:
                    rows = rows.append_column(name, earlier[name])
            self._files.write(rows.filter(pc.invert(pc.is_in(own_keys, outranked))))
        return len(keys) - len(outranked)

    def _incoming(self) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        rank_type = self._columns.arrow.field(self._order).type if self._order else pa.null()
        keys, ranks = [], []
        for source in filter(None, (self._delivery.rows, self._delivery.deletions)):
            for chunk in in_chunks(source.open()):
                rows = self._columns.renamed(chunk)
                keys.append(self._keys_of(rows))
                ranked = self._order in rows.column_names
                ranks.append(rows[self._order].combine_chunks() if ranked else pa.nulls(len(rows), rank_type))
        return pa.chunked_array(keys, _BYTES), pa.chunked_array(ranks, rank_type)

    def _make_room(self, file: FileScanTask, keys: pa.ChunkedArray, ranks: pa.ChunkedArray) -> None:
        stored = self._files.read(file, list({*self._key, *filter(None, [self._order])}))
        stored_keys = self._keys_of(stored)
        rival = pc.index_in(stored_keys, keys)
        goes = rival.is_valid()
        if self._order and goes.true_count:
            old, new = stored[self._order].combine_chunks(), ranks.take(rival).combine_chunks()
            stays = pc.and_(goes, pc.coalesce(pc.greater(old, new), old.is_valid()))
            self._outranked.append(stored_keys.filter(stays))
            goes = pc.and_not(goes, stays)
        if goes.true_count:
            rows = self._files.read(file)
            if self._others:
                self._replaced.append(rows.select([*self._key, *self._others]).filter(goes))
            self._files.rewrite(file, rows.filter(pc.invert(goes)))

    def _keys_of(self, rows: pa.Table) -> pa.Array:
        """One value for each row's key, in which NULL equals NULL, as it does in none of Arrow's joins."""
        parts = [pa.repeat(pa.scalar(b"", _BYTES), len(rows))]
        for name in self._key:
            values = rows[name].combine_chunks()
            if pa.types.is_floating(values.type):
                values = pc.add(values, 0.0)  # -0.0 becomes 0.0.
            elif pa.types.is_timestamp(values.type):
                values = values.cast(pa.int64())
            spelt = values if values.type == _BYTES else values.cast(pa.large_string()).cast(_BYTES)
            length = pc.binary_length(spelt).fill_null(-1).cast(pa.large_string()).cast(_BYTES)
            parts += [length, spelt.fill_null(b"")]
        return pc.binary_join_element_wise(*parts, pa.scalar(b":", _BYTES))


_COMPARISONS = {
    "<": (pc.less, expressions.LessThan),
    "<=": (pc.less_equal, expressions.LessThanOrEqual),
    ">": (pc.greater, expressions.GreaterThan),
    ">=": (pc.greater_equal, expressions.GreaterThanOrEqual),
}


def write_files(files: Files, columns: Columns, delivery: Delivery) -> int:
    """Returns how many rows and deletions take effect."""
    if delivery.mode == "merge":
        return Merge(files, columns, delivery).carry_out()
    if delivery.mode == "replace":
        files.removed += [each.file for each in files.stored()]
    elif delivery.mode == "window" and all(bound.column in columns.theirs for bound in delivery.window):
        _clear_window(files, columns, delivery)
    written = 0
    for chunk in in_chunks(delivery.rows.open()):
        files.write(columns.renamed(chunk))
        written += len(chunk)
    return written


def _clear_window(files: Files, columns: Columns, delivery: Delivery) -> None:
    bounds = [(columns.theirs[bound.column], bound) for bound in delivery.window]
    tests = [_COMPARISONS[bound.operator][1](name, bound.values[0]) for name, bound in bounds]
    for file in files.stored(reduce(expressions.And, tests)):
        delivery.check_deadline()
        times = files.read(file, list({name for name, _ in bounds}))
        goes = reduce(pc.and_, (_meets(times[name], bound) for name, bound in bounds))
        if pc.all(goes).as_py():
            files.removed.append(file.file)
        elif pc.any(goes).as_py():
            files.rewrite(file, files.read(file).filter(pc.invert(goes)))


def _meets(values: pa.ChunkedArray, bound: Bound) -> pa.ChunkedArray:
    return _COMPARISONS[bound.operator][0](values, pa.scalar(bound.values[0], values.type)).fill_null(False)
