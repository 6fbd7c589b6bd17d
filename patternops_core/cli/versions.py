"""Commands on a dataset's versions: list, compare and restore them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.data import AsOfOption
from patternops_core.cli.terminal import JsonOption, ProfileOption, ProjectOption, out

if TYPE_CHECKING:
    from patternops_core.services.data.diff import Diff

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="`pipeline.stage`.")]


def history(
    dataset: DatasetArgument,
    limit: Annotated[int, typer.Option(min=1, help="How many versions to list.")] = 20,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List a dataset's versions, newest first."""
    from patternops_core.services.data.history import history as versions_of
    from patternops_core.services.project.definitions import open_project

    with terminal.expected_failures(as_json):
        versions = versions_of(open_project(project, profile), dataset, limit)
    if as_json:
        terminal.print_json(
            {"dataset": dataset, "versions": [each.model_dump(mode="json") for each in versions]}
        )
        return
    rows = (
        [
            each.version,
            f"{each.committed_at:%Y-%m-%d %H:%M:%S}",
            each.action,
            each.run_id or "",
            *(f"{count:,}" for count in (each.counts.written, each.counts.quarantined, each.total_rows)),
            each.definition[:12],
            "yes" if each.available else "no",
            each.detail or "",
        ]
        for each in versions
    )
    headers = [
        "Version",
        "UTC",
        "Action",
        "Run",
        "Written",
        "Quarantined",
        "Rows",
        "Definition",
        "Kept",
        "Detail",
    ]
    terminal.print_table(headers, rows, right=(0, 4, 5, 6))


def restore(
    dataset: DatasetArgument,
    before_run: Annotated[str, typer.Option(metavar="ID", help="Undo this run, and all that came after it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Without this, it is a dry run.")] = False,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring back a dataset's rows, cursor and quarantine as they were before a run."""
    from patternops_core.services.data.history import restore as restore_dataset
    from patternops_core.services.project.definitions import open_project

    with terminal.expected_failures(as_json):
        done = restore_dataset(open_project(project, profile), dataset, before_run, dry_run=not yes)
    if as_json:
        terminal.print_json(done.model_dump(mode="json"))
        return
    out.print(
        f"{dataset} goes back to version {done.version}, which has {done.total_rows:,} rows: "
        f"that removes {done.rows_removed:,} of today's rows, and brings back {done.rows_added:,}.\n"
    )
    rows = ([each.run_id, f"{each.window.start:%Y-%m-%d %H:%M}"] for each in done.undone)
    terminal.print_table(["Run that is undone", "Its window from (UTC)"], rows)
    out.print(
        "\nRestored. Fix the source or the definition, and run the pipeline, so that readers and "
        f"destinations follow. To undo this: patternops restore {dataset} --before-run {done.run_id}"
        if yes
        else "\nThis was a dry run. Add --yes to restore."
    )


def diff(
    dataset: DatasetArgument,
    against: Annotated[
        str | None, typer.Option(metavar="PROFILE", help="Compare with that profile's.")
    ] = None,
    as_of: AsOfOption = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Match rows by it. Default: the dataset's key. Repeatable."),
    ] = None,
    examples: Annotated[int, typer.Option(min=0, max=100, help="How many rows of each kind to show.")] = 5,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a dataset's schema and rows with another profile's, or with an earlier version's."""
    from patternops_core.services.data.diff import diff as compare
    from patternops_core.services.project.definitions import open_project

    names = [name.strip() for each in key or () for name in each.split(",")]
    with terminal.expected_failures(as_json):
        workspace = open_project(project, profile)
        found = compare(workspace, dataset, against=against, as_of=as_of, key=names, examples=examples)
    if as_json:
        terminal.print_json(found.model_dump(mode="json"))
    else:
        _show_diff(found)


def _show_diff(found: "Diff") -> None:
    by = f"by {', '.join(found.key)}" if found.key else "by whole rows; give --key to see changed cells"
    counts = ", ".join(f"{getattr(found, name):,} {name}" for name in ("added", "removed", "changed", "same"))
    out.print(Text.assemble((found.dataset, "bold"), f": {counts} ({by})"))
    schema = found.schema_changes
    notes = [
        *([name, f"added, {type_}"] for name, type_ in schema.added.items()),
        *([name, f"removed, {type_}"] for name, type_ in schema.removed.items()),
        *([name, f"was {old}, and is {new}"] for name, (old, new) in schema.retyped.items()),
        *([name, f"changed in {count:,} row{'s' * (count > 1)}"] for name, count in found.columns.items()),
        *([name, f"not compared, as {reason}"] for name, reason in found.not_compared.items()),
    ]
    examples = [
        *(["added", _cells(each)] for each in found.examples.added),
        *(["removed", _cells(each)] for each in found.examples.removed),
        *(
            [
                "changed",
                f"{_cells(each.key)}: {_cells(each.before)} → {_cells(each.after)}"
                if each.after
                else _cells(each.key),
            ]
            for each in found.examples.changed
        ),
    ]
    for headers, rows in (
        (["Column", "Difference"], notes),
        (["Example", "Without classified columns"], examples),
    ):
        if rows:
            out.print()
            terminal.print_table(headers, rows)


def _cells(row: dict[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in row.items())
