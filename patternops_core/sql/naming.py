"""Which source column feeds which dataset column."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.columns import Column
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import listed


@dataclass(frozen=True)
class Origin:
    """Where a column's values lie: in a column of the source, or at these steps within it."""

    index: int
    steps: tuple[str, ...] = ()

    def holds(self, other: "Origin") -> bool:
        inside = len(other.steps) > len(self.steps) and other.steps[: len(self.steps)] == self.steps
        return other.index == self.index and inside


def loose_name(name: str) -> str:
    """What is left of a name when case, spaces, hyphens and underscores are ignored."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def likeness(name: str) -> str:
    """Equal for two names of one column. It keeps signs that tell columns apart, as in `Fee €` and `-1`."""
    return "-" * name.lstrip().startswith("-") + loose_name(name)


def snake_case(name: str, position: int) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unaccented)
    # Vowel signs, as in Devanagari and Tamil, are marks and not letters, but belong to their words.
    kept = (
        each if each.isalnum() or (unicodedata.category(each) in ("Mn", "Mc") and each < "\ufe00") else " "
        for each in unicodedata.normalize("NFC", spaced).casefold()
    )
    plain = "_".join("".join(kept).split())
    return plain if plain[:1].isalpha() else f"column_{plain or position + 1}"


def _signs(name: str) -> str:
    """The signs that its column's name loses, and that say what the values are."""
    signs = (each for each in name if each in "%#‰" or unicodedata.category(each) in ("Sc", "Sm"))
    return "-" * name.lstrip().startswith("-") + "".join(signs)


def match_columns(
    stage: Stage, found: Sequence[str], where: str, *, may_lack: Container[str] = ()
) -> dict[str, int]:
    """Map each column of the dataset to an index into `found`, in the source's order.

    A declared column that is not found is an error, unless it is in `may_lack`.
    """
    return {name: each.index for name, each in locate_columns(stage, found, where, may_lack=may_lack).items()}


def locate_columns(
    stage: Stage,
    found: Sequence[str],
    where: str,
    *,
    may_lack: Container[str] = (),
    known: Mapping[str, str | None] | None = None,
) -> dict[str, Origin]:
    """As `match_columns`, with the rest of the way for columns that have a `path`.

    `known` has the columns of earlier batches, each with its name in the source if that was recorded.
    """
    known = known or {}
    located = {name: _origin_of(name, stage, found, where) for name in stage.columns}
    declared = {name: origin for name, origin in located.items() if origin}
    if missing := [name for name in stage.columns if name not in declared and name not in may_lack]:
        raise _lacking(stage, missing, found, where, any_found=bool(declared))
    taken = {origin.index for origin in declared.values() if not origin.steps}
    parents = {origin.index for origin in declared.values()}
    others = [index for index in range(len(found)) if index not in taken]
    if stage.other_columns == "fail" and (undeclared := [found[at] for at in others if at not in parents]):
        raise TerminalError(
            f"{where} has undeclared columns: {listed(undeclared)}. "
            "Declare them, or set `other_columns` to `keep` or `drop`"
        )
    for name, origin in declared.items():
        earlier, now = known.get(name), found[origin.index]
        signs = {_signs(earlier or ""), _signs(now)}
        if len(signs - {""}) > 1 and not stage.columns[name].source:
            raise TerminalError(
                f"`{name}` has come from the column `{earlier}`, but {where} has `{now}`; say which is meant "
                "with `source`"
            )
    kept = _named(found, others, stage.columns, known) if stage.other_columns == "keep" else {}
    matched = declared | {name: Origin(index) for name, index in kept.items()}
    return dict(sorted(matched.items(), key=lambda item: (item[1].index, bool(item[1].steps))))


def _named(
    found: Sequence[str], indexes: Sequence[int], declared: Container[str], known: Mapping[str, str | None]
) -> dict[str, int]:
    """Name the undeclared columns. Each gets the name that it has had before, and a new one a free name."""
    bases = {index: snake_case(found[index], index) for index in indexes}
    # Names that collide are numbered in an order of their own, so that every file numbers them alike.
    left = sorted(indexes, key=lambda index: (found[index] != bases[index], found[index]))
    named: dict[str, int] = {}
    for key in (str, likeness, lambda name: (loose_name(snake_case(name, -1)), _signs(name))):
        earlier = defaultdict(list)
        for name, source in sorted(known.items(), key=lambda each: len(each[0])) if left else ():
            if source and source.strip() and name not in declared and name not in named:
                earlier[key(source)].append(name)
        for index in left:
            if names := earlier.get(key(found[index])):
                named[names.pop(0)] = index
        done = set(named.values())
        left = [index for index in left if index not in done]
    for index in left:
        name = base = bases[index]
        # Format 1 recorded no source names, and cut a name at each of its marks.
        if (cut := "_".join(re.findall(r"[^\W_]+", base))) in known and not known[cut] and base not in known:
            name = base = cut
        unrecorded = all(known.get(each, "") is None and each not in declared for each in (base, f"{base}_2"))
        if (
            unrecorded
            and _signs(found[index])
            and sum(each in (base, f"{base}_2") for each in bases.values()) < 2
        ):
            raise TerminalError(
                f"the source's column `{found[index]}` may be the stored `{base}` or `{base}_2`; declare "
                "the one that it is, with that `source`"
            )
        copies = 1
        while name in named or name in declared or (known.get(name) or "").strip():
            name = f"{base}_{(copies := copies + 1)}"
        named[name] = index
    return named


def has_declared_columns(stage: Stage, found: Sequence[str]) -> bool:
    """Whether these names could be a header for the stage."""
    loose = set(map(loose_name, found))
    snake = {snake_case(each, index) for index, each in enumerate(found)}
    return all(
        (snake.intersection([name, *column.was]) and not (column.source or column.path))
        or any(loose_name(wanted) in loose for wanted, _ in _ways_to(name, column))
        for name, column in stage.columns.items()
    )


def refuse_duplicate_names(names: Sequence[str], where: str) -> None:
    if duplicates := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise TerminalError(
            f"{where} gives more than one column called {listed(duplicates)}; name them apart with AS"
        )


def _lacking(
    stage: Stage, missing: Sequence[str], found: Sequence[str], where: str, *, any_found: bool
) -> TerminalError:
    wanted = [stage.columns[name].source or stage.columns[name].path or name for name in missing]
    shown, fix = f"it has {listed(found)}", ""
    # If nothing matches, the "names" may well be a title or a first row of data.
    if not any_found and (stage.acquire or stage.protects_values):
        near = difflib.get_close_matches(wanted[0], found, n=1, cutoff=0.75)
        shown = (
            f"it has {listed(near)}" if near and not stage.protects_values else "its first row is not shown"
        )
        fix = (
            ", or where the names are with `read.header_row` (`none` if there are none), `delimiter`, "
            "`sheet` or `records`"
        ) * bool(stage.acquire)
    return TerminalError(
        f"{where} lacks the declared column{'s' * (len(missing) > 1)} {listed(wanted)}; {shown}. "
        f"Fix the source, remove the declaration, or say which column is meant with `source` "
        f"(with `was`, if files differ){fix}"
    )


def _ways_to(name: str, column: Column) -> list[tuple[str, tuple[str, ...]]]:
    """Each source column that could hold it, with the steps from there. A flat file may spell out a path."""
    steps = tuple(column.path.split(".")) if column.path else ()
    if column.source or not steps:
        return [(each, steps) for each in ([column.source] if column.source else [name, *column.was])]
    return [(".".join(steps[:depth]), steps[depth:]) for depth in range(len(steps), 0, -1)]


def _origin_of(name: str, stage: Stage, found: Sequence[str], where: str) -> Origin | None:
    column = stage.columns[name]
    if column.path is not None and not stage.acquire:
        raise TerminalError(
            f"`{name}` has a `path`, which only an `acquire` stage follows; select it instead"
        )
    if column.path is not None and not all(column.path.split(".")):
        raise TerminalError(f"the `path` of `{name}` has an empty step; write it like `customer.email`")
    origins = [
        Origin(index, steps)
        for wanted, steps in _ways_to(name, column)
        if (index := _index_of(name, wanted, stage, found, where)) is not None
    ]
    origins = list(dict.fromkeys(origins))
    is_renamed = bool(column.was) and not column.path
    if len(origins) > 1 and (is_renamed or (column.is_protected and stage.other_columns == "keep")):
        raise TerminalError(
            f"{where} has several columns that could hold `{name}`: "
            f"{listed(found[each.index] for each in origins)}. Name the one with `source`"
        )
    return next(iter(origins), None)


def _index_of(name: str, wanted: str, stage: Stage, found: Sequence[str], where: str) -> int | None:
    column = stage.columns[name]
    by_name = not (column.source or column.path)
    alike = [
        index
        for index, each in enumerate(found)
        if loose_name(each) == loose_name(wanted) or (by_name and snake_case(each, index) == wanted)
    ]
    exact = [index for index in alike if found[index] == wanted]
    if len(alike) <= 1:
        return next(iter(alike), None)
    # A look-alike of a protected column would be kept as an undeclared one, in the clear.
    claimed = {other.source or other_name for other_name, other in stage.columns.items()}
    would_leak = column.is_protected and stage.other_columns == "keep"
    if len(exact) == 1 and not (would_leak and any(found[index] not in claimed for index in alike)):
        return exact[0]
    raise TerminalError(
        f"{where} has several columns that could be `{name}`: {listed(found[index] for index in alike)}. "
        "Rename them, or declare each with its exact `source`"
    )
