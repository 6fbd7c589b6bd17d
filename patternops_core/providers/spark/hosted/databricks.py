"""An all-purpose cluster of Databricks. It is shared, so it is never stopped from here."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.spark.hosted.engine import HostedEngine
from patternops_core.providers.spark.hosted.gateway import Gateway
from patternops_core.providers.spark.hosted.provider import ClusterOptions
from patternops_core.providers.spark.settings import OF_A_SESSION
from patternops_core.toolkit.aws.clients import shortened

_CHANGING = ("Pending", "Restarting", "Resizing", "Terminating")
_REFUSALS = ("UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND", "FAILED_PRECONDITION", "INVALID_")


class ClusterEngine(HostedEngine):
    def __init__(self, options: ClusterOptions, site: Site) -> None:
        super().__init__(f"the Databricks cluster {options.cluster}", options.config, options.ca_file, site)
        self._options = options

    def gateway(self) -> AbstractContextManager[Gateway]:
        options = self._options
        headers = {"authorization": f"Bearer {options.token}", "x-databricks-cluster-id": options.cluster}
        return nullcontext(Gateway(options.host, lambda: headers))

    def _session_settings(self) -> Mapping[str, str]:
        return OF_A_SESSION | self._options.config

    def _is_starting(self, words: str) -> bool:
        """A cluster that has been stopped is started by being asked."""
        if any(f"unexpected state {state}" in words for state in _CHANGING):
            return True
        if "UNAVAILABLE" in words:
            raise TransientError(f"{self._what} cannot be reached; if that lasts, check `host`") from None
        if any(sign in words for sign in _REFUSALS):
            why = shortened(words.replace(self._options.token, "…").split("debug_error_string")[0])
            fix = "check `host`, `token` and `cluster`, and the cluster's access mode"
            raise TerminalError(f"{self._what} refuses the connection ({why}); {fix}") from None
        return False
