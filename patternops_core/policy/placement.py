"""Chooses among zones that could all run a stage."""

import hashlib
import math
from collections.abc import Iterable

from patternops_core.contracts.environment import Zone


def choose_zone(dataset: str, zones: Iterable[Zone]) -> Zone:
    """Weighted rendezvous hashing: each zone wins a share of all stages in proportion to its capacity.

    It needs no knowledge of other stages, so files compile alone, and a new zone takes only its own share.
    """

    def score(zone: Zone) -> float:
        draw = int.from_bytes(hashlib.sha256(f"{dataset} {zone.name}".encode()).digest()[:6])
        return zone.capacity / -math.log((draw + 0.5) / 2**48)

    return max(zones, key=score)
