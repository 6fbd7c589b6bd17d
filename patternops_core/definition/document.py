"""YAML and JSON as a tree of text with positions.

Scalars stay text here, so that the schema decides their type: `NO` and `0012` are not lost to
YAML's own guesses. The tree is built from parser events, so limits apply before anything expands.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from patternops_core.definition import limits
from patternops_core.definition.problems import DefinitionError, Problem, SourceText, shown_path

Place = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a document to one value."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MOST_SYNTAX_PROBLEMS = 100  # Each takes a pass over the text, and the file may be another tool's.
_NULLS = frozenset({"null", "Null", "NULL", "~"})
_JSON_BODIES = (("acquire", "body"), ("auth", "body"))
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][-+][0-9]{1,2})?)?")
_SURROGATE_PAIR = re.compile(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
# What comes along when YAML is copied from a web page.
_PASTED = {
    re.compile(r"\A\s*`"): "this is a Markdown fence; remove the lines of backticks",
    re.compile(r"^ *(?:[a-z_]+:)?\xa0", re.MULTILINE): "this is a no-break space; type an ordinary one",
}
# YAML blames the line after each of these.
_MISTYPED_START = {
    re.compile(
        r"\A(?:(?: *#.*|---| *)\n)*( +)pipeline:.*\n+\w"
    ): "`pipeline` is indented; remove the space before it",
    re.compile(r"^pipeline:(\w)", re.MULTILINE): "put a space after the colon",
}
_SYNTAX_ADVICE = {
    "cannot start any token": "indent with spaces, not tabs, and quote text that starts with a sign",
    "tab character": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and quote text that holds `: `",
    "expected ',' or": "close the bracket, and quote text that holds brackets or commas",
    "alphabetic or numeric": "quote text that starts with `*` or `&`",
    "nesting depth": f"the limit is {limits.MAX_DEPTH} levels, so flatten it",
    "unknown escape": "put text with backslashes in single quotes",
    "end of stream": "close the quote",
}


@dataclass(frozen=True)
class Substituted:
    """A text whose variables have been replaced."""

    written: str
    text: str
    spans: tuple[tuple[int, int, int], ...]
    """For each variable: where it starts and ends as written, and the length of its value."""

    def written_offset(self, offset: int) -> int:
        """An offset within a value stands for the variable's start."""
        for start, end, length in self.spans:
            if offset < start + length:
                return min(offset, start)
            offset += end - start - length
        return offset


@dataclass
class Node:
    value: str | list[Node] | dict[str, Node]
    line: int
    column: int
    style: str = ""
    keys: dict[str, Node] = field(default_factory=dict)
    values: int = 1
    characters: int = 0
    depth: int = 1
    source: SourceText | None = None
    """The base that it was written in. None for the document's own file."""
    copy: str = ""
    """Which copy of a `for_each` it belongs to, in words."""
    substituted: Substituted | None = None

    def plain(self, own_key: str = "") -> Any:
        if isinstance(self.value, dict):
            return {
                key: node.as_json() if node.is_null or (own_key, key) in _JSON_BODIES else node.plain(key)
                for key, node in self.value.items()
            }
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def as_json(self) -> Any:
        """Give a value that has no schema. Unquoted, what JSON reads as a number or a boolean is one."""
        if isinstance(self.value, dict):
            return {key: node.as_json() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.as_json() for node in self.value]
        if not self.style and _JSON_LITERAL.fullmatch(self.value):
            return json.loads(self.value)
        return None if self.is_null else self.value

    @property
    def is_null(self) -> bool:
        return not self.style and isinstance(self.value, str) and self.value in _NULLS

    def count_in(self, child: Node) -> None:
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


@dataclass
class Document:
    """A parsed file, and the problems reported against it so far."""

    source: SourceText
    root: Node
    problems: list[Problem]
    included: list[SourceText] = field(default_factory=list)
    """The other files that were read for it. A cached plan holds only while they are the same."""
    substitute: dict[str, Callable[[SourceText], Substituted]] = field(default_factory=dict)
    """By stage: replaces the variables in a file that it names."""

    def report(self, place: Place, message: str, *, at_key: bool = False) -> None:
        self.report_at(self._find(place, at_key), message)

    def report_at(self, node: Node, message: str) -> None:
        source = node.source or self.source
        self.problems.append(source.problem(node.line, node.column, message + self.context(node)))

    def report_within(self, place: Place, offset: int, message: str) -> None:
        """Report a problem at an offset into a scalar's text, however that is quoted or folded."""
        node = self._find(place, at_key=False)
        self.report_inside(
            node, node.substituted.written_offset(offset) if node.substituted else offset, message
        )

    def report_inside(self, node: Node, offset: int, message: str) -> None:
        """The offset is into the scalar as it was written."""
        source = node.source or self.source
        text, position = source.text, source.offset(node.line, node.column)
        if node.style in ("|", ">"):
            position = text.find("\n", position)
        found = position
        for character in (node.substituted.written if node.substituted else str(node.value))[: offset + 1]:
            if not character.isspace() and (match := text.find(character, position)) >= 0:
                found, position = match, match + 1
        self.problems.append(source.problem_at(found, message + self.context(node)))

    def context(self, node: Node) -> str:
        """Say which use of a line is meant, since a base or a `for_each` has several."""
        extended = f"as {shown_path(self.source.path)} extends it" if node.source else ""
        said = ", ".join(filter(None, [node.copy, extended]))
        return f" ({said})" if said else ""

    def node_at(self, place: Place) -> Node:
        return self._find(place, at_key=False)

    def named_file(self, place: Place) -> Path:
        """Give the file that a value names, from the folder of the file in which its key was written."""
        holder = self._find(place, at_key=True).source or self.source
        return holder.path.parent / str(self.node_at(place).value)

    def raise_problems(self) -> None:
        if self.problems:
            raise DefinitionError(self.problems)

    def _find(self, place: Place, at_key: bool) -> Node:
        node = key = self.root
        for step in place:
            if isinstance(node.value, dict) and step in node.value:
                node, key = node.value[str(step)], node.keys[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = key = node.value[step]
            else:
                return node if isinstance(node.value, str) and node.value else key
        return key if at_key or not isinstance(node.value, str) or not node.value else node


def decode(raw: bytes, errors: str = "strict") -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig", errors).replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: Path, *, may_hold_secrets: bool = False) -> SourceText:
    unread = SourceText(path, "")
    try:
        with path.open("rb") as file:
            raw = file.read(limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DefinitionError([unread.problem(1, 1, f"cannot read the file: {error.strerror}")]) from None
    if len(raw) > limits.MAX_FILE_BYTES:
        raise DefinitionError([unread.problem(1, 1, "the file is over the limit of 1 MB; split it")])
    try:
        return SourceText(path, decode(raw), may_hold_secrets)
    except UnicodeDecodeError:
        source = SourceText(path, decode(raw, "replace"), may_hold_secrets)
        message = "the file is not UTF-8; save it again as UTF-8"
        raise DefinitionError([source.problem_at(source.text.find("\ufffd"), message)]) from None


def parse_document(source: SourceText) -> Document:
    """Parse a file. Raises for what stops the reading; duplicate keys are left in `problems`."""
    if unprintable := _UNPRINTABLE.search(source.text):
        message = f"the control character U+{ord(unprintable[0]):04X} is not allowed; remove it"
        raise DefinitionError([source.problem_at(unprintable.start(), message)])
    for pattern, message in _PASTED.items():
        if pasted := pattern.search(source.text):
            raise DefinitionError([source.problem_at(pasted.end() - 1, message)])
    text = source.text
    if source.path.suffix.lower() == ".json":
        # JSON spells an emoji as two escapes, which YAML does not read.
        text = _SURROGATE_PAIR.sub(lambda m: m[0] if m[0] == "\\\\" else json.loads(f'"{m[0]}"'), text)
    builder = _Builder(source, yaml.parse(text, Loader=_LOADER))
    try:
        return Document(source, builder.document(), builder.problems)
    except yaml.MarkedYAMLError as error:
        raise DefinitionError([*builder.problems, _syntax_problem(source, error)]) from None


def _syntax_problem(source: SourceText, error: yaml.MarkedYAMLError) -> Problem:
    for pattern, message in _MISTYPED_START.items():
        if mistyped := pattern.search(source.text):
            return source.problem_at(mistyped.start(1), message)
    what = error.problem or "it cannot be read"
    fix = next(
        (text for sign, text in _SYNTAX_ADVICE.items() if sign in what), "check indentation and quotes"
    )
    left_open = "flow" in (error.context or "") or "end of stream" in what or "expected ':'" in what
    mark = (error.context_mark if left_open else None) or error.problem_mark
    line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
    return source.problem(line, column, f"not valid YAML ({what}); {fix}")


class _Builder:
    def __init__(self, source: SourceText, events: Iterator[Any]) -> None:
        self.source = source
        self.events = events
        self.anchors: dict[str, Node] = {}
        self.problems: list[Problem] = []
        self.values_read = 0

    def document(self) -> Node:
        root = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self.events), depth=1)
                if root is None or root.value == "":
                    root = node
                elif node.value != "":
                    self._report(node, "a file holds one document; move this one to a file of its own")
        return root or Node("", 1, 1)

    def _node(self, event: Any, depth: int) -> Node:
        node = Node("", event.start_mark.line + 1, event.start_mark.column + 1)
        self.values_read += 1
        self._check_limits(node, node, depth)
        if isinstance(event, yaml.AliasEvent):
            name = str(event.anchor)
            if name not in self.anchors:
                raise self._refusal(node, f"no `&{name}` is complete above; quote text that starts with `*`")
            self._check_limits(self.anchors[name], node, depth)
            return self.anchors[name]
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            self._report(node, "YAML tags are not supported; quote text that starts with `!`")
        if isinstance(event, yaml.ScalarEvent):
            node.value, node.characters = event.value, len(event.value)
            node.style = event.style or ("!" if event.tag else "")
            if "\0" in event.value:
                self._report(node, "text cannot hold the character U+0000; remove it")
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = list(self._children(node, depth))
        else:
            self._fill_mapping(node, self._children(node, depth))
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _children(self, parent: Node, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            parent.count_in(child)
            self._check_limits(parent, parent, depth)
            yield child

    def _fill_mapping(self, node: Node, children: Iterator[Node]) -> None:
        entries: dict[str, Node] = {}
        own_keys: dict[str, Node] = {}
        for key, value in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                self._report(key, "a key must be text; there is no templating, so quote text with `{{`")
            elif key.value == "<<" and not key.style:
                self._merge(value, entries, node.keys)
            elif first := own_keys.get(key.value):
                self._report(key, f"duplicate key `{key.value}` (first on line {first.line}); keep one")
            else:
                entries[key.value] = value
                node.keys[key.value] = own_keys[key.value] = key
        node.value = entries

    def _merge(self, merged: Node, entries: dict[str, Node], keys: dict[str, Node]) -> None:
        for mapping in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(mapping.value, dict):
                self._report(mapping, "`<<` takes a mapping, or a list of mappings")
                continue
            for name, value in mapping.value.items():
                entries.setdefault(name, value)
                keys.setdefault(name, mapping.keys[name])

    def _check_limits(self, node: Node, at: Node, depth: int) -> None:
        if depth + node.depth - 1 > limits.MAX_DEPTH:
            raise self._refusal(at, f"nested deeper than the limit of {limits.MAX_DEPTH} levels; flatten it")
        if (
            max(node.values, self.values_read) > limits.MAX_VALUES
            or node.characters > limits.MAX_EXPANDED_CHARACTERS
        ):
            raise self._refusal(
                at,
                f"with aliases expanded, the file is over the limit of {limits.MAX_VALUES:,} values "
                f"or {limits.MAX_EXPANDED_CHARACTERS:,} characters; split it",
            )

    def _report(self, node: Node, message: str) -> None:
        if len(self.problems) < _MOST_SYNTAX_PROBLEMS:
            self.problems.append(self.source.problem(node.line, node.column, message))

    def _refusal(self, node: Node, message: str) -> DefinitionError:
        return DefinitionError([*self.problems, self.source.problem(node.line, node.column, message)])
