"""The entry point. Commands import what they need as they run, so that `--help` is instant."""

import atexit
import gc
import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from patternops_core.cli import (
    agents,
    alerts,
    audit,
    data,
    definitions,
    discovery,
    documentation,
    lineage,
    mcp,
    metrics,
    plan,
    privacy,
    project,
    quarantine,
    runs,
    sizes,
    versions,
)

app = typer.Typer(
    help="Data pipelines in technology-free YAML, for Airflow, Dagster and Prefect.",
    epilog="Exit status: 0 done, 1 a run or a check failed, 2 bad definition or usage.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback would print local variables, and so row values.
    pretty_exceptions_enable=False,
)
quarantine_app = typer.Typer(help="List, export and replay quarantined rows.", no_args_is_help=True)
log = typer.Typer(help="Read and check the audit log.", no_args_is_help=True)

app.command()(project.init)
app.command()(discovery.discover)
app.command()(definitions.validate)
app.command("test")(definitions.run_tests)
app.command()(plan.plan)
app.command()(runs.run)
app.command()(runs.backfill)
app.command()(data.query)
app.command()(versions.history)
app.command()(versions.diff)
app.command()(versions.restore)
app.command()(runs.status)
app.command()(sizes.sizes)
app.command()(metrics.metrics)
app.command()(lineage.lineage)
app.command()(documentation.docs)
app.command()(definitions.explain)
app.command("print")(definitions.print_)
app.command()(definitions.schema)
app.command()(project.doctor)
app.command()(project.maintain)
app.command()(privacy.drop)
app.command()(privacy.erase)
app.command()(privacy.remask)
app.command()(project.up)
app.command()(mcp.mcp)
quarantine_app.command("list")(quarantine.list_quarantine)
quarantine_app.command()(quarantine.export)
quarantine_app.command()(quarantine.replay)
app.add_typer(quarantine_app, name="quarantine")
log.command()(audit.show)
log.command()(audit.verify)
log.command()(audit.definition)
app.add_typer(log, name="audit")
app.add_typer(alerts.app, name="alerts")
app.add_typer(agents.app, name="agents")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"patternops {version('patternops')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _spare_imports(_phase: str, _counts: object) -> None:
    """Keep the first collection, and all later ones, from searching what was made until then."""
    gc.freeze()
    gc.callbacks.remove(_spare_imports)


def main() -> None:
    # Under a bare C locale Python would print ASCII, and fail on the first accent.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() in (
        "ascii",
        "ansi_x3.4-1968",
    ):
        sys.stdout.reconfigure(encoding="utf-8")
    # Imports make many objects and no garbage. Looking for some takes a fifth of the start, and of the end.
    gc.set_threshold(200_000)
    gc.callbacks.append(_spare_imports)
    atexit.register(gc.freeze)
    app(prog_name="patternops")
