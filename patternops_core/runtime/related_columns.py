"""Which stored columns hold the same values, by the lineage in every commit that the store has seen."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.manifest import Manifest
from patternops_core.gate.quarantine.store import own_columns, read_quarantine
from patternops_core.policy.governance import MASKS_THAT_LEAVE_NOTHING
from patternops_core.sql.naming import loose_name
from patternops_core.versions.commits import commits


class RelatedColumns:
    """Columns are named `pipeline.stage.column`."""

    def __init__(self, backend: Backend) -> None:
        self.masks: dict[str, str | None] = {}
        """Every column that there has been, with its latest mask."""
        self.types: dict[str, set[str]] = defaultdict(set)
        """The types that its values have had, before any mask."""
        self._sources: dict[str, set[str]] = defaultdict(set)
        self._originals: dict[str, set[str]] = defaultdict(set)
        self._copies: dict[str, set[str]] = defaultdict(set)
        self._mixed: set[str] = set()
        self._derived: dict[str, set[str]] = defaultdict(set)
        self._readers: dict[str, set[str]] = defaultdict(set)
        heads = [backend.ledger.head(dataset) for dataset in backend.ledger.datasets()]
        pasts = {
            head.dataset: list(commits(backend.ledger, head.manifest))
            for head in heads
            if not head.state.renamed_to
        }
        self._datasets = {
            old: head.dataset for head in heads for old in head.state.former_names if old not in pasts
        }
        self._renamed = {
            f"{dataset}.{old}": new
            for dataset, manifests in pasts.items()
            for manifest in reversed(manifests)
            for old, new in manifest.renamed_columns.items()
            if old not in {each.name for each in manifests[0].state.columns}
        }
        for head in (each for each in heads if each.dataset in pasts):
            self._add(backend, head, pasts[head.dataset])

    def named(self, name: str) -> set[str]:
        """A bare name stands for the columns that are called so, here or in their source."""
        if name in self.masks:
            return {name}
        own = {column for column in self.masks if loose_name(column.rpartition(".")[2]) == loose_name(name)}
        return own | self._sources.get(loose_name(name), set())

    def with_originals(self, columns: Iterable[str]) -> set[str]:
        """Give these and what they were copied from, short of the sides of a union."""
        sole = {name: originals for name, originals in self._originals.items() if name not in self._mixed}
        return _closure(columns, sole)

    def with_copies(self, columns: Iterable[str], besides: Collection[str] = ()) -> set[str]:
        """These, what they were copied from, and every copy of either, short of those in `besides`.

        A union's column may mix the ids of different things, so it counts only if all of its sides do.
        """
        found = self.with_originals(columns)
        pending = sorted(found)
        for name in pending:
            for copy in sorted(self._copies.get(name, set()) - found - set(besides)):
                if copy not in self._mixed or self._originals[copy] <= found:
                    found.add(copy)
                    pending.append(copy)
        return found & self.masks.keys()

    def passed_on(self, masks: Mapping[str, str]) -> dict[str, str]:
        """These columns' masks, and those of each copy whose originals all have the same one."""
        found = dict(masks)
        pending = [copy for name in masks for copy in sorted(self._copies.get(name, ()))]
        for name in pending:
            mask, *others = {found.get(original) for original in self._originals[name]}
            if mask and not others and name not in found:
                found[name] = mask
                pending += sorted(self._copies.get(name, ()))
        return found

    def computed_from(
        self, columns: Iterable[str], besides: Container[str], *, hashed_too: bool = False
    ) -> list[str]:
        """Give the columns that are derived from one of these, as far as a mask that leaves nothing."""
        pending = list(start := set(columns))
        found = set(start)
        for name in pending:
            derived = self._derived.get(name, set()) | self._derived.get(
                f"{name.rpartition('.')[0]}.*", set()
            )
            pending += (
                new := {
                    each
                    for each in derived - found
                    if hashed_too or self.masks.get(each) not in MASKS_THAT_LEAVE_NOTHING
                }
            )
            found |= new
        return sorted(name for name in found - start if name not in besides)

    def origins_of(self, columns: Collection[str]) -> list[str]:
        """Give the other columns from which one of these is computed."""
        return sorted(
            origin
            for origin, derived in self._derived.items()
            if origin not in columns
            and any(each in columns and each not in self._originals for each in derived)
        )

    def downstream(self, datasets: Iterable[str]) -> list[str]:
        """Give these and all that were made from them, each after those that it reads."""
        found = sorted(_closure(datasets, self._readers))
        # A dataset has more below it than any of its readers has.
        return sorted(found, key=lambda dataset: -len(_closure([dataset], self._readers)))

    def current(self, name: str) -> str:
        """What a column is called now, through the renames of its dataset and its own."""
        dataset, _, column = name.rpartition(".")
        dataset = self._datasets.get(dataset, dataset)
        for _ in self._renamed:  # No chain of renames is longer.
            column = self._renamed.get(f"{dataset}.{column}", column)
        return f"{dataset}.{column}"

    def _add(self, backend: Backend, head: Snapshot, manifests: Iterable[Manifest]) -> None:
        dataset = head.dataset
        for manifest in manifests:
            for each in manifest.state.columns:
                name, origins = self.current(f"{dataset}.{each.name}"), set(map(self.current, each.origins))
                self._sources[loose_name(each.name)].add(name)
                self.masks.setdefault(name, each.mask)
                self.types[name].add(each.masked_type or each.type)
                if each.copied and len(origins) > 1:
                    self._mixed.add(name)
                if each.source:
                    self._sources[loose_name(each.source)].add(name)
                for origin in origins:
                    self._readers[origin.rpartition(".")[0]].add(dataset)
                    self._derived[origin].add(name)
                for origin in origins if each.copied else ():
                    self._originals[name].add(origin)
                    self._copies[origin].add(name)
        # While every batch has been rejected, any column of its quarantine may hold anything that it read.
        for read in (
            head.manifest.inputs
            if head.manifest and head.state.quarantine and not head.state.has_data
            else ()
        ):
            self._readers[read].add(dataset)
            self._derived[f"{read}.*"].add(f"{dataset}.*")
        for name in own_columns(read_quarantine(backend, head)) if head.state.quarantine else ():
            self.masks.setdefault(f"{dataset}.{name}", None)


def by_dataset(columns: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for column in columns:
        dataset, _, name = column.rpartition(".")
        found[dataset].append(name)
    return dict(found)


def _closure(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(), list(start)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += links.get(name, ())
    return found
