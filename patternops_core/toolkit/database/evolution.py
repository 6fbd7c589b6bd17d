"""Schema evolution: decides which of a table's columns a delivery renames or widens."""

from collections.abc import Iterable

from patternops_core.contracts.delivery import Delivery
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.types import MAX_PRECISION, family, precision_and_scale
from patternops_core.toolkit.database.model import Table, TableColumn


def plan_renames(columns: Iterable[str], delivery: Delivery) -> dict[str, str]:
    """Map the table's names to their new ones, in the order in which to rename them."""
    present = {name.lower(): name for name in columns}
    own = {name.lower() for name in delivery.types}
    waiting = {new: earlier for new, earlier in delivery.renamed.items() if new in delivery.types}
    renames: dict[str, str] = {}
    # One rename may free the name that another needs.
    while new := next((name for name in waiting if name.lower() not in present), None):
        found = list(dict.fromkeys(old.lower() for old in waiting.pop(new) if old.lower() in present))
        unused = [old for old in found if old not in own]
        if len(unused) > 1:
            raise _both(delivery, new, present[unused[0]], present[unused[1]])
        # A column with no type yet was never created, so a name that is in use again is not its own.
        if candidates := unused if unused or new in delivery.untyped else found:
            renames[present.pop(candidates[0])] = new
    for new, earlier in waiting.items():
        for old in earlier:
            if old.lower() in present and old.lower() not in own:
                raise _both(delivery, new, present[old.lower()], present[new.lower()])
    return renames


def widened_columns(
    table: Table, delivery: Delivery, renames: dict[str, str]
) -> list[tuple[TableColumn, str]]:
    """List the columns that may be too narrow, under their present names, each with the delivered type."""
    earlier = {new: old for old, new in renames.items()}
    return [
        (column, type_)
        for name, type_ in delivery.types.items()
        if name in delivery.widened and name not in delivery.untyped
        if (column := table.find(earlier.get(name, name))) and (name in earlier or column.name not in renames)
    ]


def wider_type(column: TableColumn, type_: str) -> str | None:
    """Give the neutral type that takes both the column's values and those of `type_`, if it needs another."""
    if column.takes == ("date",):
        return type_ if type_ == "datetime" else None
    if family(type_) != "decimal" or column.digits is None or column.scale is None:
        return None
    digits, places = precision_and_scale(type_)
    whole, own_whole = digits - places, column.digits - column.scale
    # A binary integer takes only some of the numbers that have as many digits as its largest.
    if places <= column.scale and whole <= own_whole - column.is_binary:
        return None
    places = max(places, column.scale)
    digits = max(whole, own_whole) + places
    if column.digits <= MAX_PRECISION:
        digits = min(digits, MAX_PRECISION)
    is_same = (digits, places) == (column.digits, column.scale) and not column.is_binary
    return None if is_same else f"decimal({digits},{places})"


def digits_at_risk(column: TableColumn, wider: str) -> int | None:
    """Give the digits left before the point, if the limit on precision makes them fewer than the column's."""
    if column.digits is None or family(wider) != "decimal":
        return None
    digits, places = precision_and_scale(wider)
    return digits - places if digits - places < column.digits - (column.scale or 0) else None


def cannot_widen(delivered_to: str, column: TableColumn, wider: str, reason: str) -> TerminalError:
    return TerminalError(
        f"cannot publish to `{delivered_to}`: its column `{column.name}` is {column.native} "
        f"and must become {wider}, but {reason}"
    )


def view_in_the_way(views: Iterable[str]) -> str:
    names = ", ".join(f"`{name}`" for name in views)
    return f"a view depends on it ({names}); drop the view, run again, and then create it again"


TOO_LARGE = "some of its values are too large for that; delete those rows, or declare fewer decimal places"


def _both(delivery: Delivery, new: str, one: str, other: str) -> TerminalError:
    return TerminalError(
        f"cannot publish to `{delivery.table}`: `{one}` is an earlier name of `{new}`, but the table has "
        f"both `{one}` and `{other}`; move the values that you need into one of them, and drop the other"
    )
