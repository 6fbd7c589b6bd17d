"""Agents that consume: they read events, records and findings, apart from the pipelines.

What the author of one needs is exported here.
"""

from patternops_core.contracts.agents import AgentContext, AgentMessage, Event, Finding, Records, read_message

__all__ = ["AgentContext", "AgentMessage", "Event", "Finding", "Records", "read_message"]
