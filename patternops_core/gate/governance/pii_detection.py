"""Finds columns that nobody declared, and that look like personal data.

Publishing is denied on this, so a find counts only where chance does not explain it.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import Relation
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.validate.staged import Staged
from patternops_core.policy.governance import has_open_fields
from patternops_core.sql.build import cast, column, count_where, fill, named, select
from patternops_core.sql.json_fields import FieldMasker
from patternops_core.sql.masks import masked
from patternops_core.sql.measures import count_rows, unpivoted
from patternops_core.sql.scrub.accounts import GROUPED_CARD
from patternops_core.sql.scrub.expression import may_hold_a_find, scrubbed
from patternops_core.sql.scrub.rewriting import CARD_WORD, PHONE_WORD, SPACE, label

SAMPLE_ROWS = 10_000
SAMPLE_CHARACTERS = 5_000
_TURN = 2**31
_GOLDEN_STEP = 1_327_217_885
"""Steps of this size round `_TURN` spread evenly, and fall in with no period that the rows may have."""


@dataclass(frozen=True)
class _Evidence:
    """Finds of one kind, among the distinct values that could have been one."""

    kind: str
    among: str = ""
    chance: float = 0
    """The share of those values that may be a find by accident."""
    telling: str = ""
    """A find counts only in a value that also matches this."""
    unanimous: bool = False
    """Whether it is enough that all of them are finds, however few they are."""

    def convinces(self, finds: int, values: int) -> bool:
        expected = values * self.chance
        beyond_chance = finds > expected + 4 * math.sqrt(expected * (1 - self.chance))
        return beyond_chance or (self.unanimous and 0 < finds == values)


# A column of bare or thousands-grouped numbers says nothing about phones.
_NOT_JUST_A_NUMBER = rf"[A-Za-z(]|\d[-/]\d|\d(?:{SPACE}|\.)(?:\d\d\D|\d{{4}})"
_CODE = r"(?:[A-Z]{2,}[-/]|#)[\d-]+"
_EVIDENCE = (
    _Evidence("email"),
    _Evidence("card", rf"{CARD_WORD}\d{{4}}", chance=0.1, unanimous=True),
    _Evidence("card", rf"\b{GROUPED_CARD}\b", chance=0.1, unanimous=True),
    _Evidence("card", r"\b\d{12,19}\b", chance=0.1),
    _Evidence("iban", r"[A-Za-z]{2} ?\d\d(?:\W?[[:alnum:]]){11}", chance=1 / 97),
    _Evidence("ssn", r"\d{3}\D?\d\d\D?\d{4}", chance=0.1, unanimous=True),
    _Evidence("ssn", r"\b\d{3}-\d\d-\d{4}\b", chance=0.1, unanimous=True),
    _Evidence("phone", rf"{PHONE_WORD}[+(\d]|\(\d{{2,5}}\) ?\d{{3}}"),
    _Evidence("phone", r"(?:^|\W)\+[1-9](?:\W{0,2}\d){9}", chance=0.1, unanimous=True),
    _Evidence("phone", r"\b\d{3}[-. ]\d{3}[-. ]\d{4}\b", chance=0.1, unanimous=True),
    _Evidence("phone", r"\d(?:\W?\d){7}", chance=0.3, telling=_NOT_JUST_A_NUMBER, unanimous=True),
    _Evidence("ip", "::|(?::[[:xdigit:]]{1,4}){7}"),
    # Versions are dotted too, but seldom start this high.
    _Evidence(
        "ip", r"\d\.\d+\.\d+\.\d", 0.3, r"(?:^|[^\d.])(?:10|[3-9]\d|\d{3})(?:\.\d+){3}", unanimous=True
    ),
)


_NAMED = {
    "phone": re.compile(r"(^|_)((tele|cell)?phone|mobile|tel|fax|msisdn)(_?(no|num|number))?(_?\d)?$"),
    "ssn": re.compile(r"(^|_)(ssn|social_security(_(no|number))?)$"),
}
_OF_THINGS = re.compile(
    r"(^|_)(version|build|browser|agent|invoice|order|account|sku|code|ndc|tracking|serial)(_?(id|no|num|number))?$"
)
_KNOWN_BY_SHAPE_ALONE = {"phone", "ssn", "ip"}


def personal_looking(attempt: Attempt, staged: Staged) -> dict[str, tuple[str, ...]]:
    """The kinds that each such column seems to hold, going by a sample of its rows, quarantined too."""
    if not (attempt.stage.verb == "acquire" or attempt.stage.definition.runs_outside_code):
        return {}
    texts = dict(_texts(attempt.backend, staged))
    rows = count_rows(attempt.backend, staged.relation) if texts else 0
    if not rows:
        return {}
    sample, patterns = _sample(staged.relation, rows, texts), attempt.scrubbing.patterns
    if attempt.scrubbing.searcher:
        with attempt.scrubbing.searcher() as searcher:
            found = _search(searcher, searcher.load(attempt.backend.stream(sample)), list(texts), patterns)
    else:
        found = _search(attempt.backend, sample, list(texts), patterns)
    kinds = {name: set(found.get(name, ())) for name in staged.columns}
    for name in filter(_OF_THINGS.search, kinds):
        kinds[name] -= _KNOWN_BY_SHAPE_ALONE
    for name, kind in _named_numbers(attempt, staged):
        kinds[name].add(kind)
    return {name: tuple(sorted(each)) for name, each in kinds.items() if each}


def _named_kind(name: str) -> str | None:
    return next((kind for kind, words in _NAMED.items() if words.search(name)), None)


def _named_numbers(attempt: Attempt, staged: Staged) -> Iterator[tuple[str, str]]:
    """Bare digits say nothing by themselves. Under such a name they do."""
    for name, each in staged.columns.items():
        if _is_open(each) and each.type in ("text", "integer") and (kind := _named_kind(name)):
            first = select([named(cast(column(name), "text"), "text")], staged.relation).where(
                fill("$value is not null", value=column(name))
            )
            fitting = count_where(fill("regexp_full_match(text, $digits)", digits=r"\+?(\W{0,2}\d){7,15}"))
            numbers, values = attempt.backend.fetch(
                select([fitting, fill("count(*)")], first.limit(SAMPLE_ROWS))
            )
            if numbers > values / 2:
                yield name, kind


def _is_open(each: GateColumn) -> bool:
    return each.stored is not None and not (each.declared or each.stored.classes or each.stored.mask)


def _search(
    backend: Backend, sample: Relation | exp.Query, names: Sequence[str], patterns: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    suspects = backend.stage(_suspects(sample, names, patterns))
    try:
        return _kinds(backend, suspects, patterns) if count_rows(backend, suspects) else {}
    finally:
        backend.release(suspects)


def _texts(backend: Backend, staged: Staged) -> Iterator[tuple[str, exp.Expr]]:
    for name, each in staged.columns.items():
        if each.fields and each.declared and has_open_fields(each.declared):
            # The declared fields are taken out, so that only the others are searched.
            masker = FieldMasker(dict.fromkeys(each.declared.fields, "drop"))
            yield name, masker.masked(backend, cast(column(name), "text"), masked)
        elif _is_open(each):
            # The quarantine keeps the text of a value that does not fit its column's type.
            failure = fill(
                "case when $value is null then $text end",
                value=column(name),
                text=staged.quarantined_text(name),
            )
            choices = [*_own_text(each), *([failure] if each.converted and each.type != "binary" else [])]
            if choices:
                yield name, exp.Coalesce(this=choices[0], expressions=[*choices[1:], exp.null()])


def _own_text(each: GateColumn) -> list[exp.Expr]:
    value = column(each.name)
    if each.type in ("text", "json"):
        return [cast(value, "text")]
    if each.type == "integer" or (each.type.startswith("decimal") and each.type.endswith(",0)")):
        return [fill("case when $value >= 100000000000 then cast($value as text) end", value=value)]
    return []


def _sample(source: Relation, rows: int, texts: Mapping[str, exp.Expr]) -> exp.Query:
    needed = sorted({each.name for text in texts.values() for each in text.find_all(exp.Column)})
    numbered = select([*needed, named(fill("row_number() over ()"), "_place")], source)
    sampled = fill(
        "(_place % $turn) * $step % $turn < $share",
        turn=_TURN,
        step=_GOLDEN_STEP,
        share=math.ceil(_TURN * min(1, SAMPLE_ROWS / rows)),
    )
    cut = (fill("left($text, $most)", text=text, most=SAMPLE_CHARACTERS) for text in texts.values())
    return select(map(named, cut, texts), numbered, copy=False).where(sampled, copy=False)


def _suspects(sample: Relation | exp.Query, names: Sequence[str], patterns: Mapping[str, str]) -> exp.Query:
    """The sample's distinct values that are worth a closer look, in one column for one scan."""
    cells = select(["_name", "_value"], unpivoted(sample, names), copy=False)
    return cells.where(may_hold_a_find(column("_value"), patterns), copy=False).distinct(copy=False)


def _kinds(backend: Backend, suspects: Relation, patterns: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    evidence = [*_EVIDENCE, *map(_Evidence, patterns)]
    judged = select(["_name", "_value", named(scrubbed(column("_value"), patterns), "_scrubbed")], suspects)
    counts = exp.Array(expressions=[count for each in evidence for count in _counts(each)])
    by_column = select(["_name", named(counts, "_counts")], judged).group_by(column("_name"))
    names, tallies = backend.fetch(select([fill("list(_name)"), fill("list(_counts)")], by_column))
    kinds = {
        name: {each.kind for at, each in enumerate(evidence) if each.convinces(*tally[2 * at : 2 * at + 2])}
        for name, tally in zip(names, tallies, strict=True)
    }
    return {name: tuple(sorted(found)) for name, found in kinds.items() if found}


def _counts(evidence: _Evidence) -> tuple[exp.Expr, exp.Expr]:
    """Labels that a value came with are no finds."""
    could_be = fill("regexp_matches(_value, $among)", among=evidence.among)
    if evidence.kind == "phone":
        could_be = exp.and_(could_be, fill("not regexp_full_match(_value, $code)", code=_CODE))
    is_find = fill(
        """case when contains(_scrubbed, $label) then $could_be and regexp_matches(_value, $telling)
                and len(string_split(_scrubbed, $label)) > len(string_split(_value, $label)) end""",
        label=label(evidence.kind),
        could_be=could_be,
        telling=evidence.telling,
    )
    return count_where(is_find), count_where(could_be)
