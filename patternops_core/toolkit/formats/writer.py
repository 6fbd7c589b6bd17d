"""Writes rows as one file, in formats that `acquire` reads back equal, but for rows with no value."""

import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from patternops_core import disk
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.sql.build import DIALECT, column, fill, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.toolkit.formats.codec import open_codec
from patternops_core.toolkit.formats.workbook_writer import write_workbook

_WIDE_ROW_BYTES = 2000
# A string, which stays; or white space or a trailing comma, which go.
_LOOSE_JSON = r"""("(?:[^"\\]|\\.)*")|\s+|,\s*([\]}])"""


def cell(name: str, type_: str) -> exp.Expr:
    return as_text(column(name), type_) if type_ in ("timestamp", "datetime", "binary") else column(name)


def json_record(types: Mapping[str, str]) -> exp.Expr:
    """One line. It is joined as text, since parsing a `json` value would round its numbers to floats."""
    parts: list[exp.Expr] = []
    for name, type_ in types.items():
        label = ("," if parts else "{") + json.dumps(name, ensure_ascii=False) + ":"
        parts += [exp.Literal.string(label), fill("coalesce($value, 'null')", value=_json(name, type_))]
    return exp.Anonymous(this="concat", expressions=[*parts, exp.Literal.string("}")])


def _json(name: str, type_: str) -> exp.Expr:
    value = cell(name, type_)
    if type_ == "json":
        tight = r"regexp_replace(cast($value as text), $loose, '\1\2', 'g')"
        return fill(tight, value=value, loose=_LOOSE_JSON)
    if type_ == "float":  # JSON has no NaN and no infinity.
        value = fill("case when isfinite($value) then $value end", value=value)
    return fill("cast(to_json($value) as text)", value=value)


_OPTIONS = {
    "csv": "format csv, header",
    "tsv": "format csv, header, delimiter '\t'",
    "jsonl": "format csv, header false, quote '', escape '', delimiter '\x01'",
}
# In UTC, 9999 in the west is the year 10000, and the year 1 in the east is BC. Few readers take those.
_INSTANT = """case
    when $value >= '10000-01-01 00:00:00+00' and $value < '10000-01-01 12:00:00+00'
    then rtrim($west, 'Z') || '-12:00'
    when $value < '0001-01-01 00:00:00+00' and $value >= '0001-01-01 00:00:00+15'
    then rtrim($east, 'Z') || '+15:00'
    else $utc end"""


def write_file(
    target: Path | BinaryIO, format_: str, compression: str | None, rows: Rows, types: Mapping[str, str]
) -> int:
    if format_ == "parquet":
        return _write_parquet(target, rows)
    failures: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from rows.open()
        except StageError as error:
            failures.append(error)
            raise

    source = select(
        (named(_instant(name), name) if type_ == "timestamp" else name for name, type_ in types.items()),
        Relation("published", dict(types)),
    ).sql(DIALECT)
    types = {name: "text" if type_ == "timestamp" else type_ for name, type_ in types.items()}
    cells = [named(cell(name, type_), name) for name, type_ in types.items()]
    items = ", ".join(each.sql(DIALECT) for each in ([json_record(types)] if format_ == "jsonl" else cells))
    try:
        with open_codec() as codec, _path_to(target, codec, failures) as path:
            rest = batches()
            first = list(islice(rest, 1))
            # Other threads would pile rows up in memory while one waits to send, or writes wide ones.
            if not isinstance(target, Path) or any(
                each.nbytes > _WIDE_ROW_BYTES * len(each) for each in first
            ):
                codec.execute("set threads = 1")
            stream = pa.RecordBatchReader.from_batches(rows.schema, chain(first, rest))
            codec.from_arrow(stream.__arrow_c_stream__()).create_view("published")
            options = f"{_OPTIONS[format_]}, compression {compression or 'none'}, use_tmp_file false"
            ((written,),) = codec.execute(
                f"copy (select {items} from ({source})) to ? ({options})", [path]
            ).fetchall()
    except StageError as error:
        raise (failures[0] if failures else error) from None
    return int(written)


def write_packed(
    target: Path | BinaryIO,
    format_: str,
    member: str | None,
    rows: Rows,
    types: Mapping[str, str],
    scratch: Path,
) -> int:
    """Write a workbook, or a zip of one `member`. Their libraries need a file in which they can seek."""
    with disk.scratch_folder(scratch) as folder:
        file = folder / "rows"
        if format_ == "xlsx":
            written = write_workbook(file, rows, types)
        else:
            written = write_file(file, format_, None, rows, types)
        if member:
            with zipfile.ZipFile(folder / "zip", "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(file, member)
            file = folder / "zip"
        if isinstance(target, Path):
            shutil.copyfile(file, target)
        else:
            with file.open("rb") as content:
                shutil.copyfileobj(content, target, 1 << 20)
    return written


def _instant(name: str) -> exp.Expr:
    value = column(name)
    west, east = (
        as_text(fill("$value + to_hours($hours)", value=value, hours=hours), "timestamp")
        for hours in (-12, 15)
    )
    return fill(_INSTANT, value=value, west=west, east=east, utc=as_text(value, "timestamp"))


@contextmanager
def _path_to(
    target: Path | BinaryIO, codec: duckdb.DuckDBPyConnection, failures: list[BaseException]
) -> Iterator[str]:
    if isinstance(target, Path):
        yield str(target)
        return
    from patternops_core.toolkit.formats.bridge import Bridge  # Needs a remote folder's extra.

    bridge, path = Bridge("stream", failures), "stream://published"
    codec.register_filesystem(bridge)
    with bridge.sink(path, target):
        yield path


def _write_parquet(target: Path | BinaryIO, rows: Rows) -> int:
    written = 0
    with pq.ParquetWriter(target, rows.schema) as writer:
        for batch in rows.open():
            writer.write_batch(batch)
            written += len(batch)
    return written
