"""Turns a broker's messages into rows and back. It loads Arrow and DuckDB, so keep it out of a descriptor."""

from patternops_core.toolkit.messaging.encoding import encoded
from patternops_core.toolkit.messaging.inbox import Inbox, Message

__all__ = ["Inbox", "Message", "encoded"]
