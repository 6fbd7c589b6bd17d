"""Who reads which feed, and does what with it.

In one process an agent reads Echo and the store itself. With a broker, the relay reads those and sends, and
each agent reads the broker.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from patternops_core.agents.caller import Caller
from patternops_core.agents.clearance import Receiver, as_cleared
from patternops_core.agents.records import RecordFeed
from patternops_core.contracts.agents import (
    MAX_HOPS,
    PLATFORM,
    RELAY,
    AgentMessage,
    AgentNetwork,
    Event,
    Feed,
    Finding,
    Position,
    Records,
    Steps,
)
from patternops_core.contracts.environment import Binding, Environment
from patternops_core.definition.profile import Agent
from patternops_core.echo.feeds import EventFeed, FindingFeed
from patternops_core.runtime.workspace import Workspace


@dataclass(frozen=True)
class Route:
    name: str
    """What its position is kept under."""
    feed: Feed
    pick: Callable[[AgentMessage], AgentMessage | None]
    """The message as it may be handled, or None to pass over it."""
    handle: Callable[[AgentMessage], list[AgentMessage]]
    """Returns the findings to keep."""
    from_latest: bool = False


class _Timed:
    """A network whose end is also a time, since the relay may have older messages still to send."""

    def __init__(self, network: AgentNetwork) -> None:
        self._network, self.name = network, network.name

    def end(self) -> Position:
        return {"at": self._network.end(), "from": datetime.now(UTC).timestamp()}

    def read(self, position: Position) -> Steps:
        with closing(self._network.read(position.get("at", {}))) as steps:
            for message, after in steps:
                is_new = message and message.at.timestamp() >= position.get("from", float("-inf"))
                yield message if is_new else None, {**position, "at": after}


def reader_names(environment: Environment) -> list[str]:
    return [*([RELAY] if environment.agent_network else []), *environment.agents]


def routes_of(workspace: Workspace, name: str, stop: threading.Event, closers: ExitStack) -> list[Route]:
    binding = workspace.environment.agent_network
    network: AgentNetwork | None = workspace.create("network", binding) if binding else None
    if binding and network:
        closers.enter_context(closing(network))
        if name == RELAY:
            return _relay(workspace, binding, network)
    agent = workspace.environment.agents[name]
    feeds: list[Feed] = [_Timed(network)] if network else []
    if not network:
        feeds += [EventFeed(workspace.state)] if agent.events else []
        feeds += [FindingFeed(workspace.state)] if agent.findings else []
        receiver = Receiver(name, "agent", agent.cleared)
        feeds += [RecordFeed(workspace, dataset, receiver) for dataset in dict.fromkeys(agent.records)]
    handle = Caller(workspace, name, agent, stop).handle
    pick = partial(_for_agent, agent)
    return [Route(feed.name, feed, pick, handle, agent.start == "latest") for feed in feeds]


def _for_agent(agent: Agent, message: AgentMessage) -> AgentMessage | None:
    of_its_pipelines = not agent.pipelines or message.pipeline in agent.pipelines
    match message.body:
        case Event(kind=kind):
            wanted = of_its_pipelines and kind in agent.events
        case Records():
            wanted = message.dataset in agent.records
        case Finding():
            wanted = of_its_pipelines and message.sender in agent.findings and message.hops < MAX_HOPS
    return as_cleared(message, agent.cleared) if wanted else None


def _relay(workspace: Workspace, binding: Binding, network: AgentNetwork) -> list[Route]:
    environment, receiver = workspace.environment, Receiver(network.name, binding.type, binding.cleared)
    datasets = [
        *environment.relayed,
        *(name for each in environment.agents.values() for name in each.records),
    ]

    def is_ours(finding: AgentMessage) -> bool:
        """Tell whether a finding is this project's. The network's own reports reply to nothing."""
        return finding.sender in environment.agents or (finding.sender == PLATFORM and finding.hops > 0)

    def outgoing(message: AgentMessage) -> AgentMessage | None:
        came_in = isinstance(message.body, Finding) and not is_ours(message)
        return None if came_in else as_cleared(message, binding.cleared)

    def send(message: AgentMessage) -> list[AgentMessage]:
        network.send(message)
        return []

    def incoming(message: AgentMessage) -> AgentMessage | None:
        """Pick the findings of others. Ours are stored already, unless they were erased since."""
        return message if isinstance(message.body, Finding) and not is_ours(message) else None

    own: list[Feed] = [EventFeed(workspace.state), FindingFeed(workspace.state)]
    own += [RecordFeed(workspace, dataset, receiver) for dataset in dict.fromkeys(datasets)]
    return [
        *(Route(f"{feed.name} to {network.name}", feed, outgoing, send) for feed in own),
        Route(network.name, network, incoming, lambda finding: [finding]),
    ]
