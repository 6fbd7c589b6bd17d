"""Checks a profile's agents against each other and their network."""

import re

from patternops_core.contracts.agents import PLATFORM, RELAY
from patternops_core.definition.document import Document, Place
from patternops_core.definition.problems import advice, listed
from patternops_core.definition.profile import Agent, Profile
from patternops_core.definition.scalars import parse_duration

BUILT_IN = {
    "drift_monitor": Agent(use="patternops_core.agents.drift.monitor:watch", events=("completed",)),
}


def resolve_agents(profile: Profile, document: Document, place: Place) -> dict[str, Agent]:
    """Each with its function as `module:function`."""
    resolved = {}
    for name, agent in profile.agents.items():
        if built_in := BUILT_IN.get(agent.use):
            agent = agent.model_copy(update={"use": built_in.use, "events": agent.events or built_in.events})
        if name in (PLATFORM, RELAY):
            document.report((*place, name), f"the name `{name}` is taken; choose another", at_key=True)
        for key, message in _faults(profile, name, agent).items():
            document.report((*place, name, key), message)
        resolved[name] = agent
    return resolved


def _faults(profile: Profile, name: str, agent: Agent) -> dict[str, str]:
    faults, network = {}, profile.broker
    if not re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*", agent.use):
        faults["use"] = f"this names no function; write `module:function`, or {listed(BUILT_IN)}"
    elif not (agent.events or agent.records or agent.findings):
        faults["use"] = f"`{name}` subscribes to nothing; add `events`, `records` or `findings`"
    if not parse_duration(agent.timeout):
        faults["timeout"] = "a timeout of zero lets nothing run; lengthen it, or remove it"
    if network and (barred := sorted(set(agent.cleared) - set(network.cleared))):
        faults["cleared"] = (
            f"its messages go through `agent_network`, which is not cleared for {listed(barred)}; "
            "clear both, or neither"
        )
    for sender in agent.findings:
        if sender in profile.agents:
            if barred := sorted(set(profile.agents[sender].cleared) - set(agent.cleared)):
                faults["findings"] = (
                    f"`{sender}` is cleared for {listed(barred)}, which its findings may quote; "
                    f"clear `{name}` for that too"
                )
        elif not network and sender != PLATFORM:  # On a broker, agents of other programs send findings too.
            faults["findings"] = f"unknown agent `{sender}`; {advice(sender, [*profile.agents, PLATFORM])}"
    return faults
