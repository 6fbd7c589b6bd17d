"""An Azure Blob Storage container: how to reach it, and what its failures mean."""

import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from obstore.store import AzureStore

from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.toolkit.storage import requests
from patternops_core.toolkit.storage.options import AzureOptions, azure_address

_SIGN_IN = "set `azure.account_key`, `azure.sas_token` or a service principal, or run `az login`"
_FAILURES = requests.Failures(
    "azure",
    lasting={
        **dict.fromkeys(
            ("AuthenticationFailed", "InvalidAuthenticationInfo", "NoAuthenticationInformation"),
            "the credentials were refused or have expired; check the `azure` options",
        ),
        **dict.fromkeys(("AuthorizationFailure", "AuthorizationPermissionMismatch"), requests.DENIED),
        "ContainerNotFound": "there is no such container; create it, or fix `path`",
        "BlobArchived": "the blob is archived; rehydrate it first",
        "BlobImmutableDueToPolicy": "the container's policy forbids changes; use another container",
    },
    passing={
        **dict.fromkeys(("ConditionNotMet", "InvalidRange"), requests.CHANGED),
        "BlobNotFound": requests.REMOVED,
    },
    no_tls="for a server without TLS start `azure.endpoint` with `http://`",
)
_VARIABLES = {
    "account_key": ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"),
    "sas_token": ("AZURE_STORAGE_SAS_TOKEN",),
    "tenant_id": ("AZURE_TENANT_ID",),
    "client_id": ("AZURE_CLIENT_ID",),
    "client_secret": ("AZURE_CLIENT_SECRET",),
    "federated_token_file": ("AZURE_FEDERATED_TOKEN_FILE",),
}
_NEEDS = {
    "access_key": ("account_key",),
    "sas_token": ("sas_token",),
    "client_secret": ("tenant_id", "client_id", "client_secret"),
    "workload_identity": ("tenant_id", "client_id", "federated_token_file"),
}


def choose_credentials(options: AzureOptions, connection: dict[str, str]) -> dict[str, str]:
    """Choose from the profile, else a connection string, Azure's variables, `az login` or the machine."""
    stated = options.model_dump(include=set(_VARIABLES), exclude_none=True)
    found = {key: os.environ[name] for key in _VARIABLES for name in _VARIABLES[key] if os.environ.get(name)}
    in_string = {
        "account_key": connection.get("accountkey"),
        "sas_token": connection.get("sharedaccesssignature"),
    }
    given = stated or {key: value for key, value in in_string.items() if value} or found
    known = found | given
    for kind, keys in _NEEDS.items():
        if given.keys() & set(keys) and known.keys() >= set(keys):
            return {"credential_type": kind} | {key: known[key] for key in keys}
    if "client_secret" in stated:
        raise TerminalError("`azure.client_secret` needs `azure.tenant_id` and `azure.client_id`; add them")
    if "client_id" in known:
        return {"credential_type": "managed_identity", "client_id": known["client_id"]}
    login = Path(os.environ.get("AZURE_CONFIG_DIR") or "~/.azure").expanduser() / "azureProfile.json"
    if login.exists() and shutil.which("az"):
        return {"credential_type": "azure_cli", "use_azure_cli": "true"}
    return {"credential_type": "managed_identity"}


class AzureContainer:
    largest_copy = 0  # Azure may answer a copy before it has ended, and removing the source then aborts it.

    def __init__(self, url: str, options: AzureOptions) -> None:
        self.url = url
        self._name, account, connection = azure_address(url, options.account, options.connection_string)
        if options.connection_string and not connection:
            raise TerminalError(
                f"`azure.connection_string` is for another account than {url}; fix one of them"
            )
        if not account:
            fix = "set `azure.account`, or write `abfss://container@account.dfs.core.windows.net/prefix`"
            raise TerminalError(f"the storage account of {url} is unknown; {fix}")
        self._endpoint = options.endpoint or connection.get("blobendpoint", "").rstrip("/")
        if not self._endpoint and (suffix := connection.get("endpointsuffix")):
            self._endpoint = f"https://{account}.blob.{suffix}"
        self._config = choose_credentials(options, connection) | {"account_name": account}
        if self._endpoint:
            self._config["endpoint"] = self._endpoint

    def store(self) -> AzureStore:
        return self._store

    def storage_options(self) -> dict[str, str]:
        return self._config | requests.log_options(self._endpoint)

    def explain(self, doing: str, message: str) -> StageError | None:
        is_guess = self._config["credential_type"] not in _NEEDS
        if requests.is_lasting_token_failure(message, is_guess=is_guess):
            cause = "no credentials were found" if is_guess else "the service principal was refused"
            return TerminalError(f"cannot {doing}: {cause}; {_SIGN_IN}")
        return _FAILURES.explain(doing, message)

    def is_absent(self, message: str) -> bool:
        return "<Code>BlobNotFound</Code>" in message

    def remove_marker(self, key: str) -> None:
        """Only Spark leaves markers in a store, and it cannot use this one."""

    @cached_property
    def _store(self) -> AzureStore:
        try:
            return AzureStore(
                self._name,
                config=cast(Any, self._config),
                client_options=cast(Any, requests.client_options(self._endpoint)),
                retry_config={"max_retries": requests.TRIES - 1},
            )
        except Exception:  # Its message may quote the key.
            fix = "copy it again from the portal"
            raise TerminalError(f"the key, token or endpoint for {self.url} is malformed; {fix}") from None
