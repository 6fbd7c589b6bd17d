"""Commands that read definitions and touch no data."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.padding import Padding
from rich.text import Text

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out
from patternops_core.definition.problems import UsageError, shown_path

if TYPE_CHECKING:
    from patternops_core.services.project.explain import Explanation, StageExplanation


class Syntax(StrEnum):
    YAML = "yaml"
    JSON = "json"


class FileKind(StrEnum):
    PIPELINE = "pipeline"
    PROFILE = "profile"


def validate(path: PathArgument = Path(), profile: ProfileOption = None, as_json: JsonOption = False) -> None:
    """Check definitions against the profile, touching no data."""
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json), terminal.stdout_kept_clear():
        compiled = definitions.validate(path, profile)
    error = compiled.error
    if as_json:
        valid = [
            {
                "pipeline": plan.name,
                "file": shown_path(plan.file),
                "left_out": plan.left_out,
                "warnings": plan.warnings,
            }
            for plan in compiled.plans
        ]
        status = "invalid" if error.problems else "valid"
        terminal.print_json(
            {"status": status, "pipelines": valid, "problems": terminal.problems_as_json(error)}
        )
    for plan in () if as_json else compiled.plans:
        stages = f"{len(plan.stages)} stage{'s' * (len(plan.stages) != 1)}"
        out.print(Text.assemble(terminal.styled("ok"), f"  {plan.name}: {stages} ({shown_path(plan.file)})"))
        _show_left_out(plan.left_out, indent="    ")
        for warning in plan.warnings:
            out.print(Text(f"    warning: {terminal.printable(warning)}", "yellow"))
    terminal.show_problems(error)
    if error.problems:
        raise typer.Exit(terminal.EXIT_USAGE)


def run_tests(
    path: PathArgument = Path(),
    stage: terminal.StagesOption = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the stages' `tests`, touching no connection and no stored data."""
    from patternops_core.services.authoring import stage_tests
    from patternops_core.services.project import definitions

    with terminal.expected_failures(as_json), terminal.stdout_kept_clear():
        verdicts = list(stage_tests.run_tests(definitions.valid_plans(path, profile, None), stage or ()))
        if not verdicts:
            raise UsageError("no tests were found; add them under a stage's `tests`")
    failed = any(verdict.failures for verdict in verdicts)
    if as_json:
        terminal.print_json(
            {"status": "failed" if failed else "ok", "tests": [each.model_dump() for each in verdicts]}
        )
    for verdict in () if as_json else verdicts:
        out.print(
            Text.assemble(
                terminal.styled("failed" if verdict.failures else "ok"), f"  {verdict.stage}: {verdict.test}"
            )
        )
        for failure in verdict.failures:
            out.print(f"        {terminal.printable(failure)}")
        if verdict.note:
            out.print(Text(f"        {terminal.printable(verdict.note)}", "yellow"))
    raise typer.Exit(terminal.EXIT_FAILED if failed else 0)


def explain(
    path: PathArgument = Path(),
    stage: Annotated[str | None, typer.Option(metavar="NAME", help="Only this stage.")] = None,
    on_engine: Annotated[
        bool, typer.Option("--engine", help="Also ask the engine for its own SQL and plan of each query.")
    ] = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the stages in order, their SQL and policy, and the providers chosen and why."""
    from patternops_core.services.project import definitions
    from patternops_core.services.project.explain import explain

    with terminal.expected_failures(as_json):
        plans = definitions.valid_plans(path, profile, stage)
        explanations = [explain(plan, stage, on_engine=on_engine) for plan in plans]
    if as_json:
        documents = {each.pipeline: each.model_dump(mode="json") for each in explanations}
        terminal.print_json(
            documents[explanations[0].pipeline] if len(documents) == 1 else {"pipelines": documents}
        )
    for explanation in () if as_json else explanations:
        _show_explanation(explanation)


def print_(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A pipeline file.")],
    syntax: Annotated[Syntax, typer.Option("--as", help="The syntax to print.")] = Syntax.YAML,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --as json.")] = False,
) -> None:
    """Print a pipeline without comments, with anchors, bases, variables and copies expanded."""
    from patternops_core.definition import printer
    from patternops_core.definition.discovery import absolute
    from patternops_core.definition.profile import PROFILE_FILE
    from patternops_core.definition.reader import read_pipeline

    with terminal.expected_failures(as_json):
        if not path.is_file():
            raise UsageError(f"{path} is not a file; give one pipeline file")
        if path.name == PROFILE_FILE:
            raise UsageError(f"{path} holds profiles; give a pipeline file, or see a profile with `explain`")
        pipeline = read_pipeline(absolute(path))
    print(
        printer.to_json(pipeline) if as_json or syntax is Syntax.JSON else printer.to_yaml(pipeline), end=""
    )


def schema(
    kind: Annotated[FileKind, typer.Argument(help="Which file's schema.")] = FileKind.PIPELINE,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print the JSON Schema of `pipeline` or `profile` files, for completion and hints in editors.

    Save it, and start a pipeline with `# yaml-language-server: $schema=pipeline.schema.json`.
    """
    from patternops_core.definition.pipeline import Pipeline
    from patternops_core.definition.profile import ProfileFile
    from patternops_core.definition.schema import json_schema

    terminal.print_json(json_schema(Pipeline if kind is FileKind.PIPELINE else ProfileFile))


def _show_explanation(explanation: "Explanation") -> None:
    window = explanation.window
    out.print(Text(explanation.pipeline, "bold"))
    out.print(f"profile   {explanation.profile or 'none, so everything is embedded'}")
    out.print(f"schedule  {explanation.schedule}")
    out.print(
        f"window    {window.start:%Y-%m-%d %H:%M} to {window.end:%Y-%m-%d %H:%M} UTC, for a run started now\n"
    )
    rows = [(each.role, each.type, each.summary, each.reason) for each in explanation.providers]
    terminal.print_table(["Role", "Provider", "What it is", "Why"], rows)
    for number, (name, stage) in enumerate(explanation.stages.items(), start=1):
        out.print(Text.assemble(f"\n{number}. ", (name, "bold"), f" {terminal.printable(stage.does)}"))
        for label, text in _stage_facts(stage).items():
            if text:
                out.print(Text.assemble((f"   {label:<8}", "dim"), terminal.printable(text)))
        _show_block(stage.sql, "cyan")
        if own := explanation.on_engine.get(name):
            sizes = ", ".join(f"{dataset} has {rows:,} rows" for dataset, rows in own.input_rows.items())
            notes = "; ".join(filter(None, [own.unavailable, sizes, *own.tuning]))
            out.print(Text.assemble((f"   {'engine':<8}", "dim"), terminal.printable(notes)))
            _show_block(own.sql, "cyan")
            _show_block(own.plan, "")
    if explanation.left_out:
        out.print()
        _show_left_out(explanation.left_out)
    out.print()


def _show_block(text: str | None, style: str) -> None:
    if text:
        out.print(
            Padding(Text(terminal.printable(text.strip(), keep="\n"), style), (0, 0, 0, 11), expand=False)
        )


def _show_left_out(left_out: dict[str, str], indent: str = "") -> None:
    for name, reason in left_out.items():
        out.print(Text(f"{indent}{name} is left out: {terminal.printable(reason)}", "dim"))


def _stage_facts(stage: "StageExplanation") -> dict[str, str]:
    policy = stage.policy
    columns = [
        " ".join(
            filter(
                None,
                [each.name, each.type, each.mask and f"({each.mask})", *(f"[{c}]" for c in each.classes)],
            )
        )
        for each in stage.columns
    ]
    if not stage.columns_complete and stage.verb not in ("publish", "models"):
        columns.append("and any others that arrive" if columns else "those that arrive")
    rules = [
        f"retry after {', '.join(f'{delay:g}s' for delay in stage.retry_delays)}"
        if stage.retry_delays
        else "no retry",
        f"timeout {policy.timeout.total_seconds():g}s" if policy.timeout else "",
        f"quarantine limit {policy.quarantine_limit}" if stage.verb not in ("publish", "models") else "",
        f"on failure {policy.on_failure}",
    ]
    return {
        "about": " ".join((stage.description or "").split()),
        "tags": ", ".join(stage.tags),
        "needs": ", ".join(stage.needs),
        "reads": ", ".join(stage.reads),
        "after": ", ".join(stage.after),
        "runs as": f"{stage.strategy.kind}: {stage.strategy.reason}" if stage.strategy else "",
        "columns": ", ".join(columns),
        "checks": ", ".join(check.name for check in stage.checks),
        "write": f"{stage.write}, per window" if stage.per_window else stage.write,
        "zone": f"{stage.placement.zone.name}: {stage.placement.reason}" if stage.placement else "",
        "pool": f"{stage.pool.name}, {stage.pool.slots} at a time" if stage.pool else "",
        "policy": "; ".join(filter(None, rules)),
        "bounds": _bounds(stage),
        "size": stage.size or "",
    }


def _bounds(stage: "StageExplanation") -> str:
    ranges = {name: getattr(stage.bounds, name) for name in stage.bounds.resources} if stage.bounds else {}
    return ", ".join(f"{name} {each.min} to {each.max}" for name, each in ranges.items())
