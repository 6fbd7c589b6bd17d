"""A batch with its columns typed, and the source text of each still at hand. Nothing is masked yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import MALFORMED, SOURCE, Batch, Relation
from patternops_core.gate.columns import GateColumn
from patternops_core.sql.build import any_of, cast, column, fill, named, select
from patternops_core.sql.conversion import as_text, from_text, text_to_convert


@dataclass(frozen=True)
class Typed:
    relation: Relation
    columns: Mapping[str, GateColumn]

    def source_text(self, name: str) -> exp.Expr:
        return column(f"_source_text_{name}")

    def misfits(self, name: str) -> exp.Expr:
        """True where a value is there, but is not of the column's type."""
        return column(f"_misfit_{name}") if self.columns[name].converted else exp.false()

    def beyond_judging(self, names: Iterable[str]) -> exp.Expr:
        """True where a row is malformed, or one of these columns misfits. It is given no further reasons."""
        return any_of(
            [column(MALFORMED), *(self.misfits(name) for name in names if self.columns[name].converted)]
        )

    def text(self, name: str) -> exp.Expr:
        """The text to mask: the value's own spelling, so that 007 and 7 hash alike, else the source's."""
        own = as_text(column(name), self.columns[name].type)
        if not self.columns[name].converted:
            return own
        template = "case when $misfits then $source else $own end"
        return fill(template, misfits=self.misfits(name), source=self.source_text(name), own=own)


def apply_types(attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]) -> Typed:
    # A malformed row's cells may have shifted, and put a protected value into any column.
    blank_malformed = batch.acquired and attempt.stage.definition.protects_values
    marks = {SOURCE: cast(exp.null(), "text"), MALFORMED: exp.false()}
    arrived = [column(name) if batch.acquired else named(absent, name) for name, absent in marks.items()]
    parsed, misfits = [], []
    for name, each in columns.items():
        value: exp.Expr = column(name)
        if blank_malformed:
            value = fill("case when not $malformed then $value end", malformed=column(MALFORMED), value=value)
        if not each.converted:
            arrived.append(named(value, name))
            continue
        source, text = f"_source_text_{name}", f"_text_{name}"
        arrived.append(named(as_text(value, each.arrives_as), source))
        arrived.append(named(text_to_convert(value, each.arrives_as, each.type, batch.zone), text))
        parsed.append(named(from_text(column(text), each.type, batch.zone), name))
        present = column(source if each.arrives_as == "binary" else text)
        misfit = fill("$present is not null and $value is null", present=present, value=column(name))
        misfits.append(named(misfit, f"_misfit_{name}"))
    with_values = select([exp.Star(), *parsed], select(arrived, batch.relation))
    query = select([exp.Star(), *misfits], with_values)
    names = [item.alias_or_name for item in [*arrived, *parsed, *misfits]]
    return Typed(attempt.backend.view(query, names), columns)
