"""The kinds of scalar that definitions are made of. Each keeps the text that the user wrote."""

import codecs
import re
import unicodedata
from datetime import datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from patternops_core.definition.limits import MAX_NAME_LENGTH
from patternops_core.definition.problems import advice
from patternops_core.definition.technology import refuse_location
from patternops_core.definition.types import PLAIN_TYPES, canonical_type, parse_value

NAME_PATTERN = "[a-z][a-z0-9_]*"

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|s|m|h|d|w) ?"
_LONGEST_DURATION = timedelta(days=36_500)
_DECIMAL_PATTERN = r"^decimal\( *[0-9]+ *, *[0-9]+ *\)$"
_CRON_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def parse_duration(text: str) -> timedelta:
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"`{text}` is not a duration; write a number and a unit, like 30s, 10m, 2h or 3d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if seconds > _LONGEST_DURATION.total_seconds():
        raise ValueError(f"`{text}` is over the limit of 100 years")
    return timedelta(seconds=seconds)


def _memory_size(text: str) -> str:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)? ?[MGT]i?B", text):
        raise ValueError("write a size, like 512MB or 4GB")
    return text


def _duration(text: str) -> str:
    parse_duration(text)
    return text


def _name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        refuse_location(text)
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
        better = re.sub("[^a-z0-9]+", "_", unaccented.casefold()).strip("_")
        example = f", like `{better}`" if re.fullmatch(NAME_PATTERN, better) else ""
        raise ValueError(
            f"`{text}` is not a valid name; start with a letter and use a to z, digits and `_`{example}"
        )
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"the name is over the limit of {MAX_NAME_LENGTH} characters; shorten it")
    return text


def _label(text: str) -> str:
    if not text.strip() or len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"a label has 1 to {MAX_NAME_LENGTH} characters")
    return text


def _relative(text: str) -> str:
    refuse_location(text)
    if "{{" in text or "${" in text:
        raise ValueError(
            "there is no templating; write a parameter in single braces, like `{year}`, or put what varies "
            "in a connection in the profile"
        )
    if not text.strip():
        raise ValueError("this is empty; name a file, a pattern or a table")
    return text


def _quarantine_limit(text: str) -> str:
    share = re.fullmatch(r"([0-9]+(\.[0-9]+)?) ?%", text)
    if not (re.fullmatch("[0-9]{1,18}", text) or (share and float(share[1]) <= 100)):
        raise ValueError(f"`{text}` is not a limit; write a count like 100, or a share from 0% to 100%")
    return text


def _zone(text: str) -> str:
    try:
        ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        fix = advice(text, available_timezones(), "use an IANA name, like `Europe/Berlin`")
        raise ValueError(f"unknown time zone `{text}`; {fix}") from None
    return text


def _encoding(text: str) -> str:
    try:
        codecs.getincrementaldecoder(text)
        "a".encode(text)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding `{text}`; use a name like utf-8, cp1252 or utf-16") from None
    return text


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ValueError('a delimiter is one character, like ";", or the word `tab`')
    return text


def _cron(text: str) -> str:
    fields = _CRON_PRESETS.get(text, text).split()
    fix = 'write minute, hour, day, month and weekday, like "0 2 * * *"'
    # Orchestrators disagree on everything beyond the five classic fields.
    if len(fields) != 5 or re.search(r"[#?]|(?<![a-z])[lw]+(?![a-z])", " ".join(fields).lower()):
        raise ValueError(f"`{text}` is not a plain cron expression; {fix}")
    try:
        next(CronSim(" ".join(fields), datetime(2000, 1, 1)))  # noqa: DTZ001 - a wall-clock time
    except (CronSimError, StopIteration) as error:
        raise ValueError(f"`{text}` is not a valid cron expression ({error or 'never due'}); {fix}") from None
    day, weekday = fields[2], fields[4]
    if "*" not in (day, weekday) and "*" in day + weekday:
        raise ValueError(
            "a `*/n` day together with a weekday is read differently by schedulers; list the days"
        )
    return " ".join(fields)


def _moment(text: str) -> str:
    try:
        parse_value(text, "timestamp")
        if not "1900" <= text.strip() < "3000":
            raise ValueError
    except ValueError:
        raise ValueError(f"`{text}` is not a date or time; write it like 2026-01-31") from None
    return text


def _code(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*", text):
        raise ValueError(f"`{text}` names no function; write `module:function`")
    return text


def matching(pattern: str, example: str) -> AfterValidator:
    """Its refusal shows an example, and never the value, which may be a secret."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"write it like `{example}`")
        return text

    return AfterValidator(check)


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


_ANY_SCALAR = {"type": ["string", "number", "boolean"]}

Text = Annotated[str, WithJsonSchema(_ANY_SCALAR)]
Name = Annotated[
    str, AfterValidator(_name), WithJsonSchema({"type": "string", "pattern": f"^{NAME_PATTERN}$"})
]
Label = Annotated[Text, AfterValidator(_label)]
TypeName = Annotated[
    str,
    AfterValidator(canonical_type),
    WithJsonSchema({"anyOf": [{"enum": list(PLAIN_TYPES)}, {"type": "string", "pattern": _DECIMAL_PATTERN}]}),
]
MemorySize = Annotated[str, AfterValidator(_memory_size)]
Duration = Annotated[Text, AfterValidator(_duration)]
QuarantineLimit = Annotated[Text, AfterValidator(_quarantine_limit)]
RelativeName = Annotated[Text, AfterValidator(_relative)]
Zone = Annotated[str, AfterValidator(_zone)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
Cron = Annotated[str, AfterValidator(_cron)]
Moment = Annotated[str, AfterValidator(_moment)]
CodeReference = Annotated[str, AfterValidator(_code)]

_LIST_OR_ONE = WithJsonSchema({"anyOf": [{"type": "array", "items": _ANY_SCALAR}, _ANY_SCALAR]})
Texts = Annotated[tuple[str, ...], BeforeValidator(_one_or_many), _LIST_OR_ONE]
Names = Annotated[tuple[Name, ...], BeforeValidator(_one_or_many), _LIST_OR_ONE]
Labels = Annotated[tuple[Label, ...], BeforeValidator(_one_or_many), _LIST_OR_ONE]
