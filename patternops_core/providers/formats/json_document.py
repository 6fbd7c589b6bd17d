"""A JSON document's records, each as its own text. It is parsed whole, so it has a limit."""

import json
import re
from collections.abc import Callable, Iterator

import pyarrow as pa

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.formats.codec import open_codec
from patternops_core.providers.formats.header import HeaderTest
from patternops_core.providers.formats.text import MAX_RECORD_BYTES, TextFile
from patternops_core.sql import nested
from patternops_core.sql.build import DIALECT, column

MAX_DOCUMENT_BYTES = 64 << 20

_SECOND_LINE = re.compile(rb"[\r\n][ \t]*\S")
_BATCH_ROWS = 50_000
_MARKED = nested.with_marked_numbers(column("text")).sql(DIALECT)
_AS_WRITTEN = nested.as_json(column("record")).sql(DIALECT)


def is_document(file: TextFile, *, named_so: bool) -> bool:
    """JSON Lines has a whole value on its first line, and more after it."""
    start = b""
    for chunk in file.utf8_chunks():
        start = (start + chunk).lstrip()
        if _SECOND_LINE.search(start) or len(start) > MAX_RECORD_BYTES:
            break
    first, *more = _SECOND_LINE.split(start, maxsplit=1)
    if not first.startswith(b"[") and not (named_so and first):
        return False
    if not more:
        return True
    with open_codec() as codec:
        return codec.execute("select not json_valid(?)", [first.decode()]).fetchall() == [(True,)]


def records_of(
    file: TextFile, path: str | None, is_record: HeaderTest | None, warn: Callable[[str], None] | None
) -> Iterator[pa.Array]:
    with open_codec() as codec:
        text = _whole(file, warn)
        if not text.strip():
            return
        codec.register("source", pa.table({"text": pa.array([text], pa.string())}))
        if codec.execute("select json_valid(text) from source").fetchall() != [(True,)]:
            raise TerminalError(
                f"`{file.name}` is not valid JSON{_place_of_fault(text)}; mend it, or if it has "
                "one record a line, set `read: {format: jsonl}`"
            )
        del text
        codec.execute(
            f"create table found as select json_extract({_MARKED}, ?) as value from source",
            [nested.pointer(path.split(".")) if path else "$"],
        )
        codec.unregister("source")
        ((start,),) = codec.execute("select left(value, 1) from found").fetchall()
        if start == "{" and not path:
            ((keys, lists),) = codec.execute(
                """select json_keys(value), regexp_matches(value, '":\\[\\{|":\\[\\]') from found"""
            ).fetchall()
            if lists and not (is_record and is_record(keys)):
                raise TerminalError(
                    f"`{file.name}` is one object with a list inside; give the path to its records, like "
                    "`read: {records: data.items}`, or declare the object's own columns"
                )
        elif start != "[":
            place = f"at `{path}`; mend `read.records`" if path else "at its top; mend the file"
            raise TerminalError(f"`{file.name}` has no list of records {place}")
        listed = "[value]" if start == "{" else "json_extract(value, '$[*]')"
        # Arrow takes a long list apart many times faster than the engine's unnest.
        records = codec.sql(f"select {listed} from found").to_arrow_table().column(0).chunk(0).flatten()
        codec.execute("drop table found")
        for first in range(0, len(records), _BATCH_ROWS):
            codec.register("records", pa.table({"record": records.slice(first, _BATCH_ROWS)}))
            texts = codec.sql(f"select coalesce({_AS_WRITTEN}, 'null') from records").to_arrow_table()
            yield texts.column(0).combine_chunks()


def _whole(file: TextFile, warn: Callable[[str], None] | None) -> bytes:
    text = bytearray()
    for chunk in file.utf8_chunks(warn):
        text += chunk
        if len(text) > MAX_DOCUMENT_BYTES:
            raise TerminalError(
                f"`{file.name}` is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a JSON document; "
                "split it, or save it as JSON Lines"
            )
    return bytes(text)


def _place_of_fault(text: bytes) -> str:
    try:
        json.loads(text, object_pairs_hook=lambda pairs: None)
    except json.JSONDecodeError as error:
        return f" at line {error.lineno}, column {error.colno}"
    except (RecursionError, ValueError):
        pass
    return ""
