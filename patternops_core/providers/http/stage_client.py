"""An API as a `use` stage's function sees it. No error names a path, which may have been made from a row."""

import re
from collections.abc import Collection
from functools import partialmethod
from typing import Any

import httpx

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.definition.placeholders import leads_out
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.options import Options
from patternops_core.providers.http.refusals import refusal
from patternops_core.providers.http.transport import Message
from patternops_core.providers.http.urls import below, followed

# The body has been unpacked, and a cookie is a credential.
_WITHHELD = ("content-encoding", "content-length", "transfer-encoding", "set-cookie")
_SET_BY_TRANSPORT = ("host", "content-length", "transfer-encoding")
_RETRIES = 3
_REDIRECTED = "it is not sent twice, so name the address that it leads to or, if the server has acted,"
_FIXES = {401: None, 403: "check that the credentials in the profile may do this"}


class StageClient:
    def __init__(self, options: Options, site: Site, opening: Opening) -> None:
        self._client = Client(options, site, opening.check_deadline, retries=_RETRIES)
        self._base, self._opening = httpx.URL(options.url), opening

    def request(
        self, method: str, path: str, *, accept: Collection[int] = (), **parts: Any
    ) -> httpx.Response:
        """Send a request. `parts` are those of `httpx.Request`. A status in `accept` does not raise."""
        subject, url = f"a {method.upper()} to `{self._opening.name}`", self._address(path)
        if params := parts.pop("params", None):
            url = url.copy_merge_params(params)
        request = httpx.Request(method, url, **parts)
        headers = {name: value for name, value in request.headers.items() if name not in _SET_BY_TRANSPORT}
        # Another method may have taken effect though its answer was lost.
        message = Message(
            url, subject, request.method, headers, request.read() or None, repeatable=request.method == "GET"
        )
        answer = self._client.send(message)
        status = answer.head.status_code
        if not (answer.head.is_success or status in accept):
            self._opening.quote(f"{status} to {request.method} {url.path}")
            fix = _REDIRECTED if answer.head.has_redirect_location else "fix the request, or"
            raise refusal(answer, subject, _FIXES.get(status, f"{fix} pass `accept=[{status}]`"))
        shown = [each for each in answer.head.headers.multi_items() if each[0] not in _WITHHELD]
        # The request is the function's own, without the credentials.
        return httpx.Response(status, headers=shown, content=answer.body, request=request)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")

    def close(self) -> None:
        self._client.close()

    def _address(self, path: str) -> httpx.URL:
        name = self._opening.name
        if re.match(r"https?://", path, re.IGNORECASE):
            try:
                return followed(self._base, path, "")
            except TerminalError:
                raise TerminalError(
                    f"the address is not within the origin of `{name}`; give a path, or use another"
                ) from None
        path, _, query = path.partition("?")
        if leads_out(path):
            raise TerminalError(f"the path leads out of `{name}`; name only what lies below its `url`")
        url = below(self._base, path) if path else self._base
        return url.copy_merge_params(query) if query else url
