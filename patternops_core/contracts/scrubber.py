"""What the mask `scrub` asks of a provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from patternops_core.contracts.backend import Backend

if TYPE_CHECKING:
    from sqlglot import exp


class Scrubber(Protocol):
    def scrubbed(self, text: exp.Expr, patterns: Mapping[str, str], backend: Backend) -> exp.Expr:
        """The text with each find replaced by its kind, as in `[EMAIL]`. NULL stays NULL.

        `patterns` are the project's own kinds, in RE2. The expression must not sort, join or group, since
        source values could then spill to disk. What SQL cannot do goes through `backend.define`.
        """

    def check(self) -> str: ...
