"""One project's compiled plans, keyed by all that went into them.

A Plan is stored as JSON, exactly, and without what came from the profile, which may hold passwords.
Pydantic's own round trip would lose which keys were stated and which checks are a suite's, and building its
validators takes longer than all the rest. Only the models in `_MODELS` can be made.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from patternops_core.compiler.cache import installation
from patternops_core.compiler.cache.folder import CacheFolder, digest
from patternops_core.compiler.environment import Settings
from patternops_core.compiler.project_views import has_current_models
from patternops_core.contracts import environment as profile
from patternops_core.contracts import plan, suite
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.provider import Site
from patternops_core.definition import columns, pipeline
from patternops_core.definition.document import Document, read_source
from patternops_core.definition.problems import DefinitionError, SourceText
from patternops_core.registry import providers

_KIND = "\0"  # No definition can hold this character.
_MODELS: dict[str, type[BaseModel]] = {
    name: value
    for module in (columns, profile, pipeline, plan, suite)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, BaseModel) and value is not profile.Environment
    # `_model` restores fields alone.
    if value.model_config.get("extra") != "allow" and not value.__private_attributes__
}


_OTHERS: dict[str, Any] = {"tuple": tuple, "path": Path, "time": lambda parts: timedelta(*parts)}


Stamps = Mapping[str, str | None]
"""The stamp of each pipeline that a plan reads, by name. None for a broken one."""


@dataclass(frozen=True)
class Entry:
    name: str
    upstream: Stamps
    """It holds only while these are the same, which the project has to check."""
    stamp: str
    """Changes with anything that the plan was made from, however far upstream."""
    plan: Plan


class PlanCache:
    def __init__(self, folder: CacheFolder, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings
        self._suites = _suite_digests(settings)
        has_mask_key = bool(os.environ.get("PATTERNOPS_MASK_KEY"))
        self._context = digest(installation.as_loaded(), repr((settings, self._suites, has_mask_key)))
        environment = settings.environment
        self._outside = [
            environment,
            *environment.connections.values(),
            *environment.zones.values(),
            *environment.projects.values(),
            *settings.stage_options.values(),
        ]
        # Of these two, nothing says whether they have changed.
        self._is_usable = self._suites is not None and not providers.any_registered()

    def recall(self, path: Path) -> Entry | None:
        with suppress(DefinitionError, LookupError, TypeError, ValueError):
            key = self._key(read_source(path))
            if self._is_usable and (text := self._folder.read(key)):
                header, _, body = text.partition("\n")
                name, included, upstream = json.loads(header)
                if all(digest(read_source(Path(file)).text) == was for file, was in included.items()):
                    found = decode(body, self._outside)
                    return (
                        Entry(name, upstream, digest(key, header), found)
                        if has_current_models(found)
                        else None
                    )
        return None

    def keep(self, plan: Plan, document: Document, upstream: Stamps) -> str:
        """Returns its stamp. Digests are of the texts that were compiled, whatever the files hold by now."""
        key = self._key(document.source)
        included = {str(source.path): digest(source.text) for source in document.included}
        header = json.dumps([plan.name, included, upstream])
        if self._is_usable and installation.is_unchanged() and _suite_digests(self._settings) == self._suites:
            with suppress(TypeError, ValueError):
                self._folder.write(key, f"{header}\n{encode(plan, self._outside)}")
        return digest(key, header)

    def _key(self, source: SourceText) -> str:
        return digest(self._context, str(source.path), source.text)


def _suite_digests(settings: Settings) -> list[str] | None:
    """None if a suite's provider does not say which files it reads."""
    environment, digests = settings.environment, []
    for binding in environment.suites.values():
        try:
            site = Site(environment.root, environment.root)
            files = getattr(providers.create("suite", binding.type, binding.options, site), "files", None)
        except Exception:  # It is reported against the pipelines that use the suite, and no others.
            files = None
        if files is None:
            return None
        for file in files:
            try:
                digests.append(hashlib.sha256(file.read_bytes()).hexdigest())
            except OSError:
                digests.append("unreadable")
    return digests


def encode(value: plan.Plan, outside: Sequence[object]) -> str:
    """Each of `outside` is written as its position. Raises TypeError for what it cannot carry."""
    return json.dumps(_Encoder(outside).plain(value), separators=(",", ":"))


def decode(text: str, outside: Sequence[object]) -> plan.Plan:
    made = list(outside)

    def revive(fields: dict[str, Any]) -> Any:
        kind = fields.pop(_KIND, None)
        if kind is None:
            return fields
        if kind in _MODELS:
            made.append(_model(_MODELS[kind], fields))
            return made[-1]
        return made[fields["of"]] if kind == "same" else _OTHERS[kind](fields["of"])

    decoded: plan.Plan = json.loads(text, object_hook=revive)
    return decoded


def _model(model: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
    """Make it as unpickling does. `model_construct` looks for each field's aliases, and takes far longer."""
    made = model.__new__(model)
    state = {"__dict__": _defaults(model) | fields, "__pydantic_fields_set__": set(fields)}
    made.__setstate__(state | {"__pydantic_extra__": None, "__pydantic_private__": None})
    return made


@cache
def _defaults(model: type[BaseModel]) -> dict[str, Any]:
    """Pydantic would copy each default for each instance."""
    return {name: field.get_default(call_default_factory=True) for name, field in model.model_fields.items()}


class _Encoder:
    def __init__(self, outside: Sequence[object]) -> None:
        self._outside = outside
        self._positions = {id(each): position for position, each in enumerate(outside)}
        self._simple: dict[str, int] = {}
        self._next = len(outside)

    def plain(self, value: Any) -> Any:
        if value is None or type(value) in (str, bool, int, float):
            return value
        if id(value) in self._positions:
            return {_KIND: "same", "of": self._positions[id(value)]}
        if type(value) is dict and _KIND not in value and all(type(key) is str for key in value):
            return {key: self.plain(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            items = [self.plain(each) for each in value]
            return items if type(value) is list else {_KIND: "tuple", "of": items}
        if isinstance(value, Path):
            return {_KIND: "path", "of": str(value)}
        if isinstance(value, timedelta):
            return {_KIND: "time", "of": [value.days, value.seconds, value.microseconds]}
        return self._model(value)

    def _model(self, value: Any) -> dict[str, Any]:
        kind = type(value).__name__
        # The built-in connection is the only one that the profile does not give.
        is_the_profiles = isinstance(value, profile.Binding) and value.options.keys() != {"path"}
        if _MODELS.get(kind) is not type(value) or is_the_profiles:
            raise TypeError(f"a {kind} is not cached")
        stated, before = value.model_fields_set, self._next
        fields = {name: each for name, each in value if name in stated}
        if options := fields.get("profile_options"):  # Pydantic has copied them.
            fields["profile_options"] = self._outside[self._outside.index(options)]
        written = {_KIND: kind} | {name: self.plain(each) for name, each in fields.items()}
        if self._next == before:  # No model is made within it, so one copy of its kind will do.
            position = self._simple.setdefault(repr(written), self._next)
            if position != self._next:
                return {_KIND: "same", "of": position}
        # Models are numbered as they end, which is the order in which JSON's reader makes them.
        self._positions[id(value)] = self._next
        self._next += 1
        return written
