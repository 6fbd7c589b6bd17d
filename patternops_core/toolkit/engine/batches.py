"""Sizes Arrow batches by their bytes, so that memory does not follow the width of the rows."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

BATCH_ROWS, BATCH_BYTES = 100_000, 16 << 20


def sized_batches(
    batches: Iterable[pa.RecordBatch], most_rows: int = BATCH_ROWS, most_bytes: int = BATCH_BYTES
) -> Iterator[pa.RecordBatch]:
    """Join small batches and split large ones, in order. Only a single row may exceed `most_bytes`."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        for piece, piece_size in _pieces(batch, most_rows, most_bytes):
            if waiting and (rows + len(piece) > most_rows or size + piece_size > most_bytes):
                yield _joined(waiting)
                rows = size = 0
            waiting.append(piece)
            rows, size = rows + len(piece), size + piece_size
    if waiting:
        yield _joined(waiting)


def _pieces(batch: pa.RecordBatch, most_rows: int, most_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    size = batch.nbytes
    if len(batch) <= 1 or (len(batch) <= most_rows and size <= most_bytes):
        yield batch, size
        return
    for half in (batch.slice(0, len(batch) // 2), batch.slice(len(batch) // 2)):
        yield from _pieces(half, most_rows, most_bytes)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the batches and empty the list, so that they are not held twice."""
    joined = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    batches.clear()
    return joined
