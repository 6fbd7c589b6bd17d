import re
from collections.abc import Iterator
from urllib.parse import unquote

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.reading import FILE_KEYS
from patternops_core.providers.http.options import Options

_FOR_FILES = ("format", *FILE_KEYS)


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if not isinstance(use, Acquire):
        return
    for key in _FOR_FILES:
        if getattr(use.read, key) not in (None, "json"):
            yield ("read", key), f"`{key}` is for files, and an endpoint gives JSON; remove it"
    if use.read.records is not None and not all(use.read.records.split(".")):
        yield ("read", "records"), "this path has an empty step; write it like `data.items`"
    if "?" in use.object or "#" in use.object:
        yield ("object",), "an endpoint is only a path; put its parameters under `query`"
    if ".." in re.split(r"[/\\;]", unquote(use.object)):
        yield ("object",), "this leads out of the connection; name only what lies below its `url`"


PROVIDER = ConnectionProvider(
    name="http",
    summary="JSON from the endpoints of an HTTP API",
    emulated="A loopback server of the tests' own",
    factory="patternops_core.providers.http.connection:HttpConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_endpoint",
    verbs=("acquire",),
    review=_review,
    can=(
        "client",
        "query",
    ),
    requires=("httpx",),
    install="pip install 'patternops[http]'",
)
