"""Athena's API. All SQL passes through here, and nothing else knows how it travels."""

import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from patternops_core.contracts.errors import StageError, StageTimeoutError, TerminalError, TransientError
from patternops_core.providers.athena.errors import of_query, translated_errors

MOST_BYTES = 262_144
_FIRST_PAUSE, _LONGEST_PAUSE, _GROWTH = 0.1, 5.0, 1.5
_PAGE_ROWS = 1000

Row = list[str | None]


class Athena:
    def __init__(self, client: Any, workgroup: str) -> None:
        self._client, self._workgroup = client, workgroup
        self._interrupted = threading.Event()
        self._encryption: dict[str, Any] = {}

    @property
    def whereabouts(self) -> tuple[str, str]:
        return self._client.meta.endpoint_url, self._workgroup

    def require_fitting_workgroup(self) -> str:
        """Returns its engine's name."""
        with translated_errors(f"read the workgroup `{self._workgroup}`"):
            workgroup = self._client.get_work_group(WorkGroup=self._workgroup)["WorkGroup"]
        settings = workgroup.get("Configuration", {})
        engine: str = settings.get("EngineVersion", {}).get("EffectiveEngineVersion", "")
        results = settings.get("ResultConfiguration", {})
        enforced = results if settings.get("EnforceWorkGroupConfiguration") else {}
        encryption = results.get("EncryptionConfiguration", {})
        obstacles = {
            "is disabled": workgroup.get("State") == "DISABLED",
            "does not run Athena engine version 3": not re.fullmatch("Athena engine version 3", engine),
            # They hold values of rows, and so belong in the store, where they are removed and erased.
            "keeps query results in a place of its own": enforced.get("OutputLocation")
            or settings.get("ManagedQueryResultsConfiguration", {}).get("Enabled"),
            "encrypts files on the client's side": encryption.get("EncryptionOption") == "CSE_KMS",
        }
        for obstacle in filter(obstacles.get, obstacles):
            raise TerminalError(f"the workgroup `{self._workgroup}` {obstacle}; change that, or use another")
        # Unless the workgroup enforces its own, a request's settings prevail.
        self._encryption = {"EncryptionConfiguration": encryption} if encryption else {}
        return engine

    def run(self, sql: str, results: str) -> str:
        """Run a statement to its end, and give its id. `results` is a folder in S3."""
        if (size := len(sql.encode())) > MOST_BYTES:
            raise TerminalError(
                f"a statement would have {size:,} bytes of SQL, and Athena takes {MOST_BYTES:,}; "
                "give the stage fewer columns, or split it"
            )
        self._interrupted.clear()
        with translated_errors("start a query"):
            query: str = self._client.start_query_execution(
                QueryString=sql,
                # A request that is sent again then starts no second query.
                ClientRequestToken=str(uuid.uuid4()),
                WorkGroup=self._workgroup,
                ResultConfiguration={"OutputLocation": f"{results}/", **self._encryption},
            )["QueryExecutionId"]
        try:
            status = self._last_status(query)
        except BaseException:
            self._stop(query)
            raise
        if status["State"] != "SUCCEEDED":
            raise of_query(query, status)
        return query

    def pages(self, query: str) -> Iterator[list[Row]]:
        """A SELECT's result, without the row of names that comes first."""
        token: dict[str, str] = {}
        skipped = 1
        while True:
            page = self._page(query, MaxResults=_PAGE_ROWS, **token)
            rows = page["ResultSet"]["Rows"]
            yield [[cell.get("VarCharValue") for cell in row["Data"]] for row in rows[skipped:]]
            if not page.get("NextToken"):
                return
            self._pause(0)
            token, skipped = {"NextToken": page["NextToken"]}, max(0, skipped - len(rows))

    def rows_inserted(self, query: str) -> int:
        return int(self._page(query, MaxResults=1).get("UpdateCount", 0))

    def interrupt(self) -> None:
        self._interrupted.set()

    def _last_status(self, query: str) -> dict[str, Any]:
        pause = _FIRST_PAUSE
        while True:
            with translated_errors(f"follow the query {query}"):
                answer = self._client.get_query_execution(QueryExecutionId=query)
            status: dict[str, Any] = answer["QueryExecution"]["Status"]
            if status["State"] in ("SUCCEEDED", "FAILED", "CANCELLED"):
                return status
            if status["State"] not in ("QUEUED", "RUNNING"):
                raise TransientError(f"Athena gives the query {query} a state that is not known")
            self._pause(pause)
            pause = min(pause * _GROWTH, _LONGEST_PAUSE)

    def _pause(self, seconds: float) -> None:
        if self._interrupted.wait(seconds):
            raise StageTimeoutError("the query was interrupted")

    def _page(self, query: str, **arguments: Any) -> Any:
        with translated_errors(f"fetch the result of the query {query}"):
            return self._client.get_query_results(QueryExecutionId=query, **arguments)

    def _stop(self, query: str) -> None:
        """If it runs on for all that, it writes only where no reader looks."""
        with suppress(StageError), translated_errors("stop a query"):
            self._client.stop_query_execution(QueryExecutionId=query)
