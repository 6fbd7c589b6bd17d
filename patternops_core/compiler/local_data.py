"""Finds what a pipeline keeps on a local disk, and which setting of the profile puts it there."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patternops_core.contracts.database_urls import sqlite_file
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.definition.profile import REFERENCE
from patternops_core.registry import providers

Resolver = Callable[[str], str]
"""Replaces the references in a text, or raises a StageError."""


@dataclass(frozen=True)
class LocalData:
    kind: str
    """`store`, `state`, `mask_key`, or `output` for what a stage publishes."""
    setting: tuple[str, ...]
    """The profile's keys that give its place. Empty for the built-in connection."""
    path: Path | None
    """None if it hides behind a reference that cannot be resolved here."""
    follows_project: bool
    """Whether it is placed relative to the project's folder."""
    stage: str | None = None
    """The stage that publishes it."""


def local_data(
    plan: Plan, resolver: Resolver | None = None, stages: Collection[str] | None = None
) -> list[LocalData]:
    """List the store, state, generated mask key and outputs of these stages that are on a local disk.

    Without a resolver only `${env:...}` is looked up, which is cheap enough for parsing DAGs.
    """
    finder = _Finder(plan, resolver)
    outputs = (finder.outputs(name) for name in (plan.stages if stages is None else stages))
    return [*finder.own(), *(each for found in outputs for each in found)]


class _Finder:
    def __init__(self, plan: Plan, resolver: Resolver | None) -> None:
        self._plan = plan
        self._environment = plan.environment
        self._resolver = resolver

    def own(self) -> Iterator[LocalData]:
        environment = self._environment
        kind, keeper = environment.keeper
        provider, options = providers.described(kind, keeper.type), self._options(keeper)
        if not provider.is_shared(options):
            paths = provider.local_paths(options)
            yield from (self._at("store", (kind, key), path) for key, path in paths.items())
            if not paths:
                yield self._in_home("store")
        if environment.state_url is None:
            yield self._in_home("state")
        elif file := sqlite_file(self._resolved(environment.state_url)):
            # Unlike a folder, the state's file does not expand `~`.
            yield self._at("state", ("state", "url"), f"./{file}" if file[0] == "~" else file)
        columns = (each for stage in self._plan.stages.values() for each in stage.definition.columns.values())
        has_key = environment.mask_key or os.environ.get("PATTERNOPS_MASK_KEY")
        if not has_key and any(column.masking for column in columns):
            yield self._in_home("mask_key")

    def outputs(self, name: str) -> Iterator[LocalData]:
        stage = self._plan.stages[name]
        if stage.verb != "publish" or (binding := stage.connection) is None:
            return
        if binding.name not in self._environment.connections:
            yield LocalData("output", (), self._plan.file.parent.resolve(), True, name)
            return
        paths = providers.described("connection", binding.type).local_paths(self._options(binding))
        for key, path in paths.items():
            if not path.startswith("${"):  # It may yet turn out to be a server's address.
                yield self._at("output", ("connections", binding.name, key), path, name)

    def _in_home(self, kind: str) -> LocalData:
        return self._at(kind, ("home",), self._resolved(self._environment.home or ".patternops"))

    def _at(self, kind: str, setting: tuple[str, ...], text: str, stage: str | None = None) -> LocalData:
        if text.startswith("${"):
            return LocalData(kind, setting, None, False, stage)
        path = Path(os.path.expanduser(text))  # noqa: PTH111 - it does not raise for an unknown user
        return LocalData(
            kind, setting, (self._environment.root / path).resolve(), not path.is_absolute(), stage
        )

    def _options(self, binding: Binding) -> dict[str, Any]:
        return {
            key: self._resolved(value) if isinstance(value, str) else value
            for key, value in binding.options.items()
        }

    def _resolved(self, text: str) -> str:
        if self._resolver is None:
            return REFERENCE.sub(lambda ref: (ref[1] == "env" and os.getenv(ref[2].strip())) or ref[0], text)
        try:
            return self._resolver(text)
        except StageError:  # The stage that needs it reports that.
            return text
