"""The command that writes the pages."""

from pathlib import Path
from typing import Annotated

import typer

from patternops_core.cli import terminal
from patternops_core.cli.terminal import JsonOption, PathArgument, ProfileOption, out


def docs(
    path: PathArgument = Path(),
    to: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the site.")] = Path("site"),
    runs: Annotated[
        int | None,
        typer.Option(min=1, max=200, help="How many runs each pipeline shows. Default: up to 30."),
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a static site of the pipelines and their recent runs."""
    from patternops_core.definition.discovery import absolute
    from patternops_core.definition.problems import counted
    from patternops_core.documentation.site import write_site
    from patternops_core.services.project.definitions import load

    with terminal.expected_failures(as_json):
        compiled = load(path, profile)
        if not compiled.plans:
            raise compiled.error
        terminal.show_problems(compiled.error)
        site = write_site(absolute(to), compiled, runs, profile)
    if as_json:
        problems = terminal.problems_as_json(compiled.error)
        terminal.print_json({**vars(site), "index": str(site.index), "problems": problems})
    else:
        out.print(f"Wrote {counted(site.pipelines, 'pipeline')} and {counted(site.runs, 'run')}.")
        out.print(f"Open {site.index.as_uri()}")
    raise typer.Exit(terminal.EXIT_USAGE if compiled.errors else 0)
