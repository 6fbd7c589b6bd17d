"""Providers, by kind and name. Packages add them through the entry point group `patternops.providers`."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, EntryPoint, distributions
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, overload

from pydantic import ValidationError

from patternops_core.contracts.errors import StageError, TerminalError, classify_os_error
from patternops_core.contracts.provider import (
    ConnectionProvider,
    EngineProvider,
    Kind,
    Preset,
    ProjectProvider,
    Provider,
    ScrubberProvider,
    SinkProvider,
    Site,
    StoreProvider,
)
from patternops_core.definition.problems import listed

_registered: dict[str, Provider] = {}


class ProviderUnavailableError(TerminalError):
    pass


@dataclass(frozen=True)
class Health:
    healthy: bool
    detail: str


def register(provider: Provider) -> None:
    """Add a provider to this process, or replace one. Packages use the entry point instead."""
    _registered[f"{provider.kind}.{provider.name}"] = provider


def any_registered() -> bool:
    return bool(_registered)


def names(kind: Kind) -> list[str]:
    keys = {*_registered, *advertised("patternops.providers")}
    return sorted(key.removeprefix(f"{kind}.") for key in keys if key.startswith(f"{kind}."))


@overload
def described(kind: Literal["connection"], name: str) -> ConnectionProvider: ...
@overload
def described(kind: Literal["engine"], name: str) -> EngineProvider: ...
@overload
def described(kind: Literal["store"], name: str) -> StoreProvider: ...
@overload
def described(kind: Literal["project"], name: str) -> ProjectProvider: ...
@overload
def described(kind: Literal["scrubber"], name: str) -> ScrubberProvider: ...
@overload
def described(kind: Literal["sink"], name: str) -> SinkProvider: ...
@overload
def described(kind: Literal["engine", "store"], name: str) -> EngineProvider | StoreProvider: ...
@overload
def described(
    kind: Literal["connection", "engine", "store"], name: str
) -> ConnectionProvider | EngineProvider | StoreProvider: ...
@overload
def described(kind: Kind, name: str) -> Provider: ...
def described(kind: Kind, name: str) -> Provider:
    return _registered.get(f"{kind}.{name}") or _load(kind, name)


@overload
def resolve(kind: Literal["connection"], name: str) -> ConnectionProvider: ...
@overload
def resolve(kind: Literal["engine"], name: str) -> EngineProvider: ...
@overload
def resolve(kind: Literal["store"], name: str) -> StoreProvider: ...
@overload
def resolve(kind: Literal["project"], name: str) -> ProjectProvider: ...
@overload
def resolve(kind: Literal["scrubber"], name: str) -> ScrubberProvider: ...
@overload
def resolve(kind: Literal["sink"], name: str) -> SinkProvider: ...
@overload
def resolve(kind: Kind, name: str) -> Provider: ...
def resolve(kind: Kind, name: str) -> Provider:
    """Load a provider's descriptor, and check that what it requires is installed without importing it."""
    provider = described(kind, name)
    if missing := [module for module in provider.requires if find_spec(module) is None]:
        fix = f"run: {provider.install}" if provider.install else "install it"
        which = f"{listed(missing)}, which {'are' if missing[1:] else 'is'} missing"
        raise ProviderUnavailableError(f"the {kind} `{name}` needs {which}; {fix}")
    return provider


def create(kind: Kind, name: str, options: dict[str, Any], site: Site) -> Any:
    """Create a provider from options whose references have been resolved."""
    provider = resolve(kind, name)
    try:
        valid = provider.options.model_validate(options)
    except ValidationError as error:
        keys = listed(".".join(map(str, detail["loc"])) for detail in error.errors())
        raise TerminalError(f"the {kind} `{name}` cannot use the value of {keys}; fix the profile") from None
    return resolve_name(provider.factory)(valid, site)


def preset(platform: str, options: dict[str, Any]) -> Preset:
    made: Preset = resolve_name(resolve("platform", platform).factory)(options)
    return made


def health(kind: Kind, name: str, options: dict[str, Any], site: Site) -> Health:
    try:
        return Health(True, create(kind, name, options, site).check())
    except StageError as error:
        return Health(False, str(error))
    except OSError as error:
        return Health(False, str(classify_os_error(error, f"reach the {kind}")))
    except Exception as error:  # One broken provider must not hide the state of the others.
        return Health(False, f"its health check raised {type(error).__name__}")


@cache
def advertised(group: str) -> dict[str, EntryPoint]:
    """Do as `entry_points(group=group)`, without parsing those of every other package."""
    packages: dict[str, Distribution] = {}
    for package in distributions():
        if group in (package.read_text("entry_points.txt") or ""):
            packages.setdefault(package.name, package)  # The first hides later copies.
    return {
        entry.name: entry for each in packages.values() for entry in each.entry_points.select(group=group)
    }


def _load(kind: Kind, name: str) -> Provider:
    entry = advertised("patternops.providers").get(f"{kind}.{name}")
    if entry is None:
        raise ProviderUnavailableError(
            f"the {kind} type `{name}` is not supported by any installed package; "
            f"use one of {listed(names(kind))}, or install a package that provides it"
        )
    try:
        provider = entry.load()
    except Exception as error:
        raise ProviderUnavailableError(
            f"the {kind} `{name}` does not load ({error!r}); reinstall it"
        ) from None
    if not isinstance(provider, Provider) or getattr(provider, "kind", None) != kind:
        raise ProviderUnavailableError(
            f"`{entry.value}` is no {kind.title()}Provider; fix that package's entry point"
        )
    return provider
