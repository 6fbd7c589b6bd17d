"""What a `use` stage is given for its `connection`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What one attempt asks of a connection that it hands to a function."""

    name: str
    """The connection's name in the profile, for errors."""
    check_deadline: Callable[[], None]
    """Raises once the attempt is out of time, or has ended. A client calls it before it acts."""
    quote: Callable[[str], None] = lambda said: None
    """Takes the server's own words about an error. They are logged if the stage protects no values."""


class Client(Protocol):
    """Its other methods are for the function. They raise StageErrors that hold no value and no secret."""

    def close(self) -> None:
        """Release it. The function may still be running, in another thread."""


class ClientSource(Protocol):
    """A connection whose provider has the ability `client`."""

    def client(self, opening: Opening) -> Client: ...
