"""Which source column feeds which dataset column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import listed


def loose_name(name: str) -> str:
    """What is left of a name when case, spaces, hyphens and underscores are ignored."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def snake_case(name: str, position: int) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unaccented)
    plain = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", spaced).casefold()))
    return plain if plain[:1].isalpha() else f"column_{plain or position + 1}"


def match_columns(
    stage: Stage, found: Sequence[str], where: str, *, may_lack: Container[str] = ()
) -> dict[str, int]:
    """Map each column of the dataset to an index into `found`, in the source's order.

    A declared column that is not found is an error, unless it is in `may_lack`.
    """
    declared = {}
    missing = []
    for name, column in stage.columns.items():
        if (index := _index_of(name, stage, found, where)) is not None:
            declared[name] = index
        elif name not in may_lack:
            missing.append(column.source or name)
    if missing:
        # If nothing matches, the "names" may well be a first row of data.
        shown = (
            "its first row is not shown"
            if stage.protects_values and not declared
            else f"it has {listed(found)}"
        )
        raise TerminalError(
            f"{where} lacks the declared column{'s' * (len(missing) > 1)} {listed(missing)}; {shown}. "
            "Mend the source, or say which column is meant with `source`"
        )
    others = [index for index in range(len(found)) if index not in declared.values()]
    if others and stage.other_columns == "fail":
        raise TerminalError(
            f"{where} has undeclared columns: {listed(found[index] for index in others)}. "
            "Declare them, or set `other_columns` to `keep` or `drop`"
        )
    matched = dict(declared)
    for index in others if stage.other_columns == "keep" else ():
        name = base = snake_case(found[index], index)
        copies = 1
        while name in matched or name in stage.columns:
            name = f"{base}_{(copies := copies + 1)}"
        matched[name] = index
    return dict(sorted(matched.items(), key=lambda item: item[1]))


def refuse_twins(names: Sequence[str], where: str) -> None:
    if twins := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise TerminalError(
            f"{where} gives more than one column called {listed(twins)}; name them apart with AS"
        )


def _index_of(name: str, stage: Stage, found: Sequence[str], where: str) -> int | None:
    column = stage.columns[name]
    wanted = column.source or name
    alike = [
        index
        for index, each in enumerate(found)
        if loose_name(each) == loose_name(wanted) or (not column.source and snake_case(each, index) == name)
    ]
    exact = [index for index in alike if found[index] == wanted]
    if len(alike) <= 1:
        return next(iter(alike), None)
    # A look-alike of a protected column would be kept as an undeclared one, in the clear.
    claimed = {other.source or other_name for other_name, other in stage.columns.items()}
    would_leak = (column.mask or column.class_) and stage.other_columns == "keep"
    if len(exact) == 1 and not (would_leak and any(found[index] not in claimed for index in alike)):
        return exact[0]
    raise TerminalError(
        f"{where} has several columns that could be `{name}`: {listed(found[index] for index in alike)}. "
        "Rename them, or declare each with its exact `source`"
    )
