"""A batch with its columns typed, and the source text of each still at hand. Nothing is masked yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import MALFORMED, SOURCE, Batch, Relation
from patternops_core.gate.types.columns import GateColumn
from patternops_core.sql.build import any_of, cast, column, fill, named, select
from patternops_core.sql.conversion import as_text, from_text, text_to_convert
from patternops_core.sql.local_formats import is_ambiguous_number, is_number, standardised, tidied

OPPOSITE = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}


@dataclass(frozen=True)
class Typed:
    relation: Relation
    columns: Mapping[str, GateColumn]

    def source_text(self, name: str) -> exp.Expr:
        return column(f"_source_text_{name}")

    def cast_failures(self, name: str) -> exp.Expr:
        """True where a value is there, but is not of the column's type."""
        return column(f"_cast_failure_{name}") if self.columns[name].converted else exp.false()

    def is_unreadable(self, names: Iterable[str]) -> exp.Expr:
        """True where a row is malformed, or one of these columns fails its cast. It gets no other reason."""
        return any_of(
            [column(MALFORMED), *(self.cast_failures(name) for name in names if self.columns[name].converted)]
        )

    def text(self, name: str) -> exp.Expr:
        """The text to mask: the value's own text, so that 007 and 7 hash alike, else the source's."""
        own = as_text(column(name), self.columns[name].type)
        if not self.columns[name].converted:
            return own
        template = "case when $cast_failures then $source else $own end"
        return fill(template, cast_failures=self.cast_failures(name), source=self.source_text(name), own=own)


def apply_types(
    attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn], *, personal: bool = False
) -> Typed:
    """Type a batch. With `personal`, it has values to protect even if no column says so."""
    # A malformed row's cells may have shifted, and put a protected value into any column.
    blank_malformed = batch.acquired and (personal or attempt.stage.definition.protects_values)
    marks = {SOURCE: cast(exp.null(), "text"), MALFORMED: exp.false()}
    arrived = [column(name) if batch.acquired else named(absent, name) for name, absent in marks.items()]
    tidy, standard, parsed, cast_failures = [], [], [], []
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
        readable: exp.Expr = column(text)
        if each.local_format:
            tidy.append(named(tidied(readable, each.type), f"_tidy_{name}"))
            standard.append(named(standard_text(each, column(f"_tidy_{name}")), f"_standard_{name}"))
            readable = column(f"_standard_{name}")
        value = from_text(readable, each.type, batch.zone)
        if each.lenient and not each.local_format and (zeros := _doubtful_ending(each)):
            # 1.000 may be a thousand. As a cast failure, it has the column's format looked at.
            template = "case when ends_with($text, $zeros) and $doubtful then null else $value end"
            doubtful = is_ambiguous_number(readable, ".")
            value = fill(template, text=readable, zeros=zeros, doubtful=doubtful, value=value)
        if not each.declared and is_number(each.type):
            # An inferred type stays lossless: 01067 is no more a number in a later batch than in the first.
            codes = "^([+]|-?0[0-9])" + (
                "" if each.earlier or not each.local_format else "|^[(]?[0-9]+( [0-9 ]+|[)-])$"
            )
            template = "case when not regexp_matches($text, $codes) then $value end"
            value = fill(template, text=column(text), codes=codes, value=value)
        parsed.append(named(value, name))
        present = column(source if each.arrives_as == "binary" else text)
        failure = fill("$present is not null and $value is null", present=present, value=column(name))
        cast_failures.append(named(failure, f"_cast_failure_{name}"))
    query = select(arrived, batch.relation)
    for layer in filter(None, (tidy, standard, parsed, cast_failures)):
        query = select([exp.Star(), *layer], query, copy=False)
    names = [item.alias_or_name for item in [*arrived, *tidy, *standard, *parsed, *cast_failures]]
    return Typed(attempt.backend.view(query, names), columns)


def part_name() -> exp.Expr:
    """A row's `_source` without its line, offset or message id."""
    return fill("coalesce(regexp_replace($source, ':[0-9a-f.-]+$', ''), '')", source=column(SOURCE))


def member_name() -> exp.Expr:
    """As `part_name`, but with the file's number if it lies in a zip. Each file has a locale of its own."""
    pattern = r"(\.[zZ][iI][pP]:[0-9]+)\.[0-9.]+$|:[0-9a-f.-]+$"
    return fill(r"coalesce(regexp_replace($source, $line, '\1'), '')", source=column(SOURCE), line=pattern)


def _doubtful_ending(each: GateColumn) -> str | None:
    if each.type == "integer":
        return ".000"
    return "0" if is_number(each.type) and not (each.stated or each.earlier) else None


def standard_text(each: GateColumn, tidy: exp.Expr) -> exp.Expr:
    """Rewrite the tidied text of a column in a local format into the standard one."""
    assert each.local_format
    convention, others = each.local_format.convention, each.local_format.others
    usual = standardised(tidy, each.type, convention, stated=bool(each.stated))
    if not (convention and others):
        return usual
    return fill(
        "case when $differs then $opposite else $usual end",
        differs=member_name().isin(*others),
        opposite=standardised(tidy, each.type, OPPOSITE[convention]),
        usual=usual,
    )
