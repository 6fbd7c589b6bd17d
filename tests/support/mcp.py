"""Calls tools: in this process, or as the SDK's client does, over stdio."""

import json
import os
from contextlib import asynccontextmanager

import jsonschema
from mcp import Client, StdioServerParameters, stdio_client

from patternops_core.echo.audit import AuditFilter
from patternops_core.mcp.calls import TOOLS, Offer, answer
from patternops_core.services.privacy import audit
from patternops_core.services.project.definitions import open_project
from tests.support.project import COMMAND


def offer(project, allow="read"):
    return Offer(open_project(project.root, None).environment, allow)


class Agent:
    """All of a call but its process and the protocol."""

    def __init__(self, project, allow="read"):
        self.offer, self.heard = offer(project, allow), []

    def answer(self, tool, **arguments):
        result = answer(self.offer, tool, arguments, self.heard.append)
        self.heard.append(json.dumps(result, ensure_ascii=False))
        return result

    def call(self, tool, **arguments):
        reply = self.answer(tool, **arguments)
        assert isinstance(reply, dict), reply
        jsonschema.Draft202012Validator(TOOLS[tool].gives.model_json_schema(mode="serialization")).validate(
            reply
        )
        return reply

    def items(self, tool, **arguments):
        return self.call(tool, **arguments)["items"]

    def error(self, tool, **arguments):
        message = self.answer(tool, **arguments)
        assert isinstance(message, str), message
        return message


def entries(project, *actions):
    wanted = AuditFilter(actions=actions)
    return [each.event for each in audit.entries(open_project(project.root, None), wanted, 1000)]


@asynccontextmanager
async def connected(project, *options, **settings):
    """The server's standard error goes to `server.log`, beside the project."""
    server = StdioServerParameters(
        command=COMMAND, args=["mcp", "--project", str(project.root), *options], env=dict(os.environ), cwd="/"
    )
    with (project.root.parent / "server.log").open("w") as log:
        async with Client(stdio_client(server, log), read_timeout_seconds=180, **settings) as client:
            yield client
