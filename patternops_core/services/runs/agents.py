"""Running a project's agents, and reading what they have done and found."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime
from typing import Literal

from patternops_core.agents.caller import load_agent
from patternops_core.agents.clearance import subscribed_stage
from patternops_core.agents.reader import Reader
from patternops_core.agents.routes import reader_names
from patternops_core.compiler.project import Project
from patternops_core.contracts.agents import MAX_HOPS, AgentMessage, Finding
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import UsageError, advice, listed
from patternops_core.definition.profile import Agent
from patternops_core.echo.feeds import recent_findings
from patternops_core.echo.readers import ReaderState, reader_states
from patternops_core.runtime.workspace import Workspace


class AgentRun(Data):
    """What one agent did in this process."""

    status: Literal["completed", "failed", "skipped"]
    """`skipped` if another process runs it."""
    handled: int
    findings: int
    error: str | None


class AgentStatus(Data):
    name: str
    use: str | None
    """None for the relay."""
    subscribes: str
    running: bool
    handled: int
    handled_at: datetime | None
    error: str | None


def run_agents(
    workspace: Workspace,
    only: Sequence[str] = (),
    *,
    once: bool,
    stop: threading.Event | None = None,
    every: float = 1,
) -> dict[str, AgentRun]:
    """Until `stop` is set or, with `once`, until all that was there is handled, and the findings on it."""
    known, stop = reader_names(workspace.environment), stop or threading.Event()
    if not known:
        raise UsageError("the profile has no agents; add `agents: {drift: drift_monitor}` to it")
    for name in set(only).difference(known):
        raise UsageError(f"there is no agent `{name}`; {advice(name, known)}")
    names = [name for name in known if name in only or not only]
    readers = [Reader(workspace.environment, name, stop, patient=not once) for name in names]

    def follow(reader: Reader) -> None:
        while not stop.is_set():
            if not reader.catch_up():
                stop.wait(every)

    with ThreadPoolExecutor(len(readers), "patternops-reader") as pool:

        def side_by_side(work: Callable[[Reader], bool | None]) -> bool:
            futures = [pool.submit(work, reader) for reader in readers]
            while wait(futures, 0.2).not_done:  # In short waits, between which signals are handled.
                pass
            return any([each.result() for each in futures])  # noqa: C419 - each may raise

        try:
            if not once:
                side_by_side(follow)
            # A finding takes two rounds to the next agent through a broker. A busy project is never done.
            for _ in range(2 * MAX_HOPS + 2 if once else 0):
                if not side_by_side(Reader.catch_up):
                    break
        finally:
            stop.set()
            pool.shutdown()
            for reader in readers:
                reader.close()
    return {reader.name: _outcome(reader) for reader in readers}


def list_agents(workspace: Workspace) -> list[AgentStatus]:
    states = reader_states(workspace.state) if workspace.has_state else {}
    found = []
    for name in reader_names(workspace.environment):
        agent, state = workspace.environment.agents.get(name), states.get(name, ReaderState(name=name))
        found.append(
            AgentStatus(
                use=agent.use if agent else None,
                subscribes=_subscriptions(agent) if agent else "all that goes to and from the network",
                running=state.is_running,
                **state.model_dump(include={"name", "handled", "handled_at", "error"}),
            )
        )
    return found


def findings(
    workspace: Workspace,
    limit: int,
    sender: str | None = None,
    dataset: str | None = None,
    *,
    classified: bool = False,
) -> list[AgentMessage]:
    """The newest first. Without `classified`, those that may quote classified values lose their content."""
    found = recent_findings(workspace.state, limit, sender, dataset) if workspace.has_state else []
    return [each if classified or not each.classes else _withheld(each) for each in found]


def check_agent(workspace: Workspace, agent: Agent) -> str:
    """For `doctor`. It imports the function, and calls nothing."""
    environment = workspace.environment
    load_agent(workspace, agent)
    for dataset in agent.records:
        subscribed_stage(environment, dataset)
    pipelines = list(filter(None, Project(environment.root, environment.profile).files_by_name))
    for name in set(agent.pipelines).difference(pipelines):
        raise TerminalError(f"unknown pipeline `{name}`; {advice(name, pipelines, 'write it')}")
    return _subscriptions(agent)


def _withheld(message: AgentMessage) -> AgentMessage:
    assert isinstance(message.body, Finding)
    text = f"withheld, since it may quote {listed(message.classes)}; `--classified` shows it"
    return message.model_copy(update={"body": Finding(text=text, severity=message.body.severity)})


def _subscriptions(agent: Agent) -> str:
    parts = {"events": agent.events, "records of": agent.records, "findings of": agent.findings}
    text = "; ".join(f"{kind} {', '.join(names)}" for kind, names in parts.items() if names)
    return f"{text} (in {', '.join(agent.pipelines)})" if agent.pipelines else text


def _outcome(reader: Reader) -> AgentRun:
    error = "; ".join(dict.fromkeys(reader.errors.values())) or None
    return AgentRun(
        status="failed" if error else "skipped" if reader.runs_elsewhere else "completed",
        handled=reader.handled,
        findings=reader.findings,
        error=error,
    )
