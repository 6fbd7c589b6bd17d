"""Which stored columns hold the same values, by the lineage in every commit that the store has seen."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from patternops_core.contracts.backend import Backend
from patternops_core.gate.quarantine import own_columns, read_quarantine
from patternops_core.sql.naming import loose_name


class Kinship:
    """Columns are named `pipeline.stage.column`."""

    def __init__(self, backend: Backend) -> None:
        self.masks: dict[str, str | None] = {}
        """Every column that there has been, with its latest mask."""
        self._sources: dict[str, set[str]] = defaultdict(set)
        self._originals: dict[str, set[str]] = defaultdict(set)
        self._copies: dict[str, set[str]] = defaultdict(set)
        self._derived: dict[str, set[str]] = defaultdict(set)
        self._readers: dict[str, set[str]] = defaultdict(set)
        for dataset in backend.ledger.datasets():
            self._add(backend, dataset)

    def named(self, name: str) -> set[str]:
        """A bare name stands for the columns that are called so, here or in their source."""
        if name in self.masks:
            return {name}
        own = {column for column in self.masks if loose_name(column.rpartition(".")[2]) == loose_name(name)}
        return own | self._sources.get(loose_name(name), set())

    def with_copies(self, columns: Iterable[str]) -> set[str]:
        """These, what they were copied from, and every copy of either."""
        return _closure(_closure(columns, self._originals), self._copies) & self.masks.keys()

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

    def computed_from(self, columns: Iterable[str], besides: Container[str]) -> list[str]:
        """The datasets with a column that is derived from one of these."""
        start = {each for name in columns for each in (name, f"{name.rpartition('.')[0]}.*")}
        derived = _closure(start, self._derived) - start
        return sorted({name.rpartition(".")[0] for name in derived if name not in besides})

    def downstream(self, datasets: Iterable[str]) -> set[str]:
        """These, and all that were made from them."""
        return _closure(datasets, self._readers)

    def _add(self, backend: Backend, dataset: str) -> None:
        head = backend.ledger.head(dataset)
        for manifest in backend.ledger.history(head.manifest) if head.manifest else ():
            for each in manifest.state.columns:
                name = f"{dataset}.{each.name}"
                self.masks.setdefault(name, each.mask)
                if each.source:
                    self._sources[loose_name(each.source)].add(name)
                for origin in each.origins:
                    self._readers[origin.rpartition(".")[0]].add(dataset)
                    self._derived[origin].add(name)
                for origin in each.origins if each.copied else ():
                    self._originals[name].add(origin)
                    self._copies[origin].add(name)
        for held in own_columns(read_quarantine(backend, head)) if head.state.quarantine else ():
            self.masks.setdefault(f"{dataset}.{held}", None)


def _closure(start: Iterable[str], links: dict[str, set[str]]) -> set[str]:
    found, pending = set(), list(start)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += links.get(name, ())
    return found
