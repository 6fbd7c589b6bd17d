"""The way to a vendor's Spark: always TLS, with headers that are asked for anew at each call."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from pyspark.sql.connect.client import DefaultChannelBuilder

from patternops_core.contracts.errors import StageError, TerminalError, TransientError


@dataclass(frozen=True)
class Gateway:
    address: str
    """A host and perhaps a port, after any scheme."""
    headers: Callable[[], Mapping[str, str]] = field(repr=False)


class Channel(DefaultChannelBuilder):  # type: ignore[misc]
    """PySpark's own takes a token in a URL, once; but a query may outlive its token."""

    def __init__(self, gateway: Gateway, ca_file: Path | None) -> None:
        place = urlsplit(f"//{gateway.address.split('://')[-1]}")
        super().__init__(f"sc://{place.hostname}:{place.port or 443}")
        if ca_file and not ca_file.is_file():
            raise TerminalError(f"there is no file {ca_file}; fix `ca_file`")
        self._gateway, self._authorities = gateway, ca_file.read_bytes() if ca_file else None

    def toChannel(self) -> Any:  # noqa: N802
        credentials = grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials(self._authorities), grpc.metadata_call_credentials(self._sign)
        )
        return self._secure_channel(self.endpoint, credentials)

    def _sign(self, context: object, go_on: Callable[[object, Exception | None], None]) -> None:
        try:
            headers = tuple(self._gateway.headers().items())
        except StageError as error:  # The call fails as unavailable, which is transient.
            go_on((), error)
        else:
            go_on(headers, None)


_MARGIN = timedelta(minutes=5)


@dataclass(frozen=True)
class Grant:
    address: str
    token: str = field(repr=False)
    expires: datetime


def renewing(fetch: Callable[[], Grant], others: Mapping[str, str]) -> Gateway:
    grant, lock = fetch(), threading.Lock()

    def headers() -> dict[str, str]:
        nonlocal grant
        with lock:
            if (left := grant.expires - datetime.now(UTC)) < _MARGIN:
                try:
                    grant = fetch()
                except TransientError:
                    if left <= timedelta():
                        raise
            return {**others, "x-aws-proxy-auth": grant.token}

    return Gateway(grant.address, headers)
