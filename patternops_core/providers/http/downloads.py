"""Files that are served over HTTP. They are read as files on a disk are."""

import re
from typing import IO

import httpx

from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.endpoints import Request
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import SeeksHeader
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.options import Endpoint
from patternops_core.providers.http.page import Page
from patternops_core.providers.http.page_metadata import next_link
from patternops_core.providers.http.refusals import means_no_rows, refusal
from patternops_core.providers.http.transport import Answer, Message
from patternops_core.providers.http.urls import with_query
from patternops_core.toolkit.formats.endings import READABLE, ZIP, suffixes
from patternops_core.toolkit.formats.readers import open_file
from patternops_core.toolkit.formats.spool import as_json
from patternops_core.toolkit.formats.text import Opener

_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)", re.IGNORECASE)
_JSON_OBJECT = re.compile(rb'\s*\{\s*"')
_PACKED = {b"PK\x03\x04": ZIP, b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}


def download(client: Client, url: httpx.URL, request: Request, endpoint: Endpoint, file: IO[bytes]) -> Answer:
    """Write a file's content, unless the answer says that there is none."""
    body, subject = None if request.body is None else as_json(request.body), request.subject
    answer = client.send(Message.asking(with_query(url, request.query), subject, body, file))
    if answer.head.status_code == 204 or means_no_rows(answer, endpoint.empty_on):
        return answer
    if answer.head.status_code not in (200, 203):
        raise refusal(answer, subject)
    if next_link(Page(answer, [])) and "link" not in map(str.lower, endpoint.ignore_fields):
        raise TerminalError(
            f"{subject} names a next page, and a file is read whole; ask for JSON, or if this is all, list "
            "`Link` under `ignore_fields` in the profile"
        )
    file.seek(0)
    if _WEB_PAGE.match(file.read(1024)):
        raise TerminalError(
            f"{subject} is a web page, not a file of data; check `object`, and whether it needs a login"
        )
    file.seek(0, 2)
    return answer


def open_download(open_: Opener, reading: Reading) -> Part:
    """Pick the reader. An address often has no ending, so the content says whether it is packed."""
    name = reading.acquire.object
    with open_() as file:
        start = file.read(64)
    suffix, compression = suffixes(name)
    format_ = reading.acquire.read.format or READABLE.get(suffix)
    if format_ in ("csv", "tsv") and _JSON_OBJECT.match(start):
        raise TerminalError(
            f"`{name}` is JSON, which may report a failure; check `object`, `query` and `read.format`"
        )
    ending = next((each for magic, each in _PACKED.items() if start.startswith(magic)), "")
    if compression:  # The server may have sent it as a `Content-Encoding`, which is unpacked already.
        name = name.rpartition(".")[0]
    if not (ending == ZIP and (suffix == ZIP or format_ == "xlsx")):
        name += ending
    part = open_file(open_, name, reading)
    if reading.is_record and isinstance(part, SeeksHeader):
        part.expect(reading.is_record)
    return part
