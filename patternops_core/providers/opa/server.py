"""Asks an OPA server. `http.client` follows no redirect and uses no proxy, so the token goes nowhere else."""

import re
import socket
import ssl
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from patternops_core.contracts.errors import GovernanceDenialError, StageError, TerminalError, TransientError
from patternops_core.providers.opa import responses

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Server:
    def __init__(self, url: str, token: str | None, ca_file: Path | None, rule: str, seconds: float) -> None:
        self.where = f"at {url}"
        self._url, self._seconds = urlsplit(url), seconds
        self._path = (
            f"{self._url.path.rstrip('/')}/v1/data/{rule.replace('.', '/')}?strict-builtin-errors=true"
        )
        self._tls = _trusting(ca_file) if self._url.scheme == "https" else None
        self._headers = {"Content-Type": "application/json"}
        if token is not None:
            if not re.fullmatch(r"[!-~]+", token):
                raise TerminalError("its `token` is empty, or has a space or a special character; fix it")
            if not self._tls and self._url.hostname not in _THIS_MACHINE:
                raise TerminalError("a token is sent to another machine only over TLS; use an `https` URL")
            self._headers["Authorization"] = f"Bearer {token}"

    def evaluate(self, facts: str) -> Any:
        try:
            status, body = self._post(f'{{"input":{facts}}}'.encode())
        except (OSError, HTTPException) as error:
            raise self._classified(error) from None
        document = responses.document_in(body)
        if status != 200:
            raise self._refusal(status, document)
        if document is None:
            raise GovernanceDenialError("the answer is not a JSON object; see that `url` is an OPA server")
        return document.get("result", responses.UNDEFINED)

    def _post(self, question: bytes) -> tuple[int, bytes]:
        began = time.monotonic()
        with closing(self._connection()) as connection:
            connection.connect()
            line = connection.sock

            def hang_up() -> None:
                with suppress(OSError):
                    socket.socket.shutdown(line, socket.SHUT_RDWR)

            # A socket's own timeout starts anew with each byte.
            with responses.time_limit(self._seconds - (time.monotonic() - began), hang_up):
                connection.request("POST", self._path, question, self._headers)
                with connection.getresponse() as response:
                    body = response.read(responses.LARGEST_ANSWER + 1)
                    responses.refuse_oversize(body)
                    if response.length:
                        raise IncompleteRead(body)
                    return response.status, body

    def _connection(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._url.netloc, timeout=self._seconds, context=self._tls)
        return HTTPConnection(self._url.netloc, timeout=self._seconds)

    def _classified(self, error: OSError | HTTPException) -> StageError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return TerminalError(
                f"the certificate of OPA {self.where} is not trusted ({error.verify_message}); "
                "fix it, or give its authority as `ca_file`"
            )
        if isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL:
            return TerminalError(f"OPA {self.where} does not agree on TLS ({error.reason}); fix `url`")
        if isinstance(error, TimeoutError):
            return responses.too_slow()
        cause = getattr(error, "strerror", None) or "the answer broke off"
        return TransientError(f"OPA {self.where} cannot be reached ({cause})")

    def _refusal(self, status: int, document: dict[str, Any] | None) -> StageError:
        said = f"OPA {self.where} answered {status}"
        if status in (401, 403):
            return TerminalError(f"{said}; give the policy a `token` that may read its rule")
        if 300 <= status < 400:
            return TerminalError(f"{said}, and redirects are not followed; give the final address as `url`")
        if failure := responses.failure_in(document):
            return failure
        if status in (408, 429) or status >= 500:
            return TransientError(said)
        return TerminalError(f"{said}; see that `url` is an OPA server")


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise TerminalError(f"no certificate can be read from {ca_file}; fix `ca_file`") from None
