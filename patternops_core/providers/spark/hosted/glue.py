"""An interactive session of Glue for each attempt."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from patternops_core.contracts.errors import StageError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.spark.hosted.engine import HostedEngine
from patternops_core.providers.spark.hosted.gateway import Gateway, Grant, renewing
from patternops_core.providers.spark.hosted.provider import GlueOptions
from patternops_core.providers.spark.settings import PROTECTIVE
from patternops_core.toolkit.aws.clients import Refusals, open_client, shortened

_translated = Refusals(
    keys="`role`, `version`, `worker_type`, `region`",
    crowded={
        "ResourceNumberLimitExceededException": "Glue has as many sessions or workers as its quota allows"
    },
    quotable=True,
).translated


class GlueEngine(HostedEngine):
    def __init__(self, options: GlueOptions, site: Site) -> None:
        super().__init__(f"Glue {options.version}", options.config, options.ca_file, site)
        self._options = options
        self._client = open_client("glue", options.endpoint, options, site)

    @contextmanager
    def gateway(self) -> Iterator[Gateway]:
        session = f"patternops-{uuid.uuid4()}"
        try:
            self._create(session)
            self._wait_until(lambda: self._is_ready(session))
            yield renewing(lambda: self._grant(session), {})
        finally:
            with suppress(StageError), _translated("end the session"):  # Else its idle timeout ends it.
                self._client.delete_session(Id=session)

    def _create(self, session: str) -> None:
        options = self._options
        settings = " --conf ".join(f"{key}={value}" for key, value in (PROTECTIVE | options.config).items())
        # It exists already if the request was sent again because its answer was lost.
        with _translated("start a session of Glue"), suppress(self._client.exceptions.AlreadyExistsException):
            self._client.create_session(
                Id=session,
                Role=options.role,
                Command={"Name": "glueetl"},
                SessionType="SPARK_CONNECT",
                GlueVersion=options.version,
                WorkerType=options.worker_type,
                NumberOfWorkers=options.workers,
                IdleTimeout=options.idle_minutes,
                DefaultArguments={"--conf": settings},
            )

    def _is_ready(self, session: str) -> bool:
        with _translated(f"follow Glue's session {session}"):
            facts = self._client.get_session(Id=session)["Session"]
        if facts["Status"] in ("FAILED", "TIMEOUT", "STOPPING", "STOPPED"):
            why = shortened(facts.get("ErrorMessage") or facts["Status"])
            raise TransientError(f"Glue's session {session} ended before it was ready: {why}")
        return bool(facts["Status"] == "READY")

    def _grant(self, session: str) -> Grant:
        with _translated(f"reach Glue's session {session}"):
            answer = self._client.get_session_endpoint(SessionId=session)["SparkConnect"]
        return Grant(answer["Url"], answer["AuthToken"], answer["AuthTokenExpirationTime"])
