"""Commands that run pipelines, and show past runs."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, StagesOption, out
from patternops_core.definition.problems import DefinitionError, UsageError

if TYPE_CHECKING:
    from patternops_core.contracts.plan import Plan
    from patternops_core.contracts.results import StageResult
    from patternops_core.echo.history import RunRecord
    from patternops_core.runtime.local import RunReport
    from patternops_core.services.runs.running import RunOptions

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Follower:
    def __init__(self, poll: str) -> None:
        from patternops_core.definition.scalars import parse_duration

        try:
            self._poll = parse_duration(poll)
        except ValueError as error:
            raise UsageError(f"`--poll`: {error}") from None
        if not self._poll:
            raise UsageError("`--poll` cannot be nothing; write a duration like 200ms")
        self._runs: Counter[tuple[str, str]] = Counter()

    def follow(self, plans: list["Plan"], options: "RunOptions") -> Iterator["RunReport"]:
        """Once it is stopped, the last report of each pipeline."""
        from patternops_core.services.runs.following import follow_pipelines

        last = {}
        with _stopped_by_a_signal() as stop:
            for report in follow_pipelines(plans, options, self._poll, stop):
                self._runs[report.pipeline, report.status] += 1
                last[report.pipeline] = report
        return iter(last.values())

    def show(self, last: list["RunReport"], broken: DefinitionError, as_json: bool) -> NoReturn:
        pipelines = {
            each.pipeline: {
                "completed": self._runs[each.pipeline, "completed"],
                "failed": self._runs[each.pipeline, "failed"],
                "last": each.status,
            }
            for each in last
        }
        failed = any(each.status == "failed" for each in last)
        if as_json:
            status = "invalid" if broken.problems else "failed" if failed else "completed"
            problems = terminal.problems_as_json(broken)
            terminal.print_json({"status": status, "problems": problems, "pipelines": pipelines})
        else:
            rows = ((name, *each.values()) for name, each in pipelines.items())
            terminal.print_table(
                ["Pipeline", "Runs completed", "Runs failed", "Last run"], rows, right=(1, 2)
            )
        raise typer.Exit(terminal.EXIT_USAGE if broken.problems else terminal.EXIT_FAILED if failed else 0)


@contextmanager
def _stopped_by_a_signal() -> Iterator[threading.Event]:
    """The first lets the run in hand end. A second stops it at once, which is safe too."""
    stop, before = threading.Event(), {number: signal.getsignal(number) for number in _SIGNALS}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def tell() -> None:
        stop.set()
        logging.getLogger("patternops").info("stopping after the run in hand; signal again to stop now")

    def on_signal(*_: object) -> None:
        restore()
        threading.Thread(target=tell).start()  # This thread may hold the event's lock, or the terminal's.

    for number in _SIGNALS:
        signal.signal(number, on_signal)
    try:
        yield stop
    finally:
        restore()


_EXITS = {"completed": 0, "failed": terminal.EXIT_FAILED, "invalid": terminal.EXIT_USAGE}


DeferOption = Annotated[
    str | None, typer.Option(metavar="PROFILE", help="Read the inputs that this profile lacks from that one.")
]
ParamOption = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="A parameter's value. Repeatable.")
]
YesOption = Annotated[
    bool,
    typer.Option(
        "--yes", help="Confirm a full refresh of a history or in production, or what a refusal asks."
    ),
]
KeepProgressOption = Annotated[
    bool,
    typer.Option(
        "--keep-progress", help="Confirm that a changed source holds the same data, so its progress stays."
    ),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Recompute stages that would be reused, since nothing has changed.")
]
JobsOption = Annotated[
    int | None, typer.Option(min=1, help="How many stages run at once. Default: one a core, up to 4.")
]


def run(
    path: PathArgument,
    run_id: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The run's id. An earlier run's id repeats it, with its window and parameters."
        ),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="DATE_OR_TIME", help="The window that starts that day, or holds that time."),
    ] = None,
    stage: StagesOption = None,
    param: ParamOption = None,
    full_refresh: Annotated[
        bool,
        typer.Option(
            "--full-refresh",
            help="Drop each dataset's rows, history, cursor and quarantine, and load it again.",
        ),
    ] = False,
    yes: YesOption = False,
    keep_progress: KeepProgressOption = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Run again whenever files or messages arrive, until a signal.")
    ] = False,
    poll: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How often `--follow` looks. Default: 1s.")
    ] = None,
    defer: DeferOption = None,
    force: ForceOption = False,
    jobs: JobsOption = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run pipelines in this process.

    A folder's pipelines run one after another, each after those that it reads. On the embedded engine,
    independent stages run side by side and pool their memory limits. A Python or dbt stage runs alone.
    """
    from patternops_core.services.runs.running import run_pipelines

    if follow or poll:
        with terminal.expected_failures(as_json):
            if not follow or run_id or window or full_refresh or yes or keep_progress:
                raise UsageError(
                    "`--poll` needs `--follow`, which takes no `--run-id`, `--window`, `--full-refresh`, "
                    "`--yes` or `--keep-progress`"
                )
            follower = Follower(poll or "1s")
        follower.show(
            *_carry_out(follower.follow, path, profile, stage, param, defer, force, jobs, as_json), as_json
        )
    start = partial(
        run_pipelines,
        run_id=run_id,
        window=window,
        full_refresh=full_refresh,
        yes=yes,
        keep_progress=keep_progress,
    )
    reports, broken = _carry_out(start, path, profile, stage, param, defer, force, jobs, as_json)
    documents = {report.pipeline: report.model_dump(mode="json") for report in reports}
    if as_json and len(reports) == 1 and not broken.problems:
        terminal.print_json(documents[reports[0].pipeline])
    elif as_json:
        run_id = reports[0].run_id if reports else None  # The profile may have left everything out.
        terminal.print_json({"run_id": run_id, **_summary(reports, broken), "pipelines": documents})
    for report in () if as_json else reports:
        _show_run(report.pipeline, report.run_id, report.status, report.stages)
    raise typer.Exit(_EXITS[_summary(reports, broken)["status"]])


def backfill(
    path: PathArgument,
    first: Annotated[str, typer.Option("--from", metavar="DATE_OR_TIME", help="The first window.")],
    last: Annotated[str, typer.Option("--to", metavar="DATE_OR_TIME", help="The last window.")],
    stage: StagesOption = None,
    param: ParamOption = None,
    defer: DeferOption = None,
    force: ForceOption = False,
    jobs: JobsOption = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run once for each window of a span, oldest first. Cursors are left where they are."""
    from patternops_core.services.runs.running import backfill_pipelines

    start = partial(backfill_pipelines, first=first, last=last)
    reports, broken = _carry_out(start, path, profile, stage, param, defer, force, jobs, as_json)
    if as_json:
        terminal.print_json(
            {**_summary(reports, broken), "runs": [each.model_dump(mode="json") for each in reports]}
        )
    else:
        rows = (
            (each.pipeline, each.window and each.window.start, terminal.styled(each.status), each.run_id)
            for each in reports
        )
        terminal.print_table(["Pipeline", "Window from", "Status", "Run"], rows)
    raise typer.Exit(_EXITS[_summary(reports, broken)["status"]])


def status(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A pipeline file, or a project's folder.")
    ] = Path(),
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Show this run's events, decisions and samples.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many runs to list.")] = 10,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show recent runs from every orchestrator, with counts, errors and decisions.

    A run is `running`, `completed`, `failed`, or `waiting` between stages. A killed attempt shows as running
    for up to 30 seconds.
    """
    from patternops_core.services.runs.running import past_runs

    with terminal.expected_failures(as_json):
        runs = past_runs(path, profile, limit, run_id)
    if as_json:
        terminal.print_json({"runs": [each.model_dump(mode="json") for each in runs]})
    elif not runs:
        out.print(
            terminal.printable(f"No runs yet in {path.absolute()}. For another project, give its folder.")
        )
    elif run_id:
        for record in runs:
            _show_record(record, all_events=True)
    else:
        rows = (
            (
                each.pipeline,
                each.run_id,
                terminal.styled(each.status),
                each.orchestrator,
                f"{each.started_at:%Y-%m-%d %H:%M:%S}",
            )
            for each in runs
        )
        terminal.print_table(["Pipeline", "Run", "Status", "By", "Started (UTC)"], rows)
        _show_record(runs[0], all_events=False)


def _carry_out(
    start: Callable[..., Iterator["RunReport"]],
    path: Path,
    profile: str | None,
    stages: list[str] | None,
    pairs: list[str] | None,
    defer: str | None,
    force: bool,
    jobs: int | None,
    as_json: bool,
) -> tuple[list["RunReport"], DefinitionError]:
    """The reports of the runs, and the problems of the files that were too broken to run."""
    from patternops_core.services.project.definitions import validate
    from patternops_core.services.runs.running import RunOptions

    with terminal.expected_failures(as_json), terminal.stdout_kept_clear(), terminal.logging_to_terminal():
        compiled = validate(path, profile)
        if not compiled.plans:
            raise compiled.error
        terminal.show_problems(compiled.error)
        with _progress() as (on_start, progress):
            options = RunOptions(
                stages=stages or (),
                defer=defer,
                parameters=_parameters(pairs or []),
                jobs=jobs,
                force=force,
                on_start=on_start,
                progress=progress,
            )
            return list(start(compiled.plans, options)), compiled.error


def _summary(reports: list["RunReport"], broken: DefinitionError) -> dict[str, Any]:
    failed = any(report.status == "failed" for report in reports)
    overall = "invalid" if broken.problems else "failed" if failed else "completed"
    return {"status": overall, "problems": terminal.problems_as_json(broken)}


def _parameters(pairs: list[str]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name in parameters:
            raise UsageError(f"give the parameter `{name}` once, as `--param {name}=VALUE`")
        parameters[name] = value
    return parameters


@contextmanager
def _progress() -> Iterator[tuple[Callable[[str], None], Callable[[int], None]]]:
    columns = (SpinnerColumn(), TextColumn("{task.description} {task.fields[rows]}"), TimeElapsedColumn())
    with Progress(
        *columns, console=terminal.err, transient=True, disable=not terminal.err.is_terminal
    ) as display:
        task = display.add_task("", rows="")
        yield (
            lambda dataset: display.reset(task, description=dataset, rows=""),
            lambda rows: display.update(task, rows=f"{rows:,} rows"),
        )


def _show_run(pipeline: str, run_id: str, status: str, stages: Mapping[str, "StageResult"]) -> None:
    out.print(
        Text.assemble("\n", (pipeline, "bold"), " ", terminal.styled(status), (f"  run {run_id}\n", "dim"))
    )
    rows = (
        [
            name,
            terminal.styled(each.label),
            *(
                f"{n:,}"
                for n in (
                    each.attempts,
                    each.rows_read,
                    each.rows_written,
                    each.rows_quarantined,
                    each.rows_skipped,
                )
            ),
            f"{each.seconds:.1f}s",
        ]
        for name, each in stages.items()
    )
    headers = ["Stage", "Status", "Attempts", "Read", "Written", "Quarantined", "Skipped", "Time"]
    terminal.print_table(headers, rows, right=range(2, len(headers)))


def _show_record(record: "RunRecord", *, all_events: bool) -> None:
    stages = {
        name: each.model_copy(update={"attempts": record.tries(name)}) for name, each in record.stages.items()
    }
    _show_run(record.pipeline, record.run_id, record.status, stages)
    if record.failure:
        out.print(Text(f"\nWhy: {terminal.printable(record.failure)}"))
    if record.fixed:
        window = record.window
        out.print(f"\nWindow: {window.start:%Y-%m-%d %H:%M} to {window.end:%Y-%m-%d %H:%M} UTC")
    routine = ("started", "completed", "commit", "allow", "keep_size")
    events = [each for each in record.events if all_events or (each.action or each.kind) not in routine]
    if events:
        out.print()
        rows = (
            (f"{each.at:%H:%M:%S}", each.stage, terminal.styled(each.action or each.kind), each.message)
            for each in events
        )
        terminal.print_table(["UTC", "Stage", "Event", "Why"], rows)
    for stage, sample in record.samples.items():
        out.print(f"\nA sample of the failing rows of {stage}\n")
        terminal.print_table(sample.columns, sample.rows)
