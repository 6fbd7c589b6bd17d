"""Keeps a project's parsed manifest, and the graph of each selection, by the content that they came from.

An entry is a folder. It lists the variables of the environment that parsing has read, and holds a manifest
and its graphs for each set of their values. A file appears by a rename, so a reader needs no lock.
"""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from patternops_core import disk
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import ProjectGraph, ProjectView
from patternops_core.definition.problems import shown_path
from patternops_core.providers.dbt.files import content_digest, digest_of
from patternops_core.providers.dbt.process import DbtProcess
from patternops_core.providers.dbt.warehouse.messages import Parse, Parsed, Setup
from patternops_core.providers.dbt.warehouse.setup import SECRET_PREFIX

MANIFEST_FILE = "manifest.msgpack"
CHECKSUMS_FILE = "partial_parse.msgpack"
"""dbt writes it beside `manifest.json`. Only it has the checksum of each file that was parsed."""

_READS_FILE = "reads.json"
_KEPT_ENTRIES, _KEPT_MANIFESTS, _KEPT_GRAPHS = 32, 4, 256


class _Reads(Data):
    """What parsing takes in besides the files: variables of the environment, and of the run."""

    environment: list[str] = []
    variables: list[str] = []


class Manifests:
    def __init__(self, setup: Setup, view: ProjectView) -> None:
        self.setup, self._models, self._cache = setup, view.models, view.cache
        self._key = _key(setup)
        self._entry = view.cache / self._key

    def stamp(self) -> str:
        return digest_of(self._key, [(name, os.environ.get(name)) for name in self._reads().environment])

    def _reads(self) -> _Reads:
        with suppress(OSError, ValueError):
            return _Reads.model_validate_json((self._entry / _READS_FILE).read_bytes())
        return _Reads()

    def manifest_file(self, stamp: str) -> Path:
        return self._entry / f"{stamp}.msgpack"

    def graph(self, check_deadline: Callable[[], None]) -> tuple[ProjectGraph, str]:
        if found := self._cached():
            return found
        self._entry.mkdir(exist_ok=True)
        with (self._entry / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Tasks that start together would each parse the project.
            return self._cached() or self._parse(check_deadline)

    def _graph_file(self, stamp: str) -> Path:
        return self._entry / f"{digest_of(stamp, self._models.model_dump(exclude={'project'}))}.graph"

    def _cached(self) -> tuple[ProjectGraph, str] | None:
        stamp = self.stamp()
        with suppress(OSError, ValueError):
            if self.manifest_file(stamp).is_file():
                os.utime(self._entry)  # The entries that have not been used for longest are removed.
                return ProjectGraph.model_validate_json(self._graph_file(stamp).read_bytes()), stamp
        return None

    def _parse(self, check_deadline: Callable[[], None]) -> tuple[ProjectGraph, str]:
        known = self.manifest_file(self.stamp())
        parsed = known if known.is_file() else None
        with (
            disk.scratch_folder(self._entry) as scratch,
            closing(DbtProcess("warehouse.graph", scratch, self.setup.project)) as process,
            process.ended_when_late(check_deadline),
        ):
            process.send(Parse(setup=self.setup, scratch=scratch, models=self._models, parsed=parsed))
            answer = process.receive(Parsed)
            if answer.failure:
                raise answer.failure.as_error()
            assert answer.graph
            if _key(self.setup) != self._key:
                raise TerminalError("the dbt project's files changed while they were being read; try again")
            reads = self._reads()
            if not parsed:
                reads = _Reads(
                    environment=sorted(
                        {*reads.environment, *answer.environment} - self.setup.environment.keys()
                    ),
                    variables=sorted({*reads.variables, *answer.graph.fixed_variables}),
                )
                _write(self._entry / _READS_FILE, reads.model_dump_json())
                disk.flush(scratch / MANIFEST_FILE)
                (scratch / MANIFEST_FILE).replace(self.manifest_file(self.stamp()))
        graph, stamp = (
            answer.graph.model_copy(update={"fixed_variables": tuple(reads.variables)}),
            self.stamp(),
        )
        _write(self._graph_file(stamp), graph.model_dump_json(exclude_defaults=True))
        self._trim()
        return graph, stamp

    def _trim(self) -> None:
        with suppress(OSError):
            entries = sorted(self._cache.iterdir(), key=lambda each: -each.stat().st_mtime)
            for entry in entries[_KEPT_ENTRIES:]:
                shutil.rmtree(entry, ignore_errors=True)
            # A variable of the environment may have another value each time.
            for pattern, kept in (("*.msgpack", _KEPT_MANIFESTS), ("*.graph", _KEPT_GRAPHS)):
                for file in sorted(self._entry.glob(pattern), key=lambda each: -each.stat().st_mtime)[kept:]:
                    file.unlink()


def _key(setup: Setup) -> str:
    """No folder is part of it, so each checkout of one commit has the same. No password is, either."""
    given = [setup.manifest, setup.manifest.with_name(CHECKSUMS_FILE)] if setup.manifest else []
    for file in (each for each in given if not each.is_file()):
        raise TerminalError(f"there is no {shown_path(file)}; write it with `dbt parse` as you deploy")
    files = [*given, setup.profiles_dir and setup.profiles_dir / "profiles.yml"]
    files += sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest_of(
        content_digest(setup.project),
        [hashlib.sha256(each.read_bytes()).hexdigest() for each in files if each],
        setup.model_dump(exclude={"project", "profiles_dir", "manifest", "environment"}),
        {name: value for name, value in setup.environment.items() if not name.startswith(SECRET_PREFIX)},
        sorted({each.name for folder in sys.path for each in Path(folder).glob("dbt[_-]*-info")}),
    )


def _write(file: Path, text: str) -> None:
    with disk.replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")
