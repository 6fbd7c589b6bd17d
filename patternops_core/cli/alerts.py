"""The commands that find late pipelines, resolve failures, and try the sinks of alerts."""

from pathlib import Path
from typing import Annotated

import typer

from patternops_core.cli import terminal
from patternops_core.cli.terminal import EXIT_FAILED, JsonOption, PathArgument, ProfileOption, ProjectOption

app = typer.Typer(
    help="Find late pipelines, resolve failures, and try the sinks of alerts.", no_args_is_help=True
)


@app.command()
def check(path: PathArgument = Path(), profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Check each pipeline's `late_after`, and tell the sinks what has changed. Exits 1 if one is late."""
    from patternops_core.services.runs.alerts import check_lateness

    verdicts = []
    with terminal.expected_failures(as_json), terminal.logging_to_terminal():
        for verdict in check_lateness(path, profile):
            verdicts.append(verdict)
            if not as_json:
                told = f"; told {', '.join(verdict.told)}" if verdict.told else ""
                terminal.out.print(f"{verdict.pipeline}: {verdict.summary}{told}")
    if as_json:
        terminal.print_json({"pipelines": [each.model_dump(mode="json") for each in verdicts]})
    if any(each.late or each.undelivered for each in verdicts):
        raise typer.Exit(EXIT_FAILED)


@app.command()
def resolve(
    stage: Annotated[str, typer.Argument(help="As its alert names it: `pipeline.stage`.")],
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give up the windows that a failed stage has missed, and send `recovered`."""
    from patternops_core.services.runs.alerts import resolve_failure

    with terminal.expected_failures(as_json), terminal.logging_to_terminal():
        resolve_failure(project, profile, stage)
    if as_json:
        terminal.print_json({"resolved": stage})
    else:
        terminal.out.print(f"{stage}: resolved")


@app.command("test")
def try_sinks(
    sink: Annotated[str | None, typer.Argument(help="Only this sink, such as `apprise_2`.")] = None,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a test message to each sink, and list the pipelines that are routed to it."""
    from patternops_core.services.runs import alerts

    with terminal.expected_failures(as_json), terminal.logging_to_terminal():
        trials = alerts.try_sinks(project, profile, sink)
    if as_json:
        terminal.print_json({"sinks": [each.model_dump(mode="json") for each in trials]})
    else:
        rows = [
            [
                each.sink,
                terminal.styled("ok" if each.delivered else "failed"),
                ", ".join(each.events),
                ", ".join(each.pipelines) or "none",
            ]
            for each in trials
        ]
        terminal.print_table(["Sink", "Message", "Events", "Pipelines"], rows)
    if not all(each.delivered for each in trials):
        raise typer.Exit(EXIT_FAILED)
