"""Commands that remove or mask what is stored. Each only shows its plan until told `--yes`."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, ProjectOption, out

if TYPE_CHECKING:
    from patternops_core.services.privacy.erasure import ErasureReport, Unreached

YesOption = Annotated[
    bool, typer.Option("--yes", help="Do it, which cannot be undone. Without this, it is a dry run.")
]
_DRY_RUN = Text("\nThis was a dry run, and nothing has changed. Add --yes to do it.", "yellow")


def erase(
    columns: Annotated[
        list[str],
        typer.Option("--column", metavar="NAME", help="A name such as `email`, or `pipeline.stage.column`."),
    ],
    value: Annotated[
        list[str], typer.Option(metavar="TEXT", help="Repeatable. `-` reads one a line from standard input.")
    ],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="For the audit log, such as a request's number.")
    ] = "",
    readmit: Annotated[
        bool, typer.Option("--readmit", help="Erase nothing, and let later runs take these rows again.")
    ] = False,
    yes: YesOption = False,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a person's rows from datasets, quarantines and old versions, and keep them out."""
    from patternops_core.services.privacy import erasure
    from patternops_core.services.project import definitions

    column, *others = columns
    if others:  # Left to itself, the parser would take the last one, and erase from no other.
        raise typer.BadParameter("give one, and run the command once for each", param_hint="--column")
    values = [line for line in sys.stdin.read().splitlines() if line] if value == ["-"] else value
    if readmit:
        with terminal.expected_failures(as_json):
            workspace = definitions.open_project(project, profile)
            found = erasure.readmit(workspace, column, values, reason=reason, dry_run=not yes)
        if as_json:
            terminal.print_json({"dry_run": not yes, "readmitted": found})
        else:
            out.print(
                f"{found:,} of these values {'are no longer' if yes else 'are'} kept out.",
                "" if yes else _DRY_RUN,
            )
        return
    with terminal.expected_failures(as_json):
        report = erasure.erase(
            definitions.open_project(project, profile), column, values, reason=reason, dry_run=not yes
        )
    if as_json:
        terminal.print_json(report.model_dump())
    else:
        _show_erasure(report)


def drop(
    name: Annotated[
        str, typer.Argument(metavar="DATASET_OR_PIPELINE", help="`pipeline.stage`, or `pipeline`.")
    ],
    yes: YesOption = False,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove stored rows, with their old versions, quarantine, cursor and replication slot."""
    from patternops_core.services.data import dropping
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        found = dropping.drop(definitions.open_project(project, profile), name, dry_run=not yes)
    if as_json:
        terminal.print_json({"dry_run": not yes, **found.model_dump()})
        return
    rows = ([each.dataset, each.rows, each.quarantined_rows] for each in found.datasets)
    terminal.print_table(["Dataset", "Rows", "Quarantined rows"], rows, right=[1, 2])
    for slot in found.slots:
        out.print(f"The replication slot {slot} goes too.")
    for warning in found.warnings:
        out.print(f"Warning: {warning}.", markup=False)
    out.print(_DRY_RUN if not yes else "\nDropped. Published tables and files are as they were.")


def remask(
    path: PathArgument, yes: YesOption = False, profile: ProfileOption = None, as_json: JsonOption = False
) -> None:
    """Put newly added masks on rows that are already stored, and remove the versions without them."""
    from patternops_core.services.privacy.remask import remask as remask_plans
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        found = list(remask_plans(definitions.valid_plans(path, profile, None), dry_run=not yes))
    if as_json:
        terminal.print_json({"dry_run": not yes, "datasets": [each.model_dump() for each in found]})
        return
    if not found:
        out.print("Every masked column is stored masked.")
        return
    rows = (
        [
            each.dataset,
            ", ".join(f"{name}: {mask}" for name, mask in each.masks.items()) or "old versions only",
            each.rows,
            each.held_rows,
        ]
        for each in found
    )
    terminal.print_table(["Dataset", "Masks", "Rows", "Quarantined rows"], rows, right=[2, 3])
    if derived := sorted({name for each in found for name in each.derived}):
        out.print(
            f"\nComputed from the unmasked values: {', '.join(derived)}. "
            "The next run of each rebuilds it, or says how to."
        )
    _show_unreached({it.place: it for each in found for it in each.unreached}.values())
    if not yes:
        out.print(_DRY_RUN)


def _show_erasure(report: "ErasureReport") -> None:
    rows = ([each.dataset, ", ".join(each.columns), each.rows, each.held_rows] for each in report.datasets)
    terminal.print_table(["Dataset", "By", "Rows", "Quarantined rows"], rows, right=[2, 3])
    lose, keep = ("would lose", "would skip") if report.dry_run else ("have lost", "skip")
    out.print(
        f"\nThese datasets, and those made from them, {lose} all their old versions too. "
        f"Later runs {keep} the person's rows."
    )
    if report.exact_columns:
        hashed = (
            f"Hashed addresses match exactly, as given or in lower case: {', '.join(report.exact_columns)}."
        )
        out.print(Text(f"{hashed} If the source wrote one otherwise, add that as a value.", "yellow"))
    if near := sum(each.near_misses for each in report.datasets):
        out.print(
            Text(
                f"{near:,} more rows differ only in case or outer spaces. To erase them, add their spelling.",
                "yellow",
            )
        )
    if others := sum(each.other_versions for each in report.datasets):
        out.print(
            Text(f"{others:,} other versions of these keys stay in a history; erase by its key.", "yellow")
        )
    _show_unreached(report.unreached)
    if report.dry_run:
        out.print(_DRY_RUN)


def _show_unreached(unreached: Collection["Unreached"]) -> None:
    if unreached:
        out.print(Text("\nNot reached:\n", "bold"))
        terminal.print_table(
            ["Kind", "Place", "Why it matters"], ([each.kind, each.place, each.why] for each in unreached)
        )
