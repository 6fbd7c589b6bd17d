"""Arrow values, made without PyArrow's conversion of Python values.

That conversion imports pandas wherever it is installed, which takes longer than reading most files does.
"""

from array import array
from collections.abc import Iterable
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc


def number(value: int) -> pa.Scalar:
    return pa.arange(value, value + 1)[0]


def whole_text(value: pa.Buffer) -> pa.Array:
    """The bytes as an array of one text, without a copy."""
    offsets = pa.concat_arrays([pa.arange(0, 1), pa.arange(len(value), len(value) + 1)]).buffers()[1]
    return pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, value])


def cut(data: bytes, sizes: Iterable[int]) -> pa.Array:
    """Valid UTF-8 as texts of these sizes, without a copy."""
    ends = array("i", accumulate(sizes, initial=0))
    return pa.Array.from_buffers(pa.string(), len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(data)])


def binary(value: bytes) -> pa.Scalar:
    return whole_text(pa.py_buffer(value)).view(pa.large_binary())[0]


def text(value: str) -> pa.Scalar:
    return whole_text(pa.py_buffer(value.encode())).cast(pa.string())[0]


FALSE = pc.equal(number(0), number(1))


def positions(name: str, lines: pa.Array) -> pa.Array:
    """`name:line`, for each of the lines."""
    return pc.binary_replace_slice(lines.cast(pa.string()), 0, 0, f"{name}:")
