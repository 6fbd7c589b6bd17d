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
from patternops_core.cli.discovery import ObjectOption
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out
from patternops_core.definition.problems import UsageError, listed, shown_path


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")] = Path(),
    origin: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE_OR_CONNECTION", help="Draft a pipeline from what this holds."),
    ] = None,
    pattern: ObjectOption = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a starter project, or draft a pipeline from your data. No file is overwritten."""
    from patternops_core.services.setup.starter import create_starter

    if origin is not None:
        _draft(folder, origin, pattern, profile, as_json)
        return
    with terminal.expected_failures(as_json):
        if pattern:
            raise UsageError("`--object` chooses among what a connection holds; name that with `--from`")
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


def _draft(folder: Path, origin: str, pattern: str | None, profile: str | None, as_json: bool) -> None:
    from patternops_core.services.authoring.drafting import create_draft

    with terminal.expected_failures(as_json):
        draft = create_draft(folder, origin, pattern, profile)
    files = [shown_path(file) for file in draft.files]
    if as_json:
        terminal.print_json(
            {"files": files, "objects": [each.model_dump(mode="json") for each in draft.surveys]}
        )
        return
    lines = [f"wrote {file}" for file in files]
    for each in draft.surveys:
        personal = [column.name for column in each.columns if column.personal]
        lines += [f"left out {each.name}: {each.error}"] if each.error else []
        lines += [f"{each.name} seems to hold personal data in {listed(personal)}"] if personal else []
    lines += ["", "Review its guesses, then:", f"  patternops run {shlex.quote(files[0])}"]
    out.print("\n".join(map(terminal.printable, lines)))


def doctor(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A pipeline file, or a project's folder.")
    ] = Path(),
    zone: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check this machine as a worker of this zone.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the profile, its providers and secrets, the store's files and the installed orchestrators."""
    from patternops_core.services.setup.doctor import diagnose

    with terminal.expected_failures(as_json):
        findings = list(diagnose(path, profile, zone))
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
    """Compact datasets, and remove old versions and what crashes left behind.

    It also removes checkpoints, and quarantined rows that cannot be replayed, once they are older than
    `--keep`. A run whose versions are gone cannot be run again in part. The record of runs stays. It is safe
    beside running pipelines, unless one has been running for longer than `--keep`.
    """
    from patternops_core.definition.scalars import parse_duration
    from patternops_core.services.data import maintenance
    from patternops_core.services.project.definitions import open_project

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
        terminal.print_table(
            ["Dataset", "Compacted", "Quarantined rows dropped", "Bytes freed"], rows, right=[2, 3]
        )


def up(
    orchestrator: Annotated[
        str, typer.Argument(metavar="airflow|dagster|prefect", help="Which one to start.")
    ],
    path: PathArgument = Path(),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: its usual port, else a free one.")
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a real Airflow, Dagster or Prefect on 127.0.0.1, to try things out, until Ctrl-C.

    Schedules are on, so pipelines that are due will run. Given a file, Airflow takes its whole folder. The
    instance lives under `.up` in the home folder, and ignores your own settings for that orchestrator.
    """
    from patternops_core.registry import providers
    from patternops_core.services.setup.sandbox import start_sandbox

    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with terminal.expected_failures(as_json), suppress(KeyboardInterrupt), ExitStack() as stack:
        if orchestrator not in providers.names("orchestrator") and Path(orchestrator).exists():
            example = f"patternops up airflow {shlex.quote(orchestrator)}"
            raise UsageError(f"name the orchestrator before the path, like `{example}`")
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
