"""What a stage may ask of a table. DAG parsing imports this, so it imports no driver."""

from collections.abc import Iterator

from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.reading import FILE_KEYS

RECEIPTS_TABLE = "patternops_receipts"
_FOR_FILES = ("format", *FILE_KEYS, "records")

Problems = Iterator[tuple[Place, str]]


def review(use: Acquire | Publish) -> Problems:
    names = use.object.split(".")
    if any(sign in use.object for sign in "*?"):
        yield ("object",), "a table is not found by a pattern; name one, as `table` or `schema.table`"
    elif len(names) > 2 or not all(names) or "\0" in use.object:
        yield ("object",), "this names no table; write `table` or `schema.table`"
    yield from _review_reading(use) if isinstance(use, Acquire) else _review_publishing(use)


def _review_reading(use: Acquire) -> Problems:
    for key in _FOR_FILES:
        if getattr(use.read, key) is not None:
            yield ("read", key), f"`{key}` is for files, not tables; remove it"


def _review_publishing(use: Publish) -> Problems:
    modes = "`replace`, `append`, `merge` or `window`"
    if "mode" not in use.write.model_fields_set and use.write.missing != "delete":
        place = ("write",) if "write" in use.model_fields_set else ()
        yield place, f"say what becomes of the table's rows; add `write` with the mode {modes}"
    if use.write.mode == "history":
        fix = "keep the history in the dataset, and publish that with `replace` or `merge`"
        yield ("write", "mode"), f"`history` cannot be published, since a table mirrors its dataset; {fix}"
    if "allow_empty" in use.write.model_fields_set:
        fix = "guard that with a `row_count` check"
        yield ("write", "allow_empty"), f"a table always mirrors its dataset; {fix}"
    if use.object.rpartition(".")[2].lower() == RECEIPTS_TABLE:
        yield ("object",), f"`{RECEIPTS_TABLE}` holds the receipts of what is published; choose another name"
