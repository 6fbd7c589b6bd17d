"""An S3 bucket: how to reach it, and what its failures mean.

botocore finds the endpoint and the credentials, since `obstore` reads neither AWS's files nor all its roles.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from botocore import exceptions
from botocore.config import Config
from obstore.store import S3Store

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage import requests
from patternops_core.toolkit.storage.credentials import OF_THE_NETWORK, open_session
from patternops_core.toolkit.storage.options import S3Options

_AWS_ITSELF = re.compile(r"https://s3([.-][a-z0-9-]+)?\.amazonaws\.com")

_WRONG_KEYS = "the keys were refused; check `s3.access_key`, `s3.secret_key` and `s3.session_token`"
_WRONG_REGION = "the bucket is in another region; set `s3.region`"
_LASTING = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch"), _WRONG_KEYS),
    **dict.fromkeys(("InvalidToken", "InvalidTokenId"), _WRONG_KEYS),
    **dict.fromkeys(("PermanentRedirect", "AuthorizationHeaderMalformed"), _WRONG_REGION),
    "AccessDenied": requests.DENIED,
    "NoSuchBucket": requests.NO_BUCKET,
    "InvalidObjectState": "the object is archived; restore it first",
    "RequestTimeTooSkewed": "this machine's clock is off; set it",
    "NotImplemented": "the server lacks a feature that is needed, such as conditional writes; upgrade it",
}
_PASSING = {
    **dict.fromkeys(("PreconditionFailed", "InvalidRange"), requests.CHANGED),
    "NoSuchKey": requests.REMOVED,
    "NoSuchUpload": "the server no longer knows the upload",
    "ExpiredToken": "the session token has expired",
    "RequestTimeout": "the server gave up waiting for the request",
}
_NO_TLS = (
    "for a private authority set `s3.ca_file`, "
    "and for a server without TLS start `s3.endpoint` with `http://`"
)
_FAILURES = requests.Failures("s3", _LASTING, _PASSING, _NO_TLS)


class S3Bucket:
    largest_copy = 5 * 10**9

    def __init__(self, name: str, options: S3Options, site: Site) -> None:
        if bool(options.access_key) != bool(options.secret_key):
            raise TerminalError("`s3.access_key` and `s3.secret_key` go together; give both, or neither")
        if options.session_token and not options.access_key:
            raise TerminalError("`s3.session_token` needs `s3.access_key` and `s3.secret_key`; give them too")
        self.url = f"s3://{name}"
        self._name, self._options = name, options
        self._session = open_session(options, site, "s3.")
        self._opening = threading.Lock()  # Threads may share a client, but not the making of one.

    def store(self) -> S3Store:
        with self._opening, self._translated("reach"):
            self._keys()  # Inside a request, a failure to get them would come back as mere text.
            return self._store

    def storage_options(self) -> dict[str, str]:
        """Give the same server and identity to another library that is built on `object_store`."""
        with self._opening, self._translated("reach"):
            server, keys = self._client.meta, self._keys()
        options = _checksums() | requests.log_options(server.endpoint_url)
        options |= {
            "aws_region": server.region_name,
            "aws_access_key_id": keys["access_key_id"],
            "aws_secret_access_key": keys["secret_access_key"],
            "aws_allow_http": str(server.endpoint_url.startswith("http://")).lower(),
            "aws_conditional_put": "etag",
        }
        # Left unsaid, it would be taken from the environment, and joined to keys that it is not for.
        if keys["token"] or "AWS_SESSION_TOKEN" in os.environ:
            options["aws_session_token"] = keys["token"] or ""
        if not _AWS_ITSELF.fullmatch(server.endpoint_url):
            # Without the second, the variable of that name would come before the profile.
            options["aws_endpoint_url"] = options["aws_endpoint_url_s3"] = server.endpoint_url
        if ca_file := self._session.get_config_variable("ca_bundle"):
            options["certificate_path"] = ca_file
        return options

    def explain(self, doing: str, message: str) -> StageError | None:
        if "redirect without LOCATION" in message:
            return TerminalError(f"cannot {doing}: {_WRONG_REGION}")
        return _FAILURES.explain(doing, message)

    def is_absent(self, message: str) -> bool:
        return "<Code>NoSuchKey</Code>" in message

    def remove_marker(self, key: str) -> None:
        with self._translated("remove a folder in"):
            self._client.delete_object(Bucket=self._name, Key=f"{key}/")

    def region(self) -> str:
        """Ask where the bucket is. AWS tells even those who may not list it."""
        try:
            answer = self._client.head_bucket(Bucket=self._name)
        except exceptions.ClientError as error:
            answer = error.response
        headers = answer["ResponseMetadata"]["HTTPHeaders"]
        return str(headers.get("x-amz-bucket-region") or self._client.meta.region_name)

    @cached_property
    def _store(self) -> S3Store:
        endpoint, region = self._client.meta.endpoint_url, self._client.meta.region_name
        if _AWS_ITSELF.fullmatch(endpoint):  # `obstore` follows no redirect to another region.
            region = self.region()
            endpoint = f"https://s3.{region}.amazonaws.com"
        http: Any = requests.client_options(endpoint)
        if ca_file := self._session.get_config_variable("ca_bundle"):
            http["root_certificate"] = Path(ca_file).read_bytes()
        config: Any = _checksums() | {
            "aws_endpoint_url_s3": endpoint,  # Under any other name, the variable of this one would win.
            "region": region,
            "virtual_hosted_style_request": False,
            "disable_bulk_delete": True,  # Some servers lack it.
        }
        return S3Store(
            self._name,
            config=config,
            client_options=http,
            retry_config={"max_retries": requests.TRIES - 1},
            credential_provider=self._keys,
        )

    @cached_property
    def _client(self) -> Any:
        region = self._options.region or os.environ.get("AWS_REGION")
        retries = {"mode": "standard", "total_max_attempts": requests.TRIES}
        try:
            return self._session.create_client(
                "s3",
                region_name=region or self._session.get_config_variable("region") or "us-east-1",
                endpoint_url=self._options.endpoint,
                config=Config(connect_timeout=requests.CONNECT_SECONDS, read_timeout=15, retries=retries),
            )
        except ValueError:
            raise TerminalError("the S3 endpoint or region is not valid; fix it") from None

    def _keys(self) -> Any:
        """Give the keys for one request. botocore keeps them, and knows when to renew them."""
        if (credentials := self._session.get_credentials()) is None:
            raise exceptions.NoCredentialsError
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token or None,
            "expires_at": datetime.now(UTC),
        }

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        doing = f"{verb} {self.url}"
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = error.response.get("Error", {}).get("Code", "")
            raise _FAILURES.answered(doing, status, code) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            fix = "set `s3.access_key` and `s3.secret_key`, or AWS's standard variables"
            raise TerminalError(f"cannot {doing}: no credentials were found; {fix}") from None
        except exceptions.BotoCoreError as error:
            kind = type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise _FAILURES.untrusted(doing) from None
            if isinstance(error, OF_THE_NETWORK):
                raise TransientError(f"cannot {doing}: the server did not answer ({kind})") from None
            fix = "check the `s3` options and this machine's AWS settings"
            raise TerminalError(f"cannot {doing} ({kind}); {fix}") from None


def _checksums() -> dict[str, str]:
    """Ask for the checksums that a bucket with Object Lock demands, unless AWS's own switch is off."""
    is_off = os.environ.get("AWS_REQUEST_CHECKSUM_CALCULATION", "").lower() == "when_required"
    return {} if is_off else {"aws_checksum_algorithm": "sha256"}
