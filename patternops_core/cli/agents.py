"""Commands on the agents that consume."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from patternops_core.cli import terminal
from patternops_core.cli.terminal import EXIT_FAILED, JsonOption, ProfileOption, ProjectOption, out, styled

app = typer.Typer(help="Run the profile's agents, and read their findings.", no_args_is_help=True)

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@app.command()
def run(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Default: all.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Handle what there is, and end.")] = False,
    every: Annotated[
        float, typer.Option(min=0.05, max=3600, metavar="SECONDS", help="How often to look for more.")
    ] = 1,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each agent its messages, until stopped."""
    from patternops_core.services.project import definitions
    from patternops_core.services.runs import agents

    with (
        terminal.expected_failures(as_json),
        terminal.logging_to_terminal(),
        terminal.stdout_kept_clear(),
        _stopping_on_a_signal() as stop,
    ):
        workspace = definitions.open_project(project, profile)
        done = agents.run_agents(workspace, names or (), once=once, stop=stop, every=every)
    if as_json:
        terminal.print_json({"agents": {name: each.model_dump() for name, each in done.items()}})
    else:
        elsewhere = {"skipped": "another process runs it, or did within the last 30 seconds"}
        rows = [
            (name, styled(it.status), it.handled, it.findings, it.error or elsewhere.get(it.status, ""))
            for name, it in done.items()
        ]
        terminal.print_table(["Agent", "Status", "Handled", "Findings", ""], rows, right=[2, 3])
    if once and any(each.error for each in done.values()):
        raise typer.Exit(EXIT_FAILED)


@app.command("list")
def list_agents(
    project: ProjectOption = Path(), profile: ProfileOption = None, as_json: JsonOption = False
) -> None:
    """List the agents, how much each has handled, and what holds it up."""
    from patternops_core.services.project import definitions
    from patternops_core.services.runs import agents

    with terminal.expected_failures(as_json):
        found = agents.list_agents(definitions.open_project(project, profile))
    if as_json:
        terminal.print_json({"agents": [each.model_dump(mode="json") for each in found]})
    elif found:
        rows = [
            (
                each.name,
                each.subscribes,
                styled("running" if each.running else "stopped"),
                each.handled,
                f"{each.handled_at:%Y-%m-%d %H:%M:%S}" if each.handled_at else "",
                each.error or "",
            )
            for each in found
        ]
        headers = ["Agent", "Subscribes to", "State", "Handled", "Last, UTC", "Held up by"]
        terminal.print_table(headers, rows, right=[3])
    else:
        out.print("The profile has no agents.")


@app.command()
def findings(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this sender's.")] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="`pipeline.stage`, or a pipeline.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many of the newest to show.")] = 50,
    classified: Annotated[
        bool, typer.Option("--classified", help="Show those that may quote classified values, too.")
    ] = False,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what agents have found, the newest first."""
    from patternops_core.contracts.agents import Finding
    from patternops_core.services.project import definitions
    from patternops_core.services.runs import agents

    with terminal.expected_failures(as_json):
        workspace = definitions.open_project(project, profile)
        found = agents.findings(workspace, limit, agent, dataset, classified=classified)
    if as_json:
        terminal.print_json({"findings": [each.model_dump(mode="json") for each in found]})
    elif found:
        rows = [
            (
                f"{each.at.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
                each.sender,
                styled(each.body.severity),
                each.dataset,
                each.run_id or "",
                each.body.text,
            )
            for each in found
            if isinstance(each.body, Finding)
        ]
        terminal.print_table(["UTC", "Agent", "Severity", "Dataset", "Run", "Finding"], rows)
    else:
        out.print("No findings.")


@contextmanager
def _stopping_on_a_signal() -> Iterator[threading.Event]:
    """Set an event at the first signal, so that agents finish their messages. A second ends the process."""
    stop = threading.Event()

    def ask_to_stop(*_: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        stop.set()

    # One that is ignored, as under `nohup`, stays so.
    before = {each: signal.getsignal(each) for each in _SIGNALS}
    for each in (each for each in _SIGNALS if before[each] is not signal.SIG_IGN):
        signal.signal(each, ask_to_stop)
    try:
        yield stop
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
