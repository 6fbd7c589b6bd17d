"""Who acts."""

import os
import pwd
import socket

from patternops_core.contracts.data import Data


class Identity(Data):
    user: str
    """The account that the process runs as."""
    host: str
    orchestrator: str
    """`airflow`, `dagster` or `local`."""
    triggered_by: str | None = None
    """The person who started the run, if the orchestrator knows one."""

    def __str__(self) -> str:
        return f"{self.triggered_by or self.user} ({self.orchestrator}, {self.user}@{self.host})"


def own_identity(orchestrator: str = "local", triggered_by: str | None = None) -> Identity:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name  # Not $USER, which anyone can set.
    except KeyError:
        user = f"uid {os.getuid()}"
    return Identity(
        user=user, host=socket.gethostname(), orchestrator=orchestrator, triggered_by=triggered_by
    )
