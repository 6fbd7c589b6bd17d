"""The active profile as a Plan holds it: its providers, pools and zones."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from patternops_core.contracts.data import Data
from patternops_core.definition.profile import Agent
from patternops_core.definition.scaling import Scaling


class Pool(Data):
    """An orchestrator's own limit on the stages that run at once."""

    name: str
    slots: int


class Binding(Data):
    """A provider, chosen and configured."""

    name: str
    type: str
    options: dict[str, Any]
    reason: str
    cleared: tuple[str, ...] = ()
    max_concurrent: int | None = None

    @property
    def pool(self) -> Pool | None:
        """Named for the connection's settings and limit, which unlike a project's path are the same on
        every machine. So projects share a pool only if they agree on both, and never fight over its size.
        """
        if self.max_concurrent is None:
            return None
        settings = json.dumps([self.type, self.options], sort_keys=True)
        # Too short to give away a password that was written into the profile.
        mark = hashlib.sha256(settings.encode()).hexdigest()[:4]
        return Pool(name=f"patternops_{self.name}_{mark}_max{self.max_concurrent}", slots=self.max_concurrent)


class Zone(Data):
    """Workers that reach the same connections, and listen on the queue of this name."""

    name: str
    capacity: int
    reaches: tuple[str, ...]
    runs: tuple[str, ...]
    inbound: bool

    @property
    def pool(self) -> Pool:
        """No connection's name begins with `_`, so this is no connection's pool."""
        return Pool(name=f"patternops__zone_{self.name}_max{self.capacity}", slots=self.capacity)


class Placement(Data):
    zone: Zone
    pool: Pool
    reason: str


class Environment(Data):
    """The active profile, with its defaults filled in."""

    root: Path
    profile: str | None
    other_profiles: tuple[str, ...] = ()
    production: bool
    home: str | None
    states_home: bool = False
    """Whether the profile itself says where its home is."""
    inherits_home: bool | None = True
    """Whether what lies in the default home is this profile's, if nothing there says. None if nobody's."""
    shared_disk: bool
    cleared_for_defer: tuple[str, ...] = ()
    state_url: str | None
    mask_key: str | None
    engine: Binding
    store: Binding | None
    """None if the engine keeps the datasets."""
    scaling: Scaling | None = None
    scrubber: Binding
    scrub_patterns: dict[str, str]
    connections: dict[str, Binding]
    zones: dict[str, Zone] = {}
    projects: dict[str, Binding] = {}
    policies: tuple[Binding, ...] = ()
    suites: dict[str, Binding] = {}
    samples: int = 0
    telemetry: tuple[Binding, ...] | None = ()
    """The sinks that the profile lists. None silences every sink, listed or not."""
    agents: dict[str, Agent] = {}
    agent_network: Binding | None = None
    """None if agents read Echo and the store themselves."""
    relayed: tuple[str, ...] = ()
    """Datasets whose records go to the network, whether or not an agent here subscribes."""

    @property
    def confines_rows(self) -> bool:
        """Whether row values must stay out of Echo and the logs, which the control side reads."""
        return bool(self.zones) and not self.samples

    @property
    def keeper(self) -> tuple[Literal["engine", "store"], Binding]:
        """The provider that keeps the datasets, with its kind."""
        return ("store", self.store) if self.store else ("engine", self.engine)
