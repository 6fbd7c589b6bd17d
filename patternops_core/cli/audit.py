"""Commands on the audit log."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import EXIT_FAILED, JsonOption, ProfileOption, ProjectOption, out
from patternops_core.definition.problems import UsageError, advice

if TYPE_CHECKING:
    from patternops_core.echo.audit import AuditEntry


def verify(
    first: Annotated[
        int, typer.Option("--from", min=1, metavar="N", help="Begin at this entry, after a known loss.")
    ] = 1,
    expect: Annotated[
        str | None, typer.Option(metavar="HASH", help="A last hash that was noted down earlier.")
    ] = None,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find entries that were edited, removed or reordered."""
    from patternops_core.services.privacy import audit
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        verdict = audit.verify(definitions.open_project(project, profile), first, expect)
    if as_json:
        terminal.print_json({"status": "broken" if verdict.faults else "whole", **verdict.model_dump()})
    elif verdict.faults:
        out.print(
            Text("\n".join(["The audit log is broken:", *(f"  {each}" for each in verdict.faults)]), "red")
        )
    else:
        scope = f" from entry {first} on" if first > 1 else ""
        out.print(f"The audit log is whole{scope}: {verdict.entries:,} entries.")
        out.print(f"Last hash: {verdict.end.hash}")
    if verdict.faults:
        raise typer.Exit(EXIT_FAILED)


def show(
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="`pipeline.stage`, or a pipeline.")
    ] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="As in a row's `_run_id`.")] = None,
    action: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Such as `denial`. Repeatable.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Who acted, or started the run.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this date or time.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to show.")] = 50,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who committed, was denied, published, exported and erased what."""
    from patternops_core.contracts.audit import Act
    from patternops_core.echo.audit import AuditFilter
    from patternops_core.services.privacy import audit
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        for name in set(action or ()).difference(get_args(Act)):
            raise UsageError(f"there is no action `{name}`; {advice(name, get_args(Act))}")
        wanted = AuditFilter(
            dataset=dataset,
            run_id=run_id,
            actions=action or (),
            user=user,
            since=_time(since),
            until=_time(until),
        )
        found = audit.entries(definitions.open_project(project, profile), wanted, limit)
    if as_json:
        entries = [
            {"number": each.number, "hash": each.hash, **each.event.model_dump(mode="json")} for each in found
        ]
        terminal.print_json({"entries": entries})
    elif found:
        headers = ["Entry", "UTC", "Action", "Dataset", "Who", "Run", "Definition", "What"]
        terminal.print_table(headers, map(_line, found), right=[0])
    else:
        out.print("No entry matches.")


def definition(
    digest: Annotated[str, typer.Argument(metavar="HASH", help="As `audit show` gives it.")],
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a stage's definition as it was when it ran."""
    import yaml

    from patternops_core.services.privacy import audit
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json):
        found = audit.definition(definitions.open_project(project, profile), digest)
    if as_json:
        terminal.print_json(found)
    else:
        print(yaml.safe_dump(found, sort_keys=False, allow_unicode=True), end="")


def _time(text: str | None) -> datetime | None:
    from patternops_core.definition.types import parse_value

    try:
        instant = None if text is None else parse_value(text, "timestamp")
    except ValueError as error:
        raise UsageError(str(error)) from None
    return instant if isinstance(instant, datetime) else None


def _line(entry: "AuditEntry") -> list[Any]:
    event, counts = entry.event, entry.event.counts
    read = ", ".join(f"{name} v{version}" for name, version in event.inputs.items() if name != event.dataset)
    tally = counts and f"{counts.written:,} written, {counts.quarantined:,} quarantined"
    return [
        entry.number,
        f"{event.at:%Y-%m-%d %H:%M:%S}",
        event.action,
        f"{event.dataset} v{event.version}" if event.version else event.dataset,
        str(event.identity),
        event.run_id or "",
        event.definition or "",
        "; ".join(str(each) for each in (event.place, read and f"from {read}", tally, event.detail) if each),
    ]
