"""Infers each file's decimal mark and date order from all of a column's values, and finds its currency."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend
from patternops_core.contracts.errors import AmbiguousFormatError, TerminalError
from patternops_core.contracts.relation import MALFORMED, Batch
from patternops_core.definition import types
from patternops_core.definition.problems import listed
from patternops_core.gate.types.casting import OPPOSITE, member_name
from patternops_core.gate.types.columns import GateColumn, LocalFormat
from patternops_core.sql import local_formats
from patternops_core.sql.build import column, count_where, fill, named, select
from patternops_core.sql.conversion import trimmed
from patternops_core.sql.local_formats import is_number, matches

_CLEAR_MAJORITY = 3
_DOUBTFUL_PER_EXAMPLE = 20
"""One stray 1,5 must not turn a long column of 1.234 and the like into thousands."""
_MANY_WHOLE_NUMBERS = 10
"""Beside so many, and with no other fraction, the comma in 1,234 parts thousands."""
_NO_CENTURY = r"[0-9]{5}([.,][0-9]+)?|[0-9]{1,2}[./-]\w{1,3}[./-][0-9]{2}( .*)?"

Tally = Counter[str]
"""How many values of a column, in one file, are of each kind."""


def infer_formats(
    attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]
) -> dict[str, LocalFormat]:
    """One scan, which keeps counts and no values. Columns that are in the standard format are left out."""
    tallies = _survey(attempt, batch, columns)
    nearby: dict[str, set[str]] = defaultdict(set)
    for parts in tallies.values():
        for part, tally in parts.items():
            nearby[part] |= {key for key, other in OPPOSITE.items() if tally[key] > tally[other]}
    inferred = {}
    for name, parts in tallies.items():
        local_format = _resolve(columns[name], parts, nearby)
        if columns[name].type != "time" and any(tally["no_century"] for tally in parts.values()):
            attempt.warn(
                f"`{name}` has dates with two-digit years, or as serial numbers, which are not guessed at; "
                "save them with four-digit years"
            )
        unusual = any(tally["unusual"] for tally in parts.values())
        if unusual or local_format.others or "," in (local_format.convention, columns[name].earlier):
            inferred[name] = local_format
    return inferred


def any_in_another_format(backend: Backend, texts: exp.Query, type_: str) -> bool:
    """Whether a survey would make anything of these values of the column `_text`."""
    tidy = column("_tidy")
    if is_number(type_):
        matching = exp.or_(local_formats.is_number_text(tidy, "."), local_formats.is_number_text(tidy, ","))
    else:
        dated = fill("$number is not null", number=local_formats.day_or_month(tidy, 1))
        matching = exp.or_(local_formats.is_datetime_text(tidy, type_), matches(tidy, _NO_CENTURY), dated)
    tidied = select([named(local_formats.tidied(column("_text"), type_), tidy.name)], texts)
    return bool(backend.fetch(select([count_where(matching)], tidied))[0])


def _survey(attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]) -> dict[str, dict[str, Tally]]:
    texts, kinds, counts = [], [], []
    labels: list[tuple[str, str]] = []
    for name, each in columns.items():
        text, tidy = trimmed(column(name)), column(f"_tidy_{name}")
        texts += [named(text, name), named(local_formats.tidied(text, each.type), tidy.name)]
        tests = (_number_tests if is_number(each.type) else _datetime_tests)(
            column(name), tidy, _telling_type(each)
        )
        for label, test in tests.items():
            kinds.append(named(test, f"_is_{len(labels)}"))
            counts.append(count_where(column(f"_is_{len(labels)}")))
            labels.append((name, label))
    valid = select([named(member_name(), "_part"), *texts], batch.relation).where(exp.not_(column(MALFORMED)))
    by_part = select(
        ["_part", named(exp.Array(expressions=counts), "_counts")], select(["_part", *kinds], valid)
    ).group_by(column("_part"))
    parts, found = attempt.backend.fetch(select([fill("list(_part)"), fill("list(_counts)")], by_part))
    tallies: dict[str, dict[str, Tally]] = {name: {} for name in columns}
    for part, numbers in sorted(zip(parts or (), found or (), strict=True)):
        for (name, label), count in zip(labels, numbers, strict=True):
            tallies[name].setdefault(part, Counter())[label] = count
    return tallies


def _telling_type(each: GateColumn) -> str:
    """An inferred number type may widen, so it tells nothing of what a mark means."""
    return "float" if is_number(each.type) and not each.declared else each.type


def _number_tests(text: exp.Expr, tidy: exp.Expr, type_: str) -> dict[str, exp.Expr]:
    point, comma = local_formats.is_number_text(tidy, "."), local_formats.is_number_text(tidy, ",")
    scale = 0 if type_ == "integer" else 3 if type_ == "float" else types.precision_and_scale(type_)[1]
    too_fine = exp.not_(fill("ends_with($tidy, $zeros)", tidy=tidy, zeros="0" * (3 - scale)))
    usual = types.NUMBER if type_ != "integer" else r"[+-]?[0-9]+(\.(0{0,2}|0{4,}))?"
    tests = {
        ".": exp.and_(fill("regexp_matches($tidy, '[.,]')", tidy=tidy), point, exp.not_(comma)),
        ",": exp.and_(fill("regexp_matches($tidy, '[.,]')", tidy=tidy), exp.not_(point), comma),
        "ungrouped": matches(tidy, "[+-]?[0-9]{4,}"),
        "short": matches(tidy, "[+-]?[0-9]{1,3}"),
        "padded": exp.and_(
            local_formats.is_ambiguous_number(tidy, "."), fill("ends_with($tidy, '0')", tidy=tidy)
        ),
        "priced": exp.and_(
            local_formats.is_ambiguous_number(tidy, "."),
            exp.not_(local_formats.currency_of(text).is_(exp.null())),
        ),
    }
    unusual = exp.and_(exp.not_(matches(text, usual)), exp.or_(point, comma))
    tests["unusual"] = exp.or_(unusual, tests["padded"])
    for sign in ".,":
        tests[f"doubtful{sign}"] = local_formats.is_ambiguous_number(tidy, sign)
        tests[f"too_fine{sign}"] = exp.and_(tests[f"doubtful{sign}"], too_fine)
    return tests


def _datetime_tests(text: exp.Expr, tidy: exp.Expr, type_: str) -> dict[str, exp.Expr]:
    numbers = {"first": local_formats.day_or_month(tidy, 1), "second": local_formats.day_or_month(tidy, 2)}
    usual = types.TIME if type_ == "time" else f"{types.DATETIME}|{types.INSTANT}"
    return {
        "no_century": matches(tidy, _NO_CENTURY),
        "dmy": fill("$first between 13 and 31 and $second between 1 and 12", **numbers),
        "mdy": fill("$second between 13 and 31 and $first between 1 and 12", **numbers),
        "doubtful": fill(
            "$first between 1 and 12 and $second between 1 and 12 and $first <> $second", **numbers
        ),
        "unusual": exp.and_(exp.not_(matches(text, usual)), local_formats.is_datetime_text(tidy, type_)),
    }


def _resolve(each: GateColumn, parts: Mapping[str, Tally], nearby: Mapping[str, set[str]]) -> LocalFormat:
    """A file that does not tell follows the batch's other files and earlier batches, if they agree.

    `nearby` has the decimal marks and date orders that each file's columns show.
    """
    own = {part: _own_format(each, part, tally, "," in nearby[part]) for part, tally in parts.items()}
    shown = set(filter(None, own.values()))
    shown |= set(filter(None, [each.earlier]))
    fallback = next(iter(shown)) if len(shown) == 1 else None
    chosen = {
        part: own[part]
        or fallback
        or _last_resort(each, part, tally, nearby[part] | (shown if len(shown) > 1 else set()))
        for part, tally in parts.items()
    }
    ranked = [format_ for format_, _ in Counter(filter(None, chosen.values())).most_common()]
    others = tuple(part for part, format_ in chosen.items() if format_ in ranked[1:])
    return LocalFormat(ranked[0] if ranked else fallback, others)


def _own_format(each: GateColumn, part: str, tally: Tally, commas_nearby: bool) -> str | None:
    votes = {key: tally[key] for key in ((".", ",") if is_number(each.type) else ("dmy", "mdy"))}
    if is_number(each.type) and tally[","] * _DOUBTFUL_PER_EXAMPLE < tally["doubtful."]:
        votes[","] = 0
    if _telling_type(each) == "integer":  # It has no fraction, so the sign in 1,338 parts thousands.
        votes["."] += tally["too_fine,"]
        # But a lone 1.005 is as likely a mistake, and is quarantined unless something else speaks for 1005.
        if tally["too_fine."] == 1 and not (commas_nearby or tally[","] or each.earlier == ","):
            votes["."] += 1
        elif not (tally["."] or tally["ungrouped"]):
            votes[","] += tally["too_fine."]
    winner, loser = sorted(votes, key=lambda key: -votes[key])
    doubtful = tally["doubtful"] + tally["doubtful."] + tally["doubtful,"]
    if doubtful and votes[winner] < _CLEAR_MAJORITY * votes[loser]:
        raise _undecided(each, part, "are written both ways")
    return winner if votes[winner] else None


def _last_resort(each: GateColumn, part: str, tally: Tally, nearby: set[str]) -> str | None:
    """None if it makes no difference."""
    commas_nearby = "," in nearby
    groups = tally["too_fine,"] or "." in nearby or tally["short"] >= _MANY_WHOLE_NUMBERS
    if tally["doubtful,"] and groups and not (tally["doubtful."] or commas_nearby):
        return "."
    if tally["doubtful"] and len(orders := nearby & {"dmy", "mdy"}) == 1:
        return orders.pop()
    # A point is the standard mark, so it is doubted only for a reason.
    type_ = _telling_type(each)
    coarse = types.family(type_) == "decimal" and types.precision_and_scale(type_)[1] < 3
    # Amounts seldom have three places, and what writes 1.250 for a fraction writes 900 as 900.000.
    odd = type_ == "integer" or tally["priced"] or (tally["padded"] and (coarse or tally["short"]))
    grouped = odd and not tally["ungrouped"]
    if (
        tally["doubtful"]
        or tally["doubtful,"]
        or (tally["doubtful."] and (commas_nearby or tally[","] or grouped))
    ):
        raise _undecided(each, part, "can be read two ways")
    return None


def _undecided(each: GateColumn, part: str, fault: str) -> AmbiguousFormatError:
    if is_number(each.type):
        what, option = "numbers", "decimal"
        fix = 'give the decimal mark, with `read: {decimal: "."}` or `read: {decimal: ","}`'
    else:
        what, option = "dates", "date_order"
        fix = "say which comes first, with `read: {date_order: dmy}` or `mdy`"
    fix += "" if each.declared else f", or declare `{each.name}: text`"
    return AmbiguousFormatError(f"the {what} of `{each.name}` in `{part}` {fault}; {fix}", each.name, option)


def currencies_in(attempt: Attempt, batch: Batch, names: list[str]) -> dict[str, set[str]]:
    """Find the currencies of each column's amounts, in one scan."""
    if not names:
        return {}
    texts, values = [], []
    for name in names:
        text, tidy = trimmed(column(name)), column(f"_tidy_{name}")
        texts += [
            named(local_formats.currency_of(text), name),
            named(local_formats.tidied(text, "float"), tidy.name),
        ]
        is_amount = exp.or_(*(local_formats.is_number_text(tidy, mark) for mark in ".,"))
        template = "case when $sign is null then null when $is_amount then $sign end"
        values.append(named(fill(template, sign=column(name), is_amount=is_amount), name))
    signs = select(values, select(texts, batch.relation).where(exp.not_(column(MALFORMED)))).distinct()
    found = attempt.backend.fetch(select((fill("list($sign)", sign=column(name)) for name in names), signs))
    return {
        name: {local_formats.currency_code(sign) for sign in each or () if sign}
        for name, each in zip(names, found, strict=True)
    }


def with_currencies(
    attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]
) -> dict[str, GateColumn]:
    """Record each number column's currency, and refuse a second one, in the batch or in the stored rows."""
    names = [
        name for name, each in columns.items() if each.local_format and local_formats.is_number(each.type)
    ]
    keeps_rows = attempt.stage.definition.write_mode != "replace" and attempt.head.state.total_rows
    found = dict(columns)
    for name, currencies in currencies_in(attempt, batch, names).items():
        if not (currencies and (stored := columns[name].stored)):
            continue
        if keeps_rows and stored.currency:
            currencies.add(stored.currency)
        if len(currencies) > 1:
            raise TerminalError(
                f"`{name}` would hold amounts in {listed(sorted(currencies))}, which cannot be told apart as "
                f"numbers; declare `{name}: text`, and split it into an amount and a currency in SQL"
            )
        found[name] = replace(columns[name], stored=stored.model_copy(update={"currency": min(currencies)}))
    return found
