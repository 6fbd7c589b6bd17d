"""Commands that set a project up, keep it healthy, and open it in an orchestrator."""

import shlex
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out
from patternops_core.definition.problems import UsageError


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Write a starter project that runs as it is."""
    from patternops_core.services.starter import create_starter

    with terminal.expected_failures(as_json):
        files = create_starter(folder)
    if as_json:
        terminal.print_json({"files": [str(file) for file in files]})
        return
    for file in files:
        out.print(f"wrote {file}")
    steps = [
        *([f"cd {shlex.quote(str(folder))}"] if folder != Path() else []),
        "patternops run .",
        'patternops query "select * from orders.daily"',
        "patternops quarantine list .",
        "patternops up airflow .    # or: up dagster .",
    ]
    out.print("\nNext:\n" + "\n".join(f"  {step}" for step in steps))


def doctor(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A pipeline file, or a project's folder.")
    ] = Path(),
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the profile, its providers and secrets, and the installed orchestrators."""
    from patternops_core.services.doctor import diagnose

    with terminal.expected_failures(as_json):
        findings = list(diagnose(path, profile))
    failed = any(finding.state == "failed" for finding in findings)
    if as_json:
        terminal.print_json(
            {"status": "failed" if failed else "ok", "findings": [each.model_dump() for each in findings]}
        )
    else:
        rows = ((each.subject, terminal.styled(each.state), each.detail) for each in findings)
        terminal.print_table(["What", "State", "Detail"], rows)
    raise typer.Exit(terminal.EXIT_FAILED if failed else 0)


def maintain(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A project's folder.")] = Path(),
    keep: Annotated[
        str, typer.Option(metavar="DURATION", help="How long old versions stay readable.")
    ] = "30d",
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compact datasets, and remove old versions and what crashes left behind."""
    from patternops_core.definition.scalars import parse_duration
    from patternops_core.services import maintenance
    from patternops_core.services.definitions import open_project

    with terminal.expected_failures(as_json):
        try:
            span = parse_duration(keep)
        except ValueError as error:
            raise UsageError(str(error)) from None
        done = list(maintenance.maintain(open_project(path, profile), span))
    if as_json:
        terminal.print_json({"datasets": [each.model_dump() for each in done]})
    else:
        rows = (
            (
                each.dataset,
                "yes" if each.compacted else "no",
                f"{each.held_rows_dropped:,}",
                f"{each.bytes_freed:,}",
            )
            for each in done
        )
        terminal.print_table(["Dataset", "Compacted", "Held rows dropped", "Bytes freed"], rows, right=[2, 3])


def up(
    orchestrator: Annotated[str, typer.Argument(metavar="airflow|dagster", help="Which one to start.")],
    path: PathArgument = Path(),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: its usual port, else a free one.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a real Airflow or Dagster on 127.0.0.1, with schedules on, until Ctrl-C."""
    from patternops_core.services.sandbox import start_sandbox

    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with terminal.expected_failures(as_json), suppress(KeyboardInterrupt), ExitStack() as stack:
        with terminal.err.status("Starting") as spinner:
            report = spinner.update if terminal.err.is_terminal else terminal.err.print
            sandbox = stack.enter_context(start_sandbox(orchestrator, path, profile, port, report))
        user, password = sandbox.login or (None, None)
        if as_json:
            terminal.print_json(
                {"url": sandbox.url, "user": user, "password": password, "logs": str(sandbox.folder)}
            )
        else:
            out.print(Text.assemble(f"{orchestrator.capitalize()} is up: ", (sandbox.url, "bold")))
            out.print(f"Login: {user} / {password}" if user else "Login: none needed")
            out.print(f"Logs:  {sandbox.folder}\nPress Ctrl-C to stop.")
        sys.stdout.flush()
        stack.callback(terminal.err.print, "Stopping")
        while True:
            sandbox.check_alive()
            time.sleep(1)
