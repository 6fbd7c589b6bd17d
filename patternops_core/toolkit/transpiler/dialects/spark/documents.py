"""JSON, taken apart as text. Spark's own functions lose the order of keys, or the quotes of a string."""

import json
import re
from collections.abc import Sequence

from patternops_core.toolkit.transpiler.dialects.spark.casts import READERS, convert, float_text
from patternops_core.toolkit.transpiler.dialects.spark.syntax import matching, once, quoted
from patternops_core.toolkit.transpiler.json_paths import Step, steps_of
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError, list_of, widens, written

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKENS = quoted(rf'{_STRING}|[^\s"\[\]{{}},:]++|[\[\]{{}},:]')
_TYPES = {"{": "OBJECT", "[": "ARRAY", '"': "VARCHAR", "t": "BOOLEAN", "f": "BOOLEAN", "n": "NULL"}


def _document(term: Term) -> str:
    """With no blanks, and with strings and numbers formatted as DuckDB writes them back."""
    if term.type != "json" and not widens(term, "text"):
        raise UnsupportedError(f"{term.type} in the place of JSON", "cast it")
    standardised = (
        f"case when contains(token, {quoted(chr(92))}) "
        f"then regexp_extract(to_json(array({_unquoted('token')})), '(?s).(.*).', 1) "
        f"when {matching('token', '-?[0-9]+[.eE].*')} then {float_text('double(token)', in_json=True)} "
        "when token = '-0' then '0' else token end"
    )
    tokens = f"regexp_extract_all({convert(term, 'json').sql}, {_TOKENS}, 0)"
    return f"array_join(transform({tokens}, token -> {standardised}), '')"


def _unquoted(string: str) -> str:
    return f"from_json(concat('[', {string}, ']'), 'array<string>')[0]"


def _members(document: str) -> str:
    """Of an object, each `"key":value`; of a list, each item."""
    closes = "piece in (']', '}')"
    step = (
        "case when walk.depth = 0 then named_struct('depth', 1, 'part', '', 'found', walk.found) "
        f"when walk.depth = 1 and (piece = ',' or {closes}) then named_struct('depth', 1, 'part', '', "
        "'found', if(walk.part = '', walk.found, array_append(walk.found, walk.part))) "
        f"else named_struct('depth', walk.depth + int(piece in ('[', '{{')) - int({closes}), "
        "'part', walk.part || piece, 'found', walk.found) end"
    )
    start = "named_struct('depth', 0, 'part', '', 'found', cast(array() as array<string>))"
    tokens = f"regexp_extract_all({document}, {_TOKENS}, 0)"
    return f"aggregate({tokens}, {start}, (walk, piece) -> {step}, walk -> walk.found)"


def _label(key: str) -> str:
    return json.dumps(key, ensure_ascii=False) + ":"


def _child(document: str, step: Step) -> str:
    key, place = step
    if place is not None and place < 0:
        raise UnsupportedError("a path into JSON that counts from the end", "count from the start")

    def picked(whole: str) -> str:
        label = _label(key or "")
        member = f"get(filter({_members(whole)}, member -> startswith(member, {quoted(label)})), 0)"
        of_object = f"when '{{' then substr({member}, {len(label) + 1}) " * (key is not None)
        of_list = f"when '[' then get({_members(whole)}, {place}) " * (place is not None)
        return f"case left({whole}, 1) {of_object}{of_list}end"

    return once(picked, document)


def _extracted(document: Term, path: Term) -> Term:
    sql = _document(document)
    for step in steps_of(path):
        sql = _child(sql, step)
    return Term(sql, "json")


def _as_string(document: Term, path: Term) -> Term:
    def bare(value: str) -> str:
        return f"case when startswith({value}, '\"') then {_unquoted(value)} else nullif({value}, 'null') end"

    return Term(once(bare, _extracted(document, path).sql), "text")


def _type(document: Term) -> Term:
    def named(value: str) -> str:
        arms = " ".join(f"when startswith({value}, '{sign}') then '{name}'" for sign, name in _TYPES.items())
        return (
            f"case {arms} when {matching(value, '[0-9]+')} then 'UBIGINT' "
            f"when {matching(value, '-[0-9]+')} then 'BIGINT' when {value} is not null then 'DOUBLE' end"
        )

    return Term(once(named, _document(document)), "text")


def _keys(document: Term) -> Term:
    def listed(whole: str) -> str:
        key = _unquoted(f"regexp_extract(member, {quoted(_STRING)}, 0)")
        return f"transform(filter({_members(whole)}, member -> startswith({whole}, '{{')), member -> {key})"

    return Term(once(listed, _document(document)), list_of("text"))


def _patched(document: Term, patch: Term) -> Term:
    """Only a patch that removes one key, as `path` needs."""
    keys, rest = list[str](), written(patch, "a patch")
    while found := re.fullmatch(r'\{("(?:[^"\\]|\\.)*"):(.*)\}', rest):
        keys, rest = [*keys, json.loads(found[1])], found[2]
    if rest != "null" or not keys:
        raise UnsupportedError("a patch that does more than remove one key")
    return Term(
        once(lambda whole: f"if({whole} is null, null, {_less(whole, keys)})", _document(document)), "json"
    )


def _less(whole: str, keys: Sequence[str]) -> str:
    label = quoted(_label(keys[0]))
    kept = (
        f"filter({_members(whole)}, member -> startswith({whole}, '{{') and not startswith(member, {label}))"
    )
    if keys[1:]:  # What was patched comes last.
        inner = f"coalesce({_child(whole, (keys[0], None))}, '{{}}')"
        kept = f"array_append({kept}, {label} || {once(lambda part: _less(part, keys[1:]), inner)})"
    return f"concat('{{', array_join({kept}, ','), '}}')"


def _is_valid(document: Term) -> Term:
    def checked(text: str) -> str:
        return f"case when {text} is not null then {READERS['json'](text)} is not null end"

    return Term(once(checked, convert(document, "text").sql), "boolean")


RULES: Rules = {
    "json_extract": _extracted,
    "json_extract_string": _as_string,
    "json_type": _type,
    "json_keys": _keys,
    "json_merge_patch": _patched,
    "json_valid": _is_valid,
}
