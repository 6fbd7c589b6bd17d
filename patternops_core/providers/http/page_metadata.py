"""How APIs commonly say that a request failed, or that there is more, so that a part is not taken for all."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from patternops_core.providers.http.page import Page

# These are matched against a key's letters, in lower case.
_MORE = re.compile(
    r"x?(has|is)?more(results?|items|records|pages?|data|rows|entries)?(available|incollection)?"
    r"|x?hasnext(page)?"
)
_LAST = re.compile(r"islast(page)?|last(page)?|done|endof(stream|records|results|list)")
_TRUNCATED = re.compile(r"(is|results?)?truncated|exceededtransferlimit")
_NEXT = re.compile(
    r"(x|odata)?(pagination)?next(page|records|results?)?"
    r"(cursor|token|url|uri|link|href|path|offset|key|marker|mark|start|number|(max)?id|range)?"
    r"|(xms)?continuation(token)?|lastevaluatedkey"
)
# Some APIs name the next page by these, and others repeat the request or give them on the last page too.
_POSITION = re.compile(
    r"offset|(after|end)?cursor|after(url)?|marker|bookmark|continue|scrollid|(page|paging|pagination)(token|key)"
)
_PAGE_SIZE = re.compile(r"limit|(items|results)?perpage|pagesize|maxresults")
_TOTAL = re.compile(
    r"(x|xwp|odata)?(pagination)?total(count|results|items|records|elements|entries|size|rows|hits)?(count)?"
    r"|numfound|nbhits|recordstotal"
)
_COUNT = re.compile(r"(x|odata)?(results?|records?|items?|rows?)?count|resultsizeestimate")
_PAGES = re.compile(r"(x|xwp)?(pagination)?(totalpages|pagecount|lastpage|numpages|nbpages|pages)")
_SUCCESS = re.compile(r"ok|(is)?success(ful)?|succeeded")
_ERROR_CODE = re.compile(r"err(or)?(code|no)")
_ERROR_TEXT = re.compile(r"err(ors?)?(messages?|msg|description|text|reason|details?|info)")
_ERROR = re.compile(
    rf"(has|is|odata)?(err(ors?)?(type|name|class|status)?|{_ERROR_CODE.pattern}|{_ERROR_TEXT.pattern})"
    r"|fault|exception"
)
_INCOMPLETE = re.compile(r"incomplete(results|search)?|timedout|(is)?partial(results?)?")
_STATUS = re.compile(r"stat|(status|response)?(code)?|result")
_MESSAGE = re.compile(r"(status)?(message|msg)|detail|reason|note|information")
# The objects that count or page something other than the records.
_UNRELATED = re.compile(
    r"shards|clusters|rate(limits?)?|quota|usage|credits|facets?|aggregations|stats|cursors|query|request|filters?"
)

_FAILED = re.compile(
    r"(\w+_)?(error|fail(ed|ure)?|denied)|ko|nok|invalid_request|over_\w+_limit|[45][0-9]{2}"
)
_NO = ("0", "-1", "false", "no", "none", "null")
_NO_ERROR = re.compile(rf"{'|'.join(_NO)}|0+|200|(\w+:)?ok|success(ful)?|no[ _]?errors?\.?")
_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"(?:[^"\\]|\\.)*")*)')
_LINK_PARAMETER = re.compile(r';\s*([^\s=;,]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,]*))')
_DEEPEST = 3


class _Field(NamedTuple):
    name: str
    word: str
    """The name's letters, in lower case."""
    value: Any


class PageMetadata:
    """What one page says beside its records. Most methods give the name of the field that says it."""

    def __init__(self, page: Page, ignored: Collection[str], thing: Any = None) -> None:
        """Read a page's fields.

        `thing` is the `id` that an earlier page's envelope had beside its records.
        """
        self._page = page
        self._ignored = {name.lower() for name in ignored}
        self._sent = {value for _, value in page.answer.url.params.multi_items()}
        self._fields = self._kept(_paging_members(page))
        self._outcome = self._kept(_outcome_members(page, thing))
        self._has_zero_code = any(
            _ERROR_CODE.fullmatch(word) and re.fullmatch("0+", str(value)) for _, word, value in self._outcome
        )

    def failure(self) -> str | None:
        for name, word, value in self._outcome:
            text = value.lower() if isinstance(value, str) else ""
            if (
                (_SUCCESS.fullmatch(word) and (value is False or text in ("0", "false")))
                or (_ERROR.fullmatch(word) and _is_error(value) and not self._is_remark(word, value))
                or (_STATUS.fullmatch(word) and _FAILED.fullmatch(text) and value not in self._sent)
            ):
                return name
        return None

    def incomplete(self) -> str | None:
        return next(
            (n for n, word, value in self._outcome if _INCOMPLETE.fullmatch(word) and value is True), None
        )

    def messages(self) -> dict[str, Any]:
        """Collect the fields in which a failure might be told in words or codes of the API's own."""
        return {
            name: value
            for name, word, value in self._outcome
            if (_MESSAGE.fullmatch(word) or _STATUS.fullmatch(word) or self._is_remark(word, value))
            and isinstance(value, str)
            and _is_error(value)
        }

    def more(self) -> str | None:
        if next_link(self._page) and "link" not in self._ignored:
            return "Link"
        # A plain yes or no outweighs a cursor, which some APIs give on the last page too.
        if flag := self._flag():
            return flag.name if says_more(flag.name, flag.value) else None
        named = (
            each for each in self._fields if _NEXT.fullmatch(each.word) or _TRUNCATED.fullmatch(each.word)
        )
        return next((name for name, _, value in named if says_yes(value)), None)

    def is_last(self) -> bool:
        """Whether a field says plainly that no page follows."""
        return self._flag() is not None and not self.more()

    def is_not_last(self) -> bool:
        """Whether a field says plainly that a page follows."""
        return self._flag() is not None and not self.is_last()

    def position(self) -> str | None:
        """Find a token that was not sent, and so may name the next page."""
        for name, word, value in self._fields if self._is_open_ended() else ():
            # A first offset is 0 or 1, and one with a sign is a time zone's.
            is_start = isinstance(value, str) and re.fullmatch("1|[+-][0-9:.]+", value)
            is_new = not isinstance(value, str) or value not in self._sent
            if _POSITION.fullmatch(word) and says_yes(value) and is_new and not is_start:
                return name
        return None

    def full_page(self) -> str | None:
        """Find a page size that the records fill."""
        sizes = self._numbers(_PAGE_SIZE) if self._is_open_ended() else {}
        return next((name for name, size in sizes.items() if size == len(self._page.records)), None)

    def page_size(self) -> int | None:
        return next(iter(self._numbers(_PAGE_SIZE).values()), None)

    def totals(self) -> dict[str, int]:
        return self._numbers(_TOTAL)

    def counts(self) -> dict[str, int]:
        """Collect what may be a total, or the size of this page. Beside `start`, it is the size asked for."""
        if any(each.word == "start" for each in self._fields):
            return {}
        asked = self._page.answer.url.params
        return {name: count for name, count in self._numbers(_COUNT).items() if asked.get(name) != str(count)}

    def page_counts(self) -> dict[str, int]:
        return self._numbers(_PAGES)

    def _is_remark(self, word: str, value: Any) -> bool:
        """Tell whether a field like `errmsg` only describes a success, beside an error code of zero."""
        return self._has_zero_code and isinstance(value, str) and bool(_ERROR_TEXT.fullmatch(word))

    def _is_open_ended(self) -> bool:
        has_link = "link" in self._page.answer.head.headers
        tells = has_link or self._flag() or any(_NEXT.fullmatch(each.word) for each in self._fields)
        return bool(self._page.records) and not tells

    def _flag(self) -> _Field | None:
        for each in self._fields:
            if (_MORE.fullmatch(each.word) and each.value is not None) or (
                _LAST.fullmatch(each.word) and isinstance(each.value, bool)
            ):
                return each
        return None

    def _numbers(self, names: re.Pattern[str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for name, word, value in self._fields:
            number = value.get("value") if isinstance(value, dict) else value  # As Elasticsearch has it.
            if names.fullmatch(word) and re.fullmatch("[0-9]{1,18}", str(number)):
                found.setdefault(name, int(str(number)))
        return found

    def _kept(self, members: Iterator[tuple[str, Any]]) -> list[_Field]:
        return [
            _Field(name, "total" if name == "content-range" else _letters(name), value)
            for name, value in members
            if name.lower() not in self._ignored
        ]


def next_link(page: Page) -> str | None:
    """Read the Link header. httpx's own reading cuts an address at a semicolon."""
    for address, parameters in _LINK.findall(page.answer.head.headers.get("link", "")):
        for name, quoted, bare in _LINK_PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                return str(address)
    return None


def says_more(path: str, value: Any) -> bool:
    """Read a flag, which is true on the last page if it has a name like `isLast`."""
    is_reversed = isinstance(value, bool) and _LAST.fullmatch(_letters(path.rpartition(".")[2]))
    return not value if is_reversed else says_yes(value)


def says_yes(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(says_yes, value.values()))
    return bool(value) and str(value).lower() not in _NO


def _is_error(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_error, value.values()))
    return bool(value) and not _NO_ERROR.fullmatch(str(value).lower())


def _letters(name: str) -> str:
    return re.sub(r"[@$._-]", "", name.lower())


def _paging_members(page: Page) -> Iterator[tuple[str, Any]]:
    """Yield each key of the envelope, outer ones first, and then each header."""
    level = [page.envelope]
    for depth in range(max(_DEEPEST, len(page.steps) + 1)):
        members = [item for holder in level if isinstance(holder, dict) for item in holder.items()]
        yield from members
        for link in (link for _, value in members if isinstance(value, list) for link in value):
            if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                yield "next", True
        level = [
            value for name, value in members if name in page.steps or not _UNRELATED.fullmatch(_letters(name))
        ]
        level += page.holders[depth + 1 : depth + 2]  # The way to the records may lead through a list.
    for name, value in page.answer.head.headers.items():
        if name != "content-range":
            yield name, value
        elif not value.startswith("bytes"):
            yield name, value.rpartition("/")[2]


def _outcome_members(page: Page, thing: Any) -> Iterator[tuple[str, Any]]:
    """Yield the keys on the way to the records, and those of objects like `meta`."""
    outer = page.envelope if isinstance(page.envelope, dict) else {}
    about = [
        value for name, value in outer.items() if re.fullmatch("meta(data)?|status|header", _letters(name))
    ]
    for holder in (*page.holders, *about):
        # An object with an id is a thing, such as a job, whose own status may be `failed`.
        if isinstance(holder, dict) and ("id" not in holder or "jsonrpc" in holder):
            yield from holder.items()
        elif holder is outer:
            # The id may be the request's. Only records show that it is a thing's.
            is_thing = page.records or (thing is not None and outer["id"] == thing)
            for name, value in outer.items():
                if not is_thing or name in ("ok", "errors") or (name == "success" and value is False):
                    yield name, value
