"""How every command talks: results to standard output, everything else to standard error."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from patternops_core.contracts.errors import StageError, classify_os_error
from patternops_core.contracts.json_values import json_value as json_value
from patternops_core.definition.problems import DefinitionError, UsageError
from patternops_core.definition.problems import printable as printable
from patternops_core.runtime import logs

EXIT_FAILED = 1
EXIT_USAGE = 2

PathArgument = Annotated[Path, typer.Argument(metavar="PATH", help="A pipeline file, or a folder of them.")]
ProfileOption = Annotated[
    str | None,
    typer.Option(
        "--profile", metavar="NAME", help="The profile. Default: PATTERNOPS_PROFILE, else the file's."
    ),
]
ProjectOption = Annotated[Path, typer.Option("--project", metavar="DIR", help="The project's folder.")]
StagesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--stage",
        metavar="NAME",
        help="Only this stage; `a+` adds what is downstream, `+a` upstream. Repeatable.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

# Markup is off: a `[red]` in a user's data stays text.
out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

_STYLES = {
    **dict.fromkeys(("completed", "reused", "ok"), "green"),
    **dict.fromkeys(("failed", "error"), "red"),
    **dict.fromkeys(("running", "retrying", "warning"), "yellow"),
    **dict.fromkeys(("skipped", "pending", "waiting", "absent"), "dim"),
}


@contextmanager
def expected_failures(as_json: bool = False) -> Iterator[None]:
    """Turn the errors that users can cause into a message and an exit status, with no traceback."""
    try:
        yield
    except DefinitionError as error:
        show_problems(error)
        if as_json:
            print_json({"status": "invalid", "problems": problems_as_json(error)})
        raise typer.Exit(EXIT_USAGE) from None
    except BrokenPipeError:
        raise
    except (UsageError, StageError, OSError) as error:
        message = str(
            classify_os_error(error, f"use {error.filename}") if isinstance(error, OSError) else error
        )
        err.print(Text.assemble(("error: ", "red"), printable(message, keep="\n")))
        if as_json:
            print_json({"status": "error", "error": message})
        raise typer.Exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED) from None


@contextmanager
def stdout_kept_clear() -> Iterator[None]:
    """Send what user code or its child processes print to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    logger = logging.getLogger("patternops")
    handler = _JsonHandler() if logs.wanted_as_json() else _TerminalHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    unformatted = logging.lastResort
    if isinstance(handler, _JsonHandler):  # For libraries' warnings, so that every line is JSON.
        logging.lastResort = _JsonHandler(logging.WARNING)
    try:
        yield
    finally:
        logging.lastResort = unformatted
        logger.removeHandler(handler)


class _JsonHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(logs.as_json(record), file=sys.stderr, flush=True)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = _STYLES.get(record.levelname.lower(), "dim")
        err.print(Text(printable(record.getMessage(), keep="\n"), style))


def show_problems(error: DefinitionError) -> None:
    for problem in error.problems:
        place = f"{problem.file}:{problem.line}:{problem.column}: "
        err.print(Text.assemble((place, "bold"), (printable(problem.message), "red")))
        if problem.excerpt:
            err.print(Text(problem.excerpt, "dim"))


def problems_as_json(error: DefinitionError) -> list[dict[str, Any]]:
    return [asdict(problem) for problem in error.problems]


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def styled(status: str) -> Text:
    return Text(status, _STYLES.get(status, ""))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], right: Iterable[int] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    aligned_right = set(right)
    for index, header in enumerate(headers):
        table.add_column(
            Text(printable(header)), justify="right" if index in aligned_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_cell, row))
    out.print(table)


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if value is None:
        return Text("NULL", "dim")
    plain = json_value(value)
    return Text(printable(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)))
