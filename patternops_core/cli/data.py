"""The command that reads datasets."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, ProfileOption, ProjectOption
from patternops_core.definition.problems import UsageError

if TYPE_CHECKING:
    from patternops_core.contracts.relation import Rows

_TABLE_ROWS = 200

AsOfOption = Annotated[
    str | None,
    typer.Option(
        metavar="RUN_OR_TIME", help="The version that a run left, or that was current at a time (UTC)."
    ),
]


def query(
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL", help="One SELECT over `pipeline.stage` and `pipeline.stage__quarantine`."
        ),
    ],
    as_of: AsOfOption = None,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one SELECT over `pipeline.stage` and `pipeline.stage__quarantine`, in UTC."""
    from patternops_core.services.data import datasets
    from patternops_core.services.project.definitions import open_project

    with (
        terminal.expected_failures(as_json),
        datasets.query(open_project(project, profile), sql, as_of) as rows,
    ):
        if as_json:
            _print_records(rows)
        else:
            _show_rows(rows)


def _values(rows: "Rows") -> Iterator[tuple[Any, ...]]:
    from patternops_core.sql.results import python_values

    for batch in rows.open():
        try:
            yield from zip(*map(python_values, batch.columns), strict=True)
        except (OverflowError, ValueError):
            raise UsageError(
                "a value, such as a time in nanoseconds, cannot be shown as it is; cast it to text"
            ) from None


def _print_records(rows: "Rows") -> None:
    names = rows.schema.names  # The engine has already set duplicates apart.
    # Held back until the last row, so that a late error does not leave half a document.
    with tempfile.SpooledTemporaryFile(max_size=64 << 20, mode="w+") as document:
        document.write("[")
        for number, row in enumerate(_values(rows)):
            document.write(
                ("," if number else "")
                + "\n  "
                + json.dumps(dict(zip(names, map(terminal.json_value, row), strict=True)))
            )
        document.write("\n]\n")
        document.seek(0)
        shutil.copyfileobj(document, sys.stdout)


def _show_rows(rows: "Rows") -> None:
    first = list(islice(_values(rows), _TABLE_ROWS + 1))
    numeric = [
        index
        for index, field in enumerate(rows.schema)
        if str(field.type).startswith(("int", "dec", "dou", "flo"))
    ]
    terminal.print_table(rows.schema.names, first[:_TABLE_ROWS], right=numeric)
    more = f"the first {_TABLE_ROWS} rows; --json prints all" if len(first) > _TABLE_ROWS else ""
    terminal.err.print(Text(more or f"{len(first)} row{'s' * (len(first) != 1)}", "dim"))
