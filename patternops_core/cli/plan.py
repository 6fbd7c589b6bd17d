"""The command that shows what the definitions would do to the stored state."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out, printable

if TYPE_CHECKING:
    from patternops_core.services.plan.report import DatasetPlan, ProjectPlan, Publication

_STYLES = {"refused": "red", "orphaned": "yellow", "new": "green", "changed": "cyan", "affected": "blue"}
_STORED_ROWS = {
    "kept": "stored rows are kept as they are",
    "migrated": "stored rows are migrated",
    "rebuilt": "stored rows are rebuilt by the next run",
}


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"


def plan(
    path: PathArgument = Path(),
    format_: Annotated[
        Format, typer.Option("--format", help="`markdown` suits a pull request.")
    ] = Format.TEXT,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a run would change, and what it would refuse. No row is read, and nothing is written."""
    from patternops_core.services.plan.planner import plan_path

    with terminal.expected_failures(as_json), terminal.stdout_kept_clear():
        found = plan_path(path, profile)
    if as_json:
        terminal.print_json(
            {"status": "refused" if found.is_refused else "ok", **found.model_dump(mode="json")}
        )
    elif format_ is Format.MARKDOWN:
        print("\n".join(_as_markdown(found)))
    else:
        for line in _as_text(found):
            out.print(line, soft_wrap=True)
    raise typer.Exit(terminal.EXIT_FAILED if found.is_refused else 0)


def _as_text(found: ProjectPlan) -> Iterator[Text]:
    for name, each in _worth_showing(found):
        yield Text.assemble((printable(name), "bold"), ": ", (_label(each), _STYLES.get(each.change, "dim")))
        yield from (Text(f"  {printable(line)}") for line in _statements(each))
        for line in (each.sql_diff or "").split("\n") if each.sql_diff else ():
            yield Text(f"    {printable(line)}", {"+": "green", "-": "red"}.get(line[:1], "dim"))
        yield from (Text(f"  backfill: {printable(command)}") for command in each.backfill)
        yield Text()
    yield Text(_summary(found))


def _as_markdown(found: ProjectPlan) -> Iterator[str]:
    yield from ("## PatternOps plan", "", _summary(found))
    for name, each in _worth_showing(found):
        yield from ("", f"### {_code(printable(name))}: {_label(each)}", "")
        yield from (f"- {_prose(printable(line))}" for line in _statements(each))
        for language, text in (("diff", each.sql_diff), ("sh", "\n".join(each.backfill))):
            if text:
                fence = _backticks(text, 3)
                yield from ("", f"{fence}{language}", printable(text, keep="\n"), fence)


def _worth_showing(found: ProjectPlan) -> Iterator[tuple[str, DatasetPlan]]:
    return (
        (name, each)
        for name, each in found.datasets.items()
        if each.change != "none" or any(_statements(each))
    )


def _label(dataset: DatasetPlan) -> str:
    return "unchanged" if dataset.change == "none" else dataset.change


def _summary(found: ProjectPlan) -> str:
    counts = Counter(map(_label, found.datasets.values()))
    tally = ", ".join(f"{counts[each]} {each}" for each in (*_STYLES, "unchanged") if counts[each])
    if found.is_refused:
        return f"A run would be refused: {tally}."
    return f"{'No changes' if counts.keys() <= {'unchanged'} else 'Plan'}: {tally or 'no stages'}."


def _statements(dataset: DatasetPlan) -> Iterator[str]:
    yield from dataset.reasons
    if dataset.stored_rows in _STORED_ROWS and dataset.change != "orphaned":
        yield _STORED_ROWS[dataset.stored_rows]
    if dataset.publication:
        yield from _of_publication(dataset.publication)
    yield from (f"not known: {each}" for each in dataset.unknown)
    if dataset.fix:
        yield f"fix: {dataset.fix}"


def _of_publication(publication: Publication) -> Iterator[str]:
    place = f"`{publication.place}`"
    if altered := publication.alterations:
        if altered.creates:
            yield f"the table {place} is created"
        yield from (f"the table {place} gains `{name}`, as {type_}" for name, type_ in altered.added.items())
        yield from (
            f"the table {place} has `{old}` renamed to `{new}`" for old, new in altered.renamed.items()
        )
        yield from (
            f"the table {place} has `{name}` widened to {type_}" for name, type_ in altered.widened.items()
        )
        yield from (
            f"the table {place} loses `{name}`, the index of its old key" for name in altered.dropped_indexes
        )
    for name, classes in publication.new_classes.items():
        yield f"`{name}`, classified as {', '.join(classes)}, newly reaches {place}"


def _prose(line: str) -> str:
    """Keep the names that a message quotes as code, and let nothing else in it be markup.

    An escape does not stop a site from making a link of an address, a mention or an issue's number.
    """
    parts = re.split(r"(`[^`]+`(?!`)|[^\s`]*(?:[@#]|://|www\.)[^\s`]*)", line)
    found = ""
    for at, part in enumerate(parts):
        if at % 2:
            # Two spans that touch would be read as one with backticks in it.
            found += " " * found.endswith("`") + _code(part.strip("`"))
        else:
            found += re.sub(r"([\\`*_\[\]<>&|~$!]|^[-+=]|(?<=^\d)[.)])", r"\\\1", part)
    return found


def _code(text: str) -> str:
    mark, space = _backticks(text, 1), " " * ("`" in text)
    return f"{mark}{space}{text}{space}{mark}"


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(each) + 1 for each in re.findall("`+", text))])
