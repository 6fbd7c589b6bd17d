"""Brings outside rows to the executors. They are not yet masked, so they lie in the store only encrypted.

Each block is a JSON list of rows under AES-GCM. The key is made for one session and is never in the store,
so what a kill leaves there cannot be read.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from patternops_core.contracts.backend import StagingArea
from patternops_core.contracts.relation import Rows
from patternops_core.toolkit.engine.arrow import cell_texts
from patternops_core.toolkit.transpiler.dialects.spark import zones
from patternops_core.toolkit.transpiler.dialects.spark.syntax import native, typed
from patternops_core.toolkit.transpiler.terms import element_of

BLOCKS = "block binary"
WRITING = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.block.size": str(8 << 20),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
}
"""For blocks that Spark writes. It reads a whole row group at once, and else sizes one every 100 rows."""
_SCHEMA = pa.schema({"block": pa.binary()})
_BLOCK_BYTES = 1 << 20
_NONCE_BYTES = 12
_BLOCKS_IN_A_FILE = 256
_READING = "map('mode', 'FAILFAST', 'allowUnquotedControlChars', 'true')"
_FROM_TEXT = {
    "binary": "unhex({})",
    "date": "date_from_unix_date(int({}))",
    "datetime": zones.datetime_at("bigint({})"),
    "timestamp": "timestamp_micros(bigint({}))",
}


def write_encrypted(
    rows: Rows, types: Sequence[str], key: bytes, staging_area: StagingArea, folder: str
) -> tuple[list[str], int]:
    """Write the rows as encrypted blocks, and give the files and the number of rows."""
    count, files = 0, list[str]()

    def counted() -> Iterator[bytes]:
        nonlocal count
        for batch in rows.open():
            count += len(batch)
            yield from blocks_of(batch, types)

    blocks = counted()
    for first in blocks:
        files.append(f"{folder}/{len(files):06}.parquet")
        with (
            staging_area.creating(files[-1]) as stream,
            pq.ParquetWriter(
                stream, _SCHEMA, compression="none", use_dictionary=False, write_statistics=False
            ) as file,
        ):
            for block in itertools.chain([first], itertools.islice(blocks, _BLOCKS_IN_A_FILE - 1)):
                file.write_table(pa.table([[encrypt(key, block)]], _SCHEMA))
    return files, count


def encrypt(key: bytes, plain: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, None)


def decrypt(key: bytes, encrypted: bytes) -> bytes:
    return AESGCM(key).decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], None)


def decrypted(blocks: str, key: str, types: Sequence[str]) -> str:
    """Give the query that reads the rows back, by Spark's own `aes_decrypt`."""
    fields = ",".join(
        f"c{at}:{native(each) if element_of(each) else 'string'}" for at, each in enumerate(types)
    )
    values = ", ".join(
        f"{_FROM_TEXT[each].format(f'c{at}') if each in _FROM_TEXT else typed(f'c{at}', each).sql} as c{at}"
        for at, each in enumerate(types)
    )
    texts = f"select string(aes_decrypt(block, {key}, 'GCM')) as text from {blocks}"
    rows = f"select inline(from_json(text, 'array<struct<{fields}>>', {_READING})) from ({texts})"
    return f"(select {values} from ({rows}))"


def blocks_of(batch: pa.RecordBatch, types: Sequence[str]) -> Iterator[bytes]:
    step = max(1, len(batch) * _BLOCK_BYTES // max(1, batch.nbytes))
    for start in range(0, len(batch), step):
        cells = map(_as_json, batch.slice(start, step).columns, types)
        labelled = ((f'{"," if at else "{"}"c{at}":', each) for at, each in enumerate(cells))
        records = pc.binary_join_element_wise(*itertools.chain.from_iterable(labelled), "}", "")
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(records)], records), ",")
        yield b"[" + joined[0].as_buffer().to_pybytes() + b"]"


def _as_json(values: pa.Array, type_: str) -> pa.Array:
    if element_of(type_):
        return cell_texts(values, type_).fill_null("null")
    escaped = pc.replace_substring(pc.replace_substring(cell_texts(values, type_), "\\", "\\\\"), '"', '\\"')
    return pc.binary_join_element_wise('"', escaped, '"', "").fill_null("null")
