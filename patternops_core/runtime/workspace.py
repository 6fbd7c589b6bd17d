"""Opens what a profile names: its home, its state database and its providers."""

import hashlib
import hmac
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import URL

from patternops_core import disk
from patternops_core.compiler.bindings import EMBEDDED_ENGINE, EMBEDDED_STORE
from patternops_core.compiler.engines import gate_engine
from patternops_core.contracts.attempt import Scrubbing
from patternops_core.contracts.backend import (
    Backend,
    Engine,
    FileStore,
    Ledger,
    RemoteEngine,
    RemoteQueries,
    StagingArea,
    Warehouse,
    WarmEngine,
)
from patternops_core.contracts.environment import Binding, Environment
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.governance import CallFacts, Facts, Governance, Policy
from patternops_core.contracts.manifest import ERASED_PEOPLE
from patternops_core.contracts.provider import Kind, Site
from patternops_core.contracts.scaling import Size
from patternops_core.contracts.scrubber import Scrubber
from patternops_core.definition.problems import UsageError
from patternops_core.definition.profile import DEFAULT_HOME, PROFILE_FILE
from patternops_core.echo.audit import AuditLog
from patternops_core.echo.database import Database, file_of, state_url
from patternops_core.registry import providers
from patternops_core.runtime.secrets import Secrets

_OWNER = "profile"
"""The file that names the profile whose home `.patternops` itself is."""


def _shared(environment: Environment) -> Path:
    return Site(environment.root, environment.root).folder(DEFAULT_HOME)


class Workspace:
    """Nothing is resolved, opened or created until it is first used."""

    def __init__(
        self,
        environment: Environment,
        orchestrator: Callable[[str], str] | None = None,
        keep_alive: ExitStack | None = None,
        protects_values: bool = True,
    ) -> None:
        """If `keep_alive` is given, the engine is reused until that stack closes."""
        self._protects_values = protects_values
        self.environment = environment
        self._keep_alive = keep_alive
        self.secrets = Secrets(environment.root, orchestrator)

    @cached_property
    def site(self) -> Site:
        root = self.environment.root
        if self.environment.home:
            return Site(root, Site(root, root).folder(self.secrets.resolve(self.environment.home)))
        return Site(root, default_home(self.environment))

    @cached_property
    def state_url(self) -> URL:
        url = state_url(self.secrets.resolve(self.environment.state_url), self.site.root, self.site.home)
        if url.password:
            self.secrets.hide(url.password, "[password]")
        # Validation cannot see what a reference stands for.
        if self.environment.zones and file_of(url) and not self.environment.shared_disk:
            raise TerminalError(
                "`state.url` leads to SQLite, so each worker would keep a record of its own; "
                "use PostgreSQL, or say with `shared_disk: true` that every worker mounts that file"
            )
        return url

    @property
    def has_state(self) -> bool:
        """False if opening it would create a file."""
        file = file_of(self.state_url)
        return file is None or file.exists()

    @cached_property
    def state(self) -> Database:
        self.make_home()
        return Database(self.state_url)

    @cached_property
    def store(self) -> Ledger:
        return self._files if self.environment.store else self._warehouse.ledger

    @property
    def staging_area(self) -> StagingArea | None:
        return self._files.staging_area if self.environment.store else None

    @cached_property
    def _files(self) -> FileStore:
        store: FileStore = self.create("store", self.environment.store or EMBEDDED_STORE)
        return store

    @cached_property
    def _warehouse(self) -> Warehouse:
        warehouse: Warehouse = self.create("engine", self.environment.engine)
        return warehouse

    @cached_property
    def _warm_engine(self) -> WarmEngine:
        assert self._keep_alive is not None
        engine: WarmEngine = self.create("engine", self.environment.engine)
        self._keep_alive.enter_context(engine.kept_warm())
        return engine

    @cached_property
    def scrubber(self) -> Scrubber:
        scrubber: Scrubber = self.create("scrubber", self.environment.scrubber)
        return scrubber

    @cached_property
    def audit(self) -> AuditLog:
        return AuditLog(self.state, self.store)

    def scrubbing(self, backend: Backend) -> Scrubbing:
        binding, patterns = self.environment.scrubber, self.environment.scrub_patterns
        runs_scrub = providers.resolve("engine", gate_engine(self.environment).type).runs_scrub
        return Scrubbing(
            binding,
            patterns,
            lambda text: self.scrubber.scrubbed(text, patterns, backend),
            None if runs_scrub else partial(self._over_files, EMBEDDED_ENGINE, "UTC"),
        )

    def whereabouts(self, binding: Binding) -> str:
        """Differs if its references now lead elsewhere. It is too short to confirm a guessed password."""
        return hashlib.sha256(
            ascii((binding.type, self.secrets.resolve(binding.options))).encode()
        ).hexdigest()[:5]

    def create(self, kind: Kind, binding: Binding, size: Size | None = None) -> Any:
        options = self.secrets.resolve(binding.options)
        if size and (sizing := providers.resolve("engine", binding.type).sizing(options)):
            options = sizing.apply(options, size)
        site = self.site
        if kind == "engine" and self.environment.store and not self._protects_values:
            # The list of erased people has a key too.
            site = replace(site, protects_values=self._files.head(ERASED_PEOPLE).manifest is not None)
        return providers.create(kind, binding.type, options, site)

    @property
    def governance(self) -> Governance:
        policies = {each.name: partial(self._objections, each) for each in self.environment.policies}
        return Governance(self.environment.profile, self.environment.production, policies)

    def _objections(self, binding: Binding, facts: Facts | CallFacts) -> list[str]:
        policy: Policy = self.create("policy", binding)
        return [self.secrets.redact(reason) for reason in policy.objections(facts)]

    def backend(self, zone: str = "UTC", size: Size | None = None) -> AbstractContextManager[Backend]:
        if self.environment.store:
            return self._over_files(gate_engine(self.environment), zone, size)
        warehouse = self.create("engine", self.environment.engine, size) if size else self._warehouse
        return closing(warehouse.open(zone))

    @property
    def has_remote_engine(self) -> bool:
        return gate_engine(self.environment) is not self.environment.engine

    def remote_engine(self, zone: str = "UTC") -> AbstractContextManager[RemoteQueries]:
        engine: RemoteEngine = self.create("engine", self.environment.engine)
        return closing(engine.open(self._files, zone))

    @contextmanager
    def _over_files(self, binding: Binding, zone: str, size: Size | None = None) -> Iterator[Backend]:
        warm = self._keep_alive is not None and binding is self.environment.engine and size is None
        engine: Engine = self._warm_engine if warm else self.create("engine", binding, size)
        self.make_home()
        with (
            disk.scratch_folder(self.site.home / "scratch") as scratch,
            closing(engine.open(self._files, scratch, zone)) as backend,
        ):
            yield backend

    def make_home(self) -> None:
        if not self.environment.home:
            claim_home(self.environment)
        disk.make_folder(self.site.home)

    def given_mask_key(self) -> str | None:
        """The key that the profile or the environment gives."""
        if self.environment.mask_key:
            key: str = self.secrets.resolve(self.environment.mask_key)
            if not key:
                raise TerminalError(
                    f"the mask key `{self.environment.mask_key}` is empty; give it a long random value"
                )
            return key
        if self.environment.production and not os.environ.get("PATTERNOPS_MASK_KEY"):
            raise TerminalError(
                "a production profile generates no mask key; set `mask_key` or PATTERNOPS_MASK_KEY"
            )
        return os.environ.get("PATTERNOPS_MASK_KEY") or None

    def given_mask_keys(self) -> list[bytes]:
        """Give today's key, unless it is generated, and then the one that it has replaced."""
        if not (self.environment.mask_key or os.environ.get("PATTERNOPS_MASK_KEY")):
            return []
        if former := os.environ.get("PATTERNOPS_FORMER_MASK_KEY"):
            self.secrets.hide(former, "[mask key]")
        return [self.mask_key(), *([os.fsencode(former)] if former else [])]

    def mask_key(self) -> bytes:
        self.make_home()
        key = (
            self.given_mask_key()
            or disk.create_once(self.site.home / "mask.key", secrets.token_hex(32)).strip()
        )
        if not key:
            raise TerminalError(f"{self.site.home / 'mask.key'} is empty; restore it from a backup")
        self.secrets.hide(key, "[mask key]")
        return os.fsencode(key)

    def position_key(self) -> bytes:
        """Derive the key that encrypts where a load has stopped. Empty if production has no mask key."""
        if self.environment.production and not self.given_mask_keys():
            return b""
        # No text starts with 0xFF, so no masked value gives it away.
        return hmac.digest(self.mask_key(), b"\xffpatternops position", "sha256")


@contextmanager
def shared_workspace(
    environment: Environment, orchestrator: Callable[[str], str] | None, protects_values: bool = True
) -> Iterator[Workspace | None]:
    """One for all stages of a run, in any number of threads. None if the providers cannot be shared."""
    bindings: list[tuple[Literal["engine", "store"], Binding]] = [
        ("engine", environment.engine),
        environment.keeper,
    ]
    if not all(providers.described(kind, binding.type).side_by_side for kind, binding in bindings):
        yield None
        return
    with ExitStack() as keep_alive:
        yield Workspace(environment, orchestrator, keep_alive, protects_values)


def default_home(environment: Environment) -> Path:
    """`.patternops` for the first default profile, and a folder within it for each other one."""
    shared = _shared(environment)
    if environment.profile is None:
        return shared
    own, marker = shared / "profiles" / environment.profile, shared / _OWNER
    owner = marker.read_text().strip() if marker.exists() else None
    if owner == environment.profile:
        return shared
    if own.exists() or owner in environment.other_profiles:
        return own
    if environment.inherits_home is None and (shared / "store").exists():
        raise UsageError(
            f"`{DEFAULT_HOME}` has datasets, and nothing says which profile's they are; "
            f"name that profile as `default` in {PROFILE_FILE}"
        )
    return shared if environment.inherits_home else own


def claim_home(environment: Environment) -> None:
    """Create the default home, and close it to other accounts.

    Its profile is recorded, so that the data stays with it if another profile becomes the default.
    """
    shared = _shared(environment)
    disk.make_folder(shared)
    _close(shared)
    if environment.profile is None or default_home(environment) != shared:
        return
    if disk.create_once(shared / _OWNER, environment.profile).strip() != environment.profile:
        (shared / _OWNER).write_text(environment.profile)  # The owner was renamed or removed.


def _close(folder: Path) -> None:
    """Remove other accounts' access. The setgid bit says that the folder is meant for its group."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    closed = mode & ~(stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG)
    if closed != mode:
        with suppress(OSError):  # Only its owner can, and some mounts have no modes.
            folder.chmod(closed)
