"""Commands on quarantined rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out
from patternops_core.definition.problems import counted

if TYPE_CHECKING:
    from patternops_core.services.data.quarantine import Quarantined

StageOption = Annotated[str, typer.Option(metavar="NAME", help="The stage that quarantined the rows.")]


def list_quarantine(
    path: PathArgument,
    stage: Annotated[str | None, typer.Option(metavar="NAME", help="Only this stage.")] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's rows.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many rows of the newest run to show.")] = 10,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count quarantined rows by reason, and show the newest without their classified columns."""
    from patternops_core.services.data import quarantine
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        plans = definitions.valid_plans(path, profile, stage)
        found = [
            quarantined
            for plan in plans
            for quarantined in quarantine.quarantined_rows(plan, stage, run_id, limit)
        ]
    if as_json:
        terminal.print_json({"quarantines": [quarantined.model_dump(mode="json") for quarantined in found]})
    elif not any(quarantined.rows for quarantined in found):
        out.print("No rows are in quarantine.")
    else:
        for quarantined in (quarantined for quarantined in found if quarantined.rows):
            _show(quarantined)


def export(
    path: PathArgument,
    stage: StageOption,
    to: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write quarantined rows for a spreadsheet, to be fixed and replayed."""
    from patternops_core.services.data import quarantine
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        rows = quarantine.export(definitions.only_plan(path, profile, stage), stage, to)
    if as_json:
        terminal.print_json({"file": str(to), "rows": rows})
    else:
        wrote = f"Wrote {rows:,} row{'s' * (rows != 1)} to {to}."
        out.print(f"{wrote} After fixing, run `quarantine replay` with `--from {to}`.")


def replay(
    path: PathArgument,
    stage: StageOption,
    corrections: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="An export with corrections, as CSV in UTF-8 or xlsx."),
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put quarantined rows through today's definition, and release those that now pass."""
    from patternops_core.services.data import quarantine
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        done = quarantine.replay(definitions.only_plan(path, profile, stage), stage, corrections)
    if as_json:
        terminal.print_json(done.model_dump())
        return
    out.print(f"{done.dataset}: {done.released:,} released, {done.held:,} still quarantined")
    if done.not_replayable:
        out.print(
            f"{done.not_replayable:,} cannot be replayed, as their batch was rejected or has been replaced."
        )
    if done.unknown:
        out.print(f"{done.unknown:,} rows of the file were passed over: they are not there to be replayed.")


def _show(found: "Quarantined") -> None:
    runs = len({batch.run_id for batch in found.batches})
    out.print(
        Text.assemble(
            (found.dataset, "bold"),
            f" holds {counted(found.rows, 'row')} from {counted(runs, 'run')}",
        )
    )
    if found.batches[-1].breach:
        out.print(
            Text(
                f"{found.batches[-1].rows:,} are from a rejected batch, and last until the next commit.",
                "yellow",
            )
        )
    out.print()
    terminal.print_table(
        ["Reason", "Rows"], ((reason, f"{rows:,}") for reason, rows in found.reasons.items()), right=[1]
    )
    if found.sample:
        out.print(Text(f"\nFrom the run {found.batches[-1].run_id}:\n", "dim"))
        rows = (
            [", ".join(value) if isinstance(value, list) else value for value in row.values()]
            for row in found.sample
        )
        terminal.print_table(list(found.sample[0]), rows)
    out.print()
