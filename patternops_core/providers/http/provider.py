from collections.abc import Iterator

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.placeholders import leads_out
from patternops_core.definition.reading import FILE_KEYS
from patternops_core.providers.http.options import Options
from patternops_core.toolkit.formats.endings import READABLE, ZIP, review_reading, suffixes


def names_a_file(acquire: Acquire) -> bool:
    """Say whether an object is downloaded as a file. JSON is read page by page, unless it is packed."""
    suffix, compression = suffixes(acquire.object)
    is_packed = compression is not None or suffix == ZIP
    return is_packed or (acquire.read.format or READABLE.get(suffix, "json")) != "json"


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if not isinstance(use, Acquire):
        return
    if names_a_file(use):
        yield from review_reading(use)
    else:
        for key in (each for each in FILE_KEYS if getattr(use.read, each) is not None):
            yield ("read", key), f"`{key}` is for files; name this one's `format`, or remove it for JSON"
        if use.read.records is not None and not all(use.read.records.split(".")):
            yield ("read", "records"), "this path has an empty step; write it like `data.items`"
    if "?" in use.object or "#" in use.object:
        yield ("object",), "an endpoint is only a path; put its parameters under `query`"
    if leads_out(use.object):
        yield ("object",), "this leads out of the connection; name only what lies below its `url`"


PROVIDER = ConnectionProvider(
    name="http",
    summary="JSON from the endpoints of an HTTP or GraphQL API, and files that are served over HTTP",
    emulated="A loopback server of the tests' own",
    factory="patternops_core.providers.http.connection:HttpConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_endpoint",
    verbs=("acquire",),
    review=_review,
    can=("client", "query", "requests"),
    requires=("httpx", "cryptography", "jwt"),
    install="pip install 'patternops[http]'",
)
