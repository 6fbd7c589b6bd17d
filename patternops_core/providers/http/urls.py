"""Builds the addresses that are asked, and keeps them within the connection's origin."""

from collections.abc import Collection, Mapping, Sequence
from ipaddress import ip_address
from urllib.parse import quote, urlencode

import httpx

from patternops_core.contracts.errors import TerminalError


def below(base: httpx.URL, endpoint: str) -> httpx.URL:
    """Append an endpoint to the base address. Only the path changes, so it cannot name another host."""
    path = quote(endpoint.lstrip("/"), safe="/%:@!$&'()*+,;=")
    return base.copy_with(raw_path=base.raw_path.rstrip(b"/") + b"/" + path.encode())


def with_query(url: httpx.URL, query: Mapping[str, str | Sequence[str]]) -> httpx.URL:
    """Add parameters to an address. Those that it has stay as they are, since a server may sign them."""
    added = urlencode(query, doseq=True, quote_via=quote).encode()
    try:
        return url.copy_with(query=b"&".join(filter(None, [url.query, added]))) if added else url
    except httpx.InvalidURL:
        raise TerminalError(
            "a parameter is too long for an address; check `query` and `pagination`"
        ) from None


def followed(url: httpx.URL, reference: str, said: str, origins: Collection[str] = ()) -> httpx.URL:
    """Resolve a redirect or a link, within its origin or these. `said` starts the message of a refusal."""
    try:
        target = url.join(reference).copy_with(userinfo=b"", fragment=None)
    except (httpx.InvalidURL, ValueError):
        raise TerminalError(f"{said} something that is not an address; check `pagination`") from None
    if origin(target) not in (origin(url), *origins):
        otherwise = (
            "list that origin under `redirects_to`, where it is asked without credentials"
            if origins
            else "use a `pagination` that builds its own addresses"
        )
        raise TerminalError(
            f"{said} another origin ({origin(target)}), which is not followed; if the API has moved, "
            f"change `url` in the profile, or else {otherwise}"
        )
    return target


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def is_private(url: httpx.URL) -> bool:
    """Whether what is sent there is encrypted, or stays on this machine."""
    return url.scheme == "https" or is_on_this_machine(url)


def is_on_this_machine(url: httpx.URL) -> bool:
    if url.host == "localhost":
        return True
    try:
        return ip_address(url.host).is_loopback
    except ValueError:
        return False
