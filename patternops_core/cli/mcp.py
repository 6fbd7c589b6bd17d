"""The command that serves agents."""

from contextlib import suppress
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from patternops_core.cli import terminal
from patternops_core.cli.terminal import ProfileOption, ProjectOption
from patternops_core.definition.problems import UsageError, shown_path


class SafetyClass(StrEnum):
    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


def mcp(
    allow: Annotated[
        SafetyClass, typer.Option(help="The highest class of tool to offer.")
    ] = SafetyClass.READ,
    project: ProjectOption = Path(),
    profile: ProfileOption = None,
) -> None:
    """Serve the project to an AI agent over MCP, on standard input and output."""
    with terminal.expected_failures():
        if find_spec("mcp") is None:
            raise UsageError("the server needs the `mcp` package; run: pip install 'patternops[mcp]'")
        from patternops_core.mcp.calls import Offer
        from patternops_core.mcp.server import serve
        from patternops_core.services.project.catalog import Catalog
        from patternops_core.services.project.definitions import open_project

        environment = open_project(project, profile).environment
        # A client starts it in any folder, where its first call would begin an audit log.
        if not Catalog(environment).files:
            raise UsageError(f"no pipelines found in {shown_path(environment.root)}; give `--project`")
    terminal.err.print(f"Serving {environment.root} over MCP, with tools up to the class {allow}")
    with suppress(KeyboardInterrupt):
        serve(Offer(environment, allow.value), terminal.logging_to_terminal, "patternops_core.cli.main")
