"""Each write mode, as files that come and files that go."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.delivery import Delivery
from patternops_core.providers.iceberg.columns import Columns
from patternops_core.providers.iceberg.files import Files, in_chunks
from patternops_core.providers.iceberg.merging import Merge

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
