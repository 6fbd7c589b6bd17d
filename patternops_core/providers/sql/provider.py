from patternops_core.contracts.database_urls import sqlite_file
from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import Setting
from patternops_core.toolkit.database.review import review


class Options(Model):
    url: Setting
    """A SQLAlchemy URL, like `mysql://user:password@host/database`. SQLite paths start at the project."""


PROVIDER = ConnectionProvider(
    name="sql",
    summary="Tables and views in SQLite or MySQL, or behind any other SQLAlchemy URL",
    tested_on="SQLite, PostgreSQL, MySQL",
    factory="patternops_core.providers.sql.connection:connect",
    options=Options,
    locator="patternops_core.toolkit.locations:of_table",
    verbs=("acquire", "publish"),
    can=("client", "keys", "tables"),
    review=review,
    local_paths=lambda options: {"url": file} if (file := sqlite_file(options["url"])) else {},
)
