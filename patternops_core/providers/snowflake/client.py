"""Snowflake as a `use` stage's function sees it: the methods of `DatabaseClient`."""

from contextlib import AbstractContextManager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect

from patternops_core.providers.snowflake.session import Session
from patternops_core.toolkit.database.client import Values, bound_values


class SnowflakeClient:
    def __init__(self, session: Session) -> None:
        self._session = session

    def execute(self, sql: str, values: Values | None = None) -> list[dict[str, Any]]:
        if values is None:
            return self._session.records(sql)
        compiled = sa.text(sql).compile(dialect=DefaultDialect(paramstyle="qmark"))
        return [
            record
            for each in bound_values(sql, values)
            for record in self._session.records(
                str(compiled), [each[name] for name in compiled.positiontup or ()]
            )
        ]

    def transaction(self) -> AbstractContextManager[None]:
        return self._session.transaction()

    def close(self) -> None:
        self._session.close()
