"""The real command, with the SDK's client, over stdio. A start is costly, so each test makes several calls."""

import json
import os
import re
import signal

import anyio
import psutil
import pytest
from mcp import MCPError

from patternops_core.mcp.calls import TOOLS
from tests.support.mcp import connected, entries
from tests.support.project import REPOSITORY, eventually

pytestmark = [pytest.mark.mcp, pytest.mark.anyio]

CODE = """
    import os, pathlib, signal, subprocess, sys, time

    print("noise at import")

    def noisy(context):
        print('{"jsonrpc": "2.0", "noise": "printed"')
        os.write(1, b"noise written")
        subprocess.run(["echo", "noise of a child"])
        return [{"heard": sys.stdin.read() + os.read(0, 9).decode() + "%s"}]

    def crashing(context):
        os.kill(os.getpid(), signal.SIGKILL)

    def endless(context):
        pathlib.Path(__file__).with_name("pids").write_text(f"{os.getpid()} {os.getppid()}")
        time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _pipelines(project):
    project.code(CODE % "nothing")
    for name in ("noisy", "crashing", "endless"):
        project.pipeline(f"s: {{use: {name}}}", name=name)


async def pids_once_running(project):
    file = project.root / "pids"
    text = await anyio.to_thread.run_sync(eventually, lambda: file.exists() and file.read_text())
    file.unlink()
    return [int(each) for each in text.split()]


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


async def test_by_default_it_offers_reading_alone_and_refuses_the_rest_clearly(project):
    async with connected(project, mode="legacy") as client:
        tools = (await client.list_tools()).tools
        listing = await client.call_tool("list_pipelines")
        refusal = await client.call_tool("run_pipeline", {"pipeline": "noisy"})
        with pytest.raises(MCPError, match="there is no such tool; use one of `list_pipelines`"):
            await client.call_tool("drop_everything")
        assert "run_pipeline (write)" in client.instructions

    assert len(tools) == 12
    assert all(each.annotations.read_only_hint and each.output_schema for each in tools)
    assert json.loads(listing.content[0].text) == listing.structured_content
    assert [each["pipeline"] for each in listing.structured_content["items"]] == [
        "crashing",
        "endless",
        "noisy",
    ]
    assert refusal.is_error
    assert "`--allow write`" in refusal.content[0].text
    assert [each.action for each in entries(project)] == ["call", "refusal", "refusal"]


async def test_one_session_outlasts_what_user_code_does(project):
    faults = []

    async def on_message(message):
        faults.extend([message] if isinstance(message, Exception) else [])

    async with connected(project, "--allow", "destructive", message_handler=on_message) as client:
        check_classes_are_as_documented((await client.list_tools()).tools)
        await check_printing_stays_out_of_the_protocol(project, client)
        await check_a_crash_fails_only_its_call(client)
        await check_a_long_run_blocks_no_read_and_can_be_cancelled(project, client)
        await check_an_edit_is_picked_up(project, client)
        assert faults == []
        await check_a_run_ends_with_its_server(project, client)


def check_classes_are_as_documented(tools):
    page = (REPOSITORY / "docs/reference/mcp.md").read_text()
    rows = re.findall(r"^\| `(read|write|destructive)` \| (.*)", page, re.MULTILINE)
    documented = {name: safety for safety, names in rows for name in re.findall(r"`(\w+)`", names)}
    hints = {"read": (True, False), "write": (False, False), "destructive": (False, True)}

    assert {each.name: each.meta["patternops/safety"] for each in tools} == documented
    assert [(each.annotations.read_only_hint, each.annotations.destructive_hint) for each in tools] == [
        hints[documented[name]] for name in TOOLS
    ]


async def check_printing_stays_out_of_the_protocol(project, client):
    progress = []

    async def on_progress(number, total, message):
        progress.append((number, message))

    await client.call_tool("run_pipeline", {"pipeline": "noisy"}, progress_callback=on_progress)

    log = (project.root.parent / "server.log").read_text()
    noises = ("noise at import", "printed", "noise written", "noise of a child", "noisy.s: 1 read")
    assert [each for each in noises if each not in log] == []
    assert project.column("select heard from noisy.s") == ["nothing"]
    assert progress[0] == (1, "noisy.s has started")


async def check_a_crash_fails_only_its_call(client):
    crash = await client.call_tool("run_pipeline", {"pipeline": "crashing"})

    assert "ended without an answer (exit status -9)" in crash.content[0].text


async def check_a_long_run_blocks_no_read_and_can_be_cancelled(project, client):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_endlessly, client)
        worker, _ = await pids_once_running(project)
        during = await client.call_tool("list_runs")
        tasks.cancel_scope.cancel()
    erased = await client.call_tool(  # A change has its turn only once the run has ended.
        "erase_subject", {"column": "heard", "values": ["nothing"], "dry_run": False}
    )

    newest = during.structured_content["items"][0]
    assert (newest["pipeline"], newest["status"]) == ("endless", "running")
    assert erased.structured_content["datasets"][0]["rows"] == 1
    assert has_ended(worker)
    assert cancellations(project) == 1


async def check_an_edit_is_picked_up(project, client):
    project.code(CODE % "an edit")

    await client.call_tool("run_pipeline", {"pipeline": "noisy"})

    assert project.column("select heard from noisy.s") == ["an edit"]


async def check_a_run_ends_with_its_server(project, client):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_endlessly, client)
        _, forker = await pids_once_running(project)
        os.kill(psutil.Process(forker).ppid(), signal.SIGKILL)
    await anyio.to_thread.run_sync(eventually, lambda: cancellations(project) == 2)

    assert [each.stages["s"].error for each in project.history() if each.pipeline == "endless"] == [
        "the attempt was interrupted"
    ] * 2


async def run_endlessly(client):
    with pytest.raises(MCPError):
        await client.call_tool("run_pipeline", {"pipeline": "endless"})


def cancellations(project):
    return sum(each.detail.endswith("cancelled") for each in entries(project, "answer"))


def test_it_does_not_start_in_a_folder_without_pipelines(project, tmp_path):
    (tmp_path / "empty").mkdir()

    done = project.cli("mcp", "--project", tmp_path / "empty", status=2)

    assert "no pipelines found" in done.stderr
    assert (done.stdout, list((tmp_path / "empty").iterdir())) == ("", [])
