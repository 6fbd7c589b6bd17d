from patternops_core.contracts.provider import Provider
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import Setting
from patternops_core.providers.tables.review import Problems, review

_LONGEST_NAME = 63


class Options(Model):
    url: Setting
    """Like `postgresql://user:password@host:5432/database`, with any of libpq's parameters."""


def _review(use: Acquire | Publish) -> Problems:
    yield from review(use)
    if any(len(name.encode()) > _LONGEST_NAME for name in use.object.split(".")):
        yield ("object",), f"PostgreSQL would cut a name of more than {_LONGEST_NAME} bytes; shorten it"


PROVIDER = Provider(
    kind="connection",
    name="postgres",
    summary="Tables and views in PostgreSQL",
    tested_on="PostgreSQL",
    factory="patternops_core.providers.postgres.connection:connect",
    options=Options,
    verbs=("acquire", "publish"),
    review=_review,
    requires=("psycopg",),
    install="pip install 'patternops[postgres]'",
)
