"""A session of EMR Serverless for each attempt."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.spark.hosted.engine import HostedEngine
from patternops_core.providers.spark.hosted.gateway import Gateway, Grant, renewing
from patternops_core.providers.spark.hosted.provider import EmrOptions
from patternops_core.providers.spark.settings import PROTECTIVE
from patternops_core.toolkit.aws.clients import Refusals, open_client, shortened

_ROUTING = {"x-aws-proxy-port": "15002", "x-aws-force-h2": "true"}
_translated = Refusals(
    keys="`application`, `role`, `region`",
    lasting={"ResourceNotFoundException": "it is not there; fix `application` or `region`"},
    crowded={"ServiceQuotaExceededException": "the application has as many sessions as its quota allows"},
    quotable=True,
).translated


class EmrEngine(HostedEngine):
    def __init__(self, options: EmrOptions, site: Site) -> None:
        super().__init__(f"the EMR application {options.application}", options.config, options.ca_file, site)
        self._options = options
        self._client = open_client("emr-serverless", options.endpoint, options, site)
        if not hasattr(self._client, "start_session"):
            raise TerminalError("this botocore knows no sessions of EMR; upgrade it")

    @contextmanager
    def gateway(self) -> Iterator[Gateway]:
        defaults = {"classification": "spark-defaults", "properties": PROTECTIVE | self._options.config}
        session = self._ask(
            "start_session",
            clientToken=str(uuid.uuid4()),  # A request that is sent again then starts no second session.
            name="patternops",
            executionRoleArn=self._options.role,
            idleTimeoutMinutes=self._options.idle_minutes,
            configurationOverrides={"runtimeConfiguration": [defaults]},
        )["sessionId"]
        try:
            self._wait_until(lambda: self._has_started(session))
            yield renewing(lambda: self._grant(session), _ROUTING)
        finally:
            with suppress(StageError):  # Else its idle timeout ends it.
                self._ask("terminate_session", sessionId=session)

    def _has_started(self, session: str) -> bool:
        facts = self._ask("get_session", sessionId=session)["session"]
        if facts["state"] in ("FAILED", "TERMINATING", "TERMINATED"):
            why = shortened(facts.get("stateDetails", ""))
            raise TransientError(f"EMR's session {session} ended before it was ready: {why}")
        return facts["state"] in ("STARTED", "IDLE", "BUSY")

    def _grant(self, session: str) -> Grant:
        answer = self._ask("get_session_endpoint", sessionId=session)
        return Grant(answer["endpoint"], answer["authToken"], answer["authTokenExpiresAt"])

    def _ask(self, operation: str, **arguments: Any) -> Any:
        with _translated(f"{operation.replace('_', ' ')} on {self._what}"):
            return getattr(self._client, operation)(applicationId=self._options.application, **arguments)
