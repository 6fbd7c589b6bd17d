"""A Google Cloud Storage bucket: how to reach it, and what its failures mean."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from obstore.store import GCSStore

from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.toolkit.storage import requests
from patternops_core.toolkit.storage.options import GcsOptions

_SIGN_IN = "set `gcs.key` or GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
_FAILURES = requests.Failures(
    "gcs",
    lasting={
        **dict.fromkeys(
            ("AuthenticationRequired", "InvalidSecurity"), f"the credentials were refused; {_SIGN_IN}"
        ),
        "AccessDenied": requests.DENIED,
        "NoSuchBucket": requests.NO_BUCKET,
        "UserProjectMissing": "a requester-pays bucket is not supported; copy the files to another",
    },
    passing={
        **dict.fromkeys(("PreconditionFailed", "InvalidRange"), requests.CHANGED),
        "NoSuchKey": requests.REMOVED,
    },
    no_tls="for a server without TLS start `gcs.endpoint` with `http://`",
)


def choose_credentials(options: GcsOptions) -> dict[str, str]:
    """Choose as Google's own libraries do. An empty answer stands for the machine's service account."""
    if options.key:
        if _kind(options.key) != "service_account":
            fix = "give the text of its JSON file, as with `${file:key.json}`"
            raise TerminalError(f"`gcs.key` is not a service account's key; {fix}")
        return {"google_service_account_key": options.key}
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
    file = Path(named) if named else gcloud / "application_default_credentials.json"
    if not (named or file.exists()):
        return {}
    try:
        kind = _kind(file.read_text(errors="replace"))
    except OSError as error:
        raise TerminalError(f"cannot read {file} ({error.strerror}); {_SIGN_IN}") from None
    if kind not in ("service_account", "authorized_user"):
        raise TerminalError(
            f"{file} holds neither a service account's key nor a user's login, and federated or impersonated "
            f"credentials are not supported; {_SIGN_IN}"
        )
    return {"google_application_credentials": str(file)}


def _kind(text: str) -> object:
    try:
        return json.loads(text).get("type")
    except (ValueError, AttributeError):
        return None


class GcsBucket:
    largest_copy = 5 * 10**9

    def __init__(self, url: str, options: GcsOptions) -> None:
        self.url, self._endpoint = url, options.endpoint
        self._credentials = choose_credentials(options)
        self._config = self._credentials | ({"google_base_url": self._endpoint} if self._endpoint else {})

    def store(self) -> GCSStore:
        return self._store

    def storage_options(self) -> dict[str, str]:
        return self._config | requests.log_options(self._endpoint)

    def explain(self, doing: str, message: str) -> StageError | None:
        if requests.is_lasting_token_failure(message, is_guess=not self._credentials):
            cause = "the credentials were refused" if self._credentials else "no credentials were found"
            return TerminalError(f"cannot {doing}: {cause}; {_SIGN_IN}")
        return _FAILURES.explain(doing, message)

    def is_absent(self, message: str) -> bool:
        return "<Code>NoSuchKey</Code>" in message

    def remove_marker(self, key: str) -> None:
        """Only Spark leaves markers in a store, and it cannot use this one."""

    @cached_property
    def _store(self) -> GCSStore:
        try:
            return GCSStore(
                self.url.partition("://")[2],
                config=cast(Any, self._config),
                client_options=cast(Any, requests.client_options(self._endpoint)),
                retry_config={"max_retries": requests.TRIES - 1},
            )
        except Exception:  # Its message may quote the key.
            raise TerminalError(f"the credentials for {self.url} are incomplete; {_SIGN_IN}") from None
