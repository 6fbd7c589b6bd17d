"""Writes surveys out as a pipeline file, with a comment on each guess."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import PurePosixPath

import yaml

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.survey import UNSETTLED, Survey, SurveyedColumn
from patternops_core.definition.columns import Column
from patternops_core.definition.limits import MAX_NAME_LENGTH
from patternops_core.definition.pipeline import LOCAL_CONNECTION, Stage
from patternops_core.definition.problems import printable
from patternops_core.sql.local_formats import is_number
from patternops_core.sql.naming import match_columns, snake_case

_LONGEST_NAME = MAX_NAME_LENGTH - 4  # A number may follow.
_TELLING_ROWS = 100
"""With fewer, that a column is always filled may be chance."""
_MASKS = {"card": "partial"} | dict.fromkeys(("email", "phone", "ssn", "iban", "ip", "passport"), "hash")
_NEVER_NEGATIVE = re.compile(
    r"(^|_)(amount|price|cost|total|quantity|qty|count|distance|age|weight|fee)s?(_|$)"
)
_GUESSES = {
    "encoding": "The encoding is a guess: check the accents. Central Europe has cp1250, Russia cp1251.",
    "sheet": "The workbook has several sheets: check that these are the ones to read.",
    "records": "This is the document's longest list: check that it is the one to read.",
}
_KEY = re.compile(r"(^|_)(id|key|uuid)$")
_CHANGED_AT = re.compile(r"(date_|last_)*(updated?|modified|changed)(_?(at|on|date|time|timestamp|ts))?")
_MIRROR = "{mode: merge, missing: delete}"
_REPLICAS = {
    "table": (
        "From the change log. The first run makes a replication slot, which `patternops drop` removes.",
        ", incremental: log",
        "merge",
    ),
    "dated": ("By a cursor. Check that every update sets it.", ", incremental: {cursor: CURSOR}", _MIRROR),
    "keyed": ("Read whole in each run, since no column tells when a row last changed.", "", _MIRROR),
    "whole": ("Read whole in each run, since they have no primary key.", "", ""),
}
"""For each way to mirror a table: a comment, the end of its `acquire`, and its `write`."""


def name_for(text: str, otherwise: str) -> str:
    """Make a valid name from a file's or a table's."""
    stem = re.sub(
        r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|xlsx|zip)(\.(gz|zst|zip))?$", "", PurePosixPath(text).name
    )
    plain = "_".join(re.findall("[a-z0-9]+", snake_case(f"x {stem}", 0)[1:]))
    return (plain if plain[:1].isalpha() else f"{otherwise}_{plain}")[:_LONGEST_NAME].rstrip("_")


def draft(pipeline: str, connection: str, surveys: Sequence[Survey], *, can_scrub: bool) -> str:
    """Write a pipeline with a stage for each survey, whose name is that stage's `object`."""
    lines = [
        "# A draft from what the source holds today. Types, classes and checks are guesses: review them.",
        f"pipeline: {_scalar(pipeline)}",
        "policy:",
        "  quarantine: {limit: 50%}  # Lower it once the checks are right.",
        "",
        "stages:",
        *_left_out(surveys),
    ]
    taken: set[str] = set()
    for survey in (each for each in surveys if not each.error):
        source = {} if connection == LOCAL_CONNECTION else {"from": connection}
        lines += [
            f"  {_scalar(_free(name_for(survey.name, 'source'), taken))}:",
            *_acquire(source | {"object": survey.name}, survey.read),
            *_columns(survey, can_scrub),
            *(["    checks:", "      not_empty: {row_count: {min: 1}}"] if survey.profiled_rows else []),
            "",
        ]
    return "\n".join(lines).rstrip("\n") + "\n"


def draft_replica(
    pipeline: str,
    connection: str,
    surveys: Sequence[Survey],
    obstacles: Mapping[str, Sequence[str]],
    *,
    can_scrub: bool,
) -> str:
    """Write a pipeline that mirrors these tables, with one stage for all that are read in the same way.

    `obstacles` has the tables that have a change log, each with what keeps it from being read.
    """
    logged = {name for name, found in obstacles.items() if not found}
    lines = [
        "# A draft from what the database holds today. Cursors and masks are guesses: review them.",
        f"pipeline: {_scalar(pipeline)}",
        "stages:",
        *_left_out(surveys),
    ]
    if first := next((found[0] for found in obstacles.values() if found), None):
        lines.append(
            f"  # Not all tables use `incremental: log`, since {printable(first.partition(';')[0])}."
        )
        lines.append("  # Switch to it, and `patternops doctor` gives the SQL for what is missing.")
    taken: set[str] = set()
    tables = {_free(name_for(each.name, "table"), taken): each for each in surveys if not each.error}
    groups: dict[str, list[dict[str, str]]] = {kind: [] for kind in _REPLICAS}
    for name, survey in tables.items():
        cursor = _cursor(survey)
        kind = (
            "whole"
            if not survey.key
            else "table"
            if survey.name in logged
            else "dated"
            if cursor
            else "keyed"
        )
        groups[kind].append({kind: name, "object": survey.name, "cursor": cursor if kind == "dated" else ""})
    for kind, copies in groups.items():
        lines += _copied_stage(kind, connection, copies) if copies else []
    for name, survey in tables.items():
        if masks := _columns(survey, can_scrub, only_personal=True):
            declares = masks[0].strip() == "columns:"
            lines += [f"  {'' if declares else '# '}{_scalar(name)}:", *masks]
    return "\n".join(lines) + "\n"


def _copied_stage(kind: str, connection: str, copies: Sequence[Mapping[str, str]]) -> list[str]:
    """Only what differs between the copies is a variable."""
    note, incremental, write = _REPLICAS[kind]
    varies = {
        kind: True,
        "object": any(each["object"] != each[kind] for each in copies),
        "cursor": len({each["cursor"] for each in copies}) > 1,
    }
    if sum(varies.values()) == 1:
        names = ", ".join(_scalar(each[kind]) for each in copies)
        wrapped = textwrap.wrap(f"{kind}: [{names}]", 104, subsequent_indent="  ", break_long_words=False)
        items = [f"      {line}" for line in wrapped]
    else:
        items = [f"      - {_mapping({key: each[key] for key in varies if varies[key]})}" for each in copies]
    cursor = '"${var:cursor}"' if varies["cursor"] else copies[0]["cursor"]
    source = f'from: {_scalar(connection)}, object: "${{var:{"object" if varies["object"] else kind}}}"'
    return [
        f"  # {note}",
        f"  ${{var:{kind}}}:",
        "    for_each:",
        *items,
        f"    acquire: {{{source}{incremental.replace('CURSOR', cursor)}}}",
        *([f"    write: {write}"] if write else []),
    ]


def _cursor(survey: Survey) -> str:
    """Find the column that tells when a row last changed. One that tells its creation would miss updates."""
    fitting = (
        each.name
        for each in survey.columns
        if each.type in ("timestamp", "datetime") and not (each.nulls or each.personal)
    )
    return next(filter(_CHANGED_AT.fullmatch, fitting), "")


def _left_out(surveys: Sequence[Survey]) -> list[str]:
    return [
        f"  # Left out: {printable(each.name)}: {printable(each.error)}" for each in surveys if each.error
    ]


def _acquire(keys: Mapping[str, str], read: Mapping[str, str]) -> list[str]:
    if not read:
        return [f"    acquire: {_mapping(keys)}"]
    return [
        *(f"    # {_GUESSES[key]}" for key in read),
        f"    acquire: {_mapping(keys)[:-1]}, read: {_mapping(read)}}}",
    ]


def _columns(survey: Survey, can_scrub: bool, *, only_personal: bool = False) -> list[str]:
    lines, taken = [], {each.name for each in survey.columns}
    for at, each in enumerate(survey.columns):
        if only_personal and not each.personal:
            continue
        valid = re.fullmatch(rf"[a-z][a-z0-9_]{{0,{MAX_NAME_LENGTH - 1}}}", each.name)
        name = each.name if valid else _free(name_for(each.name, f"column_{at + 1}"), taken)
        keys = dict(_keys(survey, each, can_scrub))
        if only_personal:
            keys = {key: keys[key] for key in ("type", "class", "mask") if key in keys}
            keys |= {"mask": "hash"} if "mask" in keys and each.source in survey.key else {}
        source = _way_to(name, at, survey)
        if source is None or (each.type == UNSETTLED and not each.personal):
            why = "its type is inferred by a run" if source is not None else "its name is not its own"
            warning = f"; it looks like {', '.join(each.personal)}" if each.personal else ""
            lines.append(f"      # {printable(each.source)} is kept undeclared: {why}{warning}.")
            continue
        keys |= source
        note = f"looks like {', '.join(each.personal)}" if each.personal else each.hint
        declared = _scalar(keys["type"]) if len(keys) == 1 else _mapping(keys)
        lines.append(f"      {_scalar(name)}: {declared}" + (f"  # {note}" if note else ""))
    declares = any(not line.lstrip().startswith("#") for line in lines)
    return ["    columns:", *lines] if declares else [line[2:] for line in lines]


def _keys(survey: Survey, column: SurveyedColumn, can_scrub: bool) -> Iterator[tuple[str, str]]:
    yield "type", "text" if column.type == UNSETTLED else column.type
    rows, key = survey.profiled_rows, _KEY.search(column.name)
    measured = column.distinct is not None
    if measured and rows and not column.nulls and (key or rows >= _TELLING_ROWS):
        yield "required", "true"
    if key and column is survey.columns[0] and survey.complete and 1 < rows == column.distinct:
        yield "unique", "true"
    if is_number(column.type) and _NEVER_NEGATIVE.search(column.name) and column.low:
        with suppress(ArithmeticError):  # NaN has no order.
            if Decimal(column.low) >= 0:
                yield "min", "0"
    if column.personal:
        yield "class", "pci" if column.personal == ("card",) else "pii"
        if mask := next((_MASKS[kind] for kind in column.personal if kind in _MASKS), None):
            yield "mask", ("scrub" if can_scrub else "redact") if column.prose else mask


def _way_to(name: str, index: int, survey: Survey) -> dict[str, str] | None:
    """Find the keys that match a column of this name with the source's column at `index`."""
    headers, personal = [each.source for each in survey.columns], survey.columns[index].personal
    for source in (None, headers[index] or None):
        column = Column.model_construct(type="text", source=source, class_="pii" if personal else None)
        with suppress(TerminalError):
            if match_columns(Stage.model_construct(columns={name: column}), headers, "")[name] == index:
                return {"source": source} if source else {}
    return None


def _free(name: str, taken: set[str]) -> str:
    found = next(each for n in count(1) if (each := name if n == 1 else f"{name}_{n}") not in taken)
    taken.add(found)
    return found


def _mapping(keys: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {_scalar(value)}" for key, value in keys.items()) + "}"


def _scalar(text: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_./-]*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1 << 30).rstrip("\n")


def profile_for(connection: str, folder: str) -> str:
    return (
        "# All technology lives here, so that pipelines name none.\n"
        "default: dev\nprofiles:\n  dev:\n    connections:\n"
        f"      {connection}: {_mapping({'type': 'files', 'path': folder})}\n"
    )
