"""Finds the rows that a dataset has made from one person's, by the other columns that it copied from them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import islice

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Backend, Snapshot
from patternops_core.contracts.manifest import Manifest
from patternops_core.gate.maintenance.erase import Link, Search
from patternops_core.sql.build import any_of, column, fill, named, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import batches_of, commits


class DerivedRows:
    """The links from one input to one of its readers."""

    def __init__(
        self, backend: Backend, source: Snapshot, search: Search, reader: Snapshot, copies: Mapping[str, str]
    ) -> None:
        """`copies` has the input's column for each that the reader copies. `search` is of the input."""
        self._backend, self._source, self._search, self._reader = backend, source, search, reader
        self.links: list[Link] = []
        self.is_complete = bool(copies) and not source.state.in_place
        """False if some of the reader's rows may be the person's, and cannot be told from other people's."""
        if not self.is_complete:
            return
        # Two copies of one column, as in a self-join, may be of two rows. Only a namesake is the row's own.
        times = Counter(copies.values())
        self._is_self_join = max(times.values()) > 1
        copies = {own: name for own, name in copies.items() if times[name] == 1 or own == name}
        key = set(source.state.terms.get("write.key", "").split(", "))
        is_keyed = key <= set(copies.values()) and source.state.mode == "merge"
        if is_keyed:
            copies = {own: name for own, name in copies.items() if name in key}
        elif self._is_self_join or self._has_other_inputs():
            # In a join, other people's rows may have a value that only the person has in this input.
            telling = self._identifying(key if key <= set(copies.values()) else set())
            copies = {own: name for own, name in copies.items() if name in telling}
        if is_keyed or source.state.mode == "append":
            self._link(source, copies, [])
        read = reader.manifest.inputs.get(source.dataset, 0) if reader.manifest else 0
        if source.state.mode == "append" and 0 < read < source.state.rows_taken_back:
            # The reader still has what it made from rows that the input has lost since.
            seen = next(
                (each for each in commits(backend.ledger, source.manifest) if each.version == read), None
            )
            if version := seen and backend.ledger.at(seen.dataset, seen.id):
                self._link(version, copies, [])
            else:
                self.is_complete = False
        # Elsewhere the same values may stand for someone else in another version, as row numbers do.
        if source.state.mode != "append":
            for manifest, runs in self._versions_read():
                if version := manifest and backend.ledger.at(manifest.dataset, manifest.id):
                    self._link(version, copies, runs)
                elif not is_keyed:
                    self.is_complete = False

    def _has_other_inputs(self) -> bool:
        own = {self._source.dataset, *self._source.state.former_names}
        batches = islice(
            batches_of(self._backend.ledger, self._reader), 1 if self._reader.state.batch else None
        )
        return any(batch.inputs.keys() - own for batch in batches)

    def _identifying(self, key: set[str]) -> set[str]:
        """Give the input's key, and its columns that are searched, declared unique or named as its id."""
        source = self._source
        stage = source.dataset.rpartition(".")[2]
        checks = (each.name for each in source.manifest.checks) if source.manifest else ()
        unique = (name.removesuffix(".unique") for name in checks if name.endswith(".unique"))
        return {*key, *self._search.names, *unique, "id", f"{stage}_id", f"{stage.removesuffix('s')}_id"}

    def _versions_read(self) -> list[tuple[Manifest | None, list[str]]]:
        """Give the input's commits that the reader's rows were made from, each with the runs that read it."""
        ledger, source = self._backend.ledger, self._source
        newest: dict[int, Manifest] = {}
        by_version = {}
        for each in commits(ledger, source.manifest):
            # An amendment of a batch outlasts the batch's own commit.
            same_rows = each.state.batch.version if each.state.batch else each.version
            by_version[each.version] = newest.setdefault(same_rows, each)
        runs = defaultdict(list)
        for batch in islice(batches_of(ledger, self._reader), 1 if self._reader.state.batch else None):
            for name in batch.inputs.keys() & {source.dataset, *source.state.former_names}:
                read = by_version.get(batch.inputs[name])
                runs[read.version if read else 0].append(batch.author)
        return [(by_version.get(version), each) for version, each in runs.items()]

    def _link(self, version: Snapshot, copies: Mapping[str, str], runs: list[str]) -> None:
        if not version.state.total_rows:
            return
        backend = self._backend
        rows = backend.read(version)
        is_theirs = self._search.finds(rows.columns)
        if not count_rows(backend, select([exp.convert(1)], rows, STORED).where(is_theirs.copy())):
            return
        self.is_complete &= not self._is_self_join
        if not (copies and rows.columns.keys() >= set(copies.values())):
            self.is_complete = False
            return
        flag = named(fill("case when $theirs then 1 else 0 end", theirs=is_theirs), "_theirs")
        flagged = select(
            [*(named(column(name, STORED), own) for own, name in copies.items()), flag], rows, STORED
        )
        grouped = select([*copies, named(fill("min(_theirs)"), "_alone")], flagged).group_by(
            *map(column, copies)
        )
        values = backend.stage(grouped.having("max(_theirs) = 1"))
        # NULL is also what an outer join gives to everyone without a match.
        filled = any_of(exp.not_(column(name).is_(exp.null())) for name in copies)
        telling = backend.stage(select(copies, values).where(column("_alone").eq(1), filled))
        self.is_complete &= (found := count_rows(backend, telling)) == count_rows(backend, values)
        if found:
            self.links.append(Link(telling, runs))
