"""Masks values in place in JSON text.

Python finds the values and marks them, and SQL masks them, so a field gets the same hash as a column.
"""

import difflib
import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.definition.fields import ANY
from patternops_core.sql.build import fill
from patternops_core.sql.field_lineage import remaining
from patternops_core.sql.scrub.rewriting import let

_CUT = "\x1f"  # JSON text cannot hold a control character.
_MOST_PLACES = 2000

_Pending = tuple[tuple[str, str], ...]
"""What is left of each path, with the whole path."""


class _Number(str):
    """A number as it was written, since a parser would round it."""


class _Object(list[tuple[str, Any]]):
    """An object's members, with any duplicate keys."""


class FieldMasker:
    def __init__(self, masks: Mapping[str, str]) -> None:
        """`masks` has each field's mask by its path."""
        self._masks = masks
        self.unmatched = set(masks)
        """The paths that no document has had so far."""
        self.has_documents = False
        self._places: set[str] = set()

    def masked(self, backend: Backend, text: exp.Expr, mask: Callable[[exp.Expr, str], exp.Expr]) -> exp.Expr:
        """Give the masked JSON text. It is NULL where a value could not be told from its surroundings."""
        marked = exp.Anonymous(this=backend.define(self._marked), expressions=[text.copy()])
        choices = [
            exp.If(this=fill("starts_with(_piece, $letter)", letter=kind[0]), true=_replacement(kind, mask))
            for kind in sorted(set(self._masks.values()) - {"drop"})
        ]
        if not choices:
            return fill("nullif($marked, '')", marked=marked)
        return fill(
            """nullif(list_aggregate(list_transform(string_split($marked, $cut), lambda _piece, _at:
                   case when _at % 2 = 1 then _piece else $masked end), 'string_agg', ''), '')""",
            marked=marked,
            cut=_CUT,
            masked=exp.Case(ifs=choices),
        )

    def is_misspelt(self, path: str) -> bool:
        """Say whether the documents have a place that differs from this one by a slip."""
        own = "".join(f".{step}" for step in path.lower().split(".") if step != ANY and not step.isdigit())
        others = {place for place in self._places if not own.startswith(f"{place}.") and place != own}
        shifted = any(own.endswith(place) or place.endswith(own) for place in others)
        return shifted or bool(difflib.get_close_matches(own, others, cutoff=0.85))

    def _marked(self, texts: pa.Array) -> pa.Array:
        return pa.array(map(self._document, texts.to_pylist()), pa.string())

    def _document(self, text: str) -> str:
        self.has_documents = True
        try:
            value = json.loads(
                text,
                object_pairs_hook=_Object,
                parse_int=_Number,
                parse_float=_Number,
                parse_constant=_Number,
            )
            written = self._written(value, tuple((path, path) for path in self._masks))
            if self.unmatched and len(self._places) < _MOST_PLACES:
                self._places.update(_places(value))
            written.encode()  # Half of a surrogate pair cannot be stored.
        except (ValueError, RecursionError):
            return ""
        return written

    def _written(self, value: Any, pending: _Pending) -> str:
        mask = self._mask_here(pending)
        if value is None or mask == "drop":
            return "null"
        # Scrubbing goes on into a list or an object, so that it keeps its shape.
        if mask and not (mask == "scrub" and isinstance(value, list)):
            return f"{_CUT}{mask[0]}{self._written(value, ())}{_CUT}"
        if isinstance(value, _Object):
            below = ((key, item, _of_member(pending, key, item)) for key, item in value)
            members = (
                f"{json.dumps(key, ensure_ascii=False)}:{self._written(item, rest)}"
                for key, item, rest in below
                if self._mask_here(rest) != "drop"
            )
            return f"{{{','.join(members)}}}"
        if isinstance(value, list):
            return f"[{','.join(self._written(item, _below(pending, at)) for at, item in enumerate(value))}]"
        if isinstance(value, _Number):
            return value
        if value and isinstance(value, str) and any(rest for rest, _ in pending):
            # A text in place of a list is its one item. In place of an object, it may hold the field.
            items = tuple(each for each in _below(pending, 0) if each not in pending)
            if not self._mask_here(items):
                raise ValueError("a text is in place of an object")
            return self._written(value, tuple(each for each in items if not each[0]))
        return json.dumps(value, ensure_ascii=False)

    def _mask_here(self, pending: _Pending) -> str | None:
        """Of several masks for one value, the one that leaves least is taken."""
        if not (paths := [path for rest, path in pending if not rest]):
            return None
        self.unmatched.difference_update(paths)
        return min(
            (self._masks[path] for path in paths), key=("drop", "redact", "hash", "partial", "scrub").index
        )


def _of_member(pending: _Pending, key: str, item: Any) -> _Pending:
    """Where `*` meets an object, a text among its members is not taken to be in place of an item."""
    below = _below(pending, key)
    if not (below and isinstance(item, str)):
        return below
    guessed = {(rest[2:], path) for rest, path in pending if rest.startswith(f"{ANY}.")}
    return tuple(each for each in below if each not in guessed)


def _below(pending: _Pending, step: str | int) -> _Pending:
    return _each_remaining(pending, step) if pending else ()


@lru_cache(maxsize=4096)
def _each_remaining(pending: _Pending, step: str | int) -> _Pending:
    return tuple((left, path) for rest, path in pending for left in sorted(remaining(rest, step)))


def _places(value: Any, above: str = "") -> Iterator[str]:
    if isinstance(value, _Object):
        for key, item in value:
            yield (place := f"{above}.{key.lower()}")
            yield from _places(item, place)
    elif isinstance(value, list):
        for item in value:
            yield from _places(item, above)


def _replacement(kind: str, mask: Callable[[exp.Expr, str], exp.Expr]) -> exp.Expr:
    """Give the JSON that replaces `_piece`, which is a mask's first letter and a value's JSON."""
    token = fill("substring(_piece, 2)")
    text = fill(
        """case when starts_with($token, '"') then json_extract_string($token, '$') else $token end""",
        token=token,
    )
    template = "case when _new = _old then $token else cast(to_json(_new) as text) end"
    return let("_old", text, let("_new", mask(exp.column("_old"), kind), fill(template, token=token)))
