"""What a profile says about remote folders. DAG parsing imports this, so it imports no client."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from patternops_core.definition.model import Model
from patternops_core.definition.profile import DiskPath

_KINDS = {"s3": "s3", "gs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure", "sftp": "sftp"}


def _endpoint(text: str) -> str:
    if not re.fullmatch(r"(https?://)?([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?", text):
        raise ValueError("write a host and perhaps a port, like `host.internal:9000`, with no keys or path")
    return (text if "://" in text else f"https://{text}").rstrip("/")


def _account_endpoint(text: str) -> str:
    """Allow an account's name after the host, where an emulator has it."""
    found = re.fullmatch(r"(.*[^/])(/[a-z0-9]+)/?", text)
    return _endpoint(found[1]) + found[2] if found else _endpoint(text)


def _lines(given: Any) -> Any:
    return [line.strip() for line in given.strip().splitlines()] if isinstance(given, str) else given


Endpoint = Annotated[str, AfterValidator(_endpoint)]
# One with a line end would be refused as a header, in a message that quotes it.
_Key = Annotated[str, Field(pattern=r"^[ -~]+$")]


class S3Options(Model):
    """What is left out comes from AWS's standard variables, files and roles."""

    endpoint: Endpoint | None = None
    """A host and port, reached over TLS unless it starts with `http://`. Default: AWS's variables, or AWS."""
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    """The AWS region, which for a store must be the bucket's. Default: AWS's variables and files."""
    access_key: _Key | None = Field(default=None, repr=False)
    """The access key's id. Default: AWS's variables, shared files or a role."""
    secret_key: _Key | None = Field(default=None, repr=False)
    """The secret that goes with `access_key`."""
    session_token: _Key | None = Field(default=None, repr=False)
    """The token of temporary keys, which are not renewed."""
    ca_file: DiskPath | None = None
    """A PEM file with the authorities that sign the server's certificate. Default: `AWS_CA_BUNDLE`."""


class GcsOptions(Model):
    """Without a key, Google's application default credentials are used."""

    key: str | None = Field(default=None, repr=False)
    """The text of a service account's JSON key file. From Airflow: `${orchestrator:NAME:keyfile_dict}`."""
    endpoint: Endpoint | None = None
    """A private endpoint that serves the XML API, over TLS unless this starts with `http://`."""


class AzureOptions(Model):
    """What is left out comes from Azure's standard variables, `az login` or a managed identity."""

    account: Annotated[str, Field(pattern=r"^[a-z0-9]+$")] | None = None
    """The storage account, for a path that does not name it. Default: `AZURE_STORAGE_ACCOUNT`."""
    account_key: _Key | None = Field(default=None, repr=False)
    """One of the account's two access keys. Default: `AZURE_STORAGE_KEY`."""
    sas_token: _Key | None = Field(default=None, repr=False)
    """A shared access signature, which is not renewed. Default: `AZURE_STORAGE_SAS_TOKEN`."""
    connection_string: _Key | None = Field(default=None, repr=False)
    """The account with its key or signature. Default: `AZURE_STORAGE_CONNECTION_STRING`."""
    tenant_id: _Key | None = None
    """A service principal's directory."""
    client_id: _Key | None = None
    """A service principal or, alone, a user-assigned managed identity."""
    client_secret: _Key | None = Field(default=None, repr=False)
    """The service principal's secret."""
    endpoint: Annotated[str, AfterValidator(_account_endpoint)] | None = None
    """For a national cloud, or Azurite 3.37 or later. TLS is used unless this starts with `http://`."""


class SftpOptions(Model):
    """Without a password or a private key, the SSH agent and the keys in `~/.ssh` are tried."""

    user: str | None = None
    """Who logs in, for a path that does not say."""
    password: str | None = Field(default=None, repr=False)
    """The user's password."""
    private_key: str | None = Field(default=None, repr=False)
    """The text of an Ed25519, ECDSA or RSA key. Default, without a password: the SSH agent and `~/.ssh`."""
    passphrase: str | None = Field(default=None, repr=False)
    """What the private key is encrypted with."""
    host_key: Annotated[tuple[str, ...], BeforeValidator(_lines)] = ()
    """The server's public key or its `SHA256:` fingerprint, or a list of them."""
    known_hosts: DiskPath | None = None
    """The file of trusted host keys, without `host_key`. Default: `~/.ssh/known_hosts`.

    Its wildcards and certificate authorities are not understood.
    """


class CloudOptions(Model):
    s3: S3Options = Field(default_factory=S3Options)
    """How to reach an `s3://` path."""
    gcs: GcsOptions = Field(default_factory=GcsOptions)
    """How to reach a `gs://` path."""
    azure: AzureOptions = Field(default_factory=AzureOptions)
    """How to reach an `az://` or `abfss://` path."""


class RemoteOptions(CloudOptions):
    sftp: SftpOptions = Field(default_factory=SftpOptions)
    """How to reach an `sftp://` path."""


def split_url(path: str) -> tuple[str | None, str, str]:
    """Give a remote path's kind, its scheme with its bucket or server, and the rest. A disk has no kind."""
    scheme, separator, address = path.partition("://")
    root, _, prefix = address.partition("/")
    return _KINDS.get(scheme) if separator else None, f"{scheme}://{root}", prefix


def azure_address(
    url: str, account: str | None, connection: str | None
) -> tuple[str, str | None, dict[str, str]]:
    """Give a container's name, its account, and the fields of the connection string that applies."""
    container, _, host = url.partition("://")[2].partition("@")
    account = host.partition(".")[0] or account
    pairs = (connection or os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")).split(";")
    fields = {key.strip().lower(): value for key, _, value in (pair.partition("=") for pair in pairs)}
    in_endpoint = re.match(r"https://([a-z0-9]+)\.blob\.", fields.get("blobendpoint", ""))
    its_own = fields.get("accountname") or (in_endpoint[1] if in_endpoint else None)
    if account and its_own and account != its_own:  # Its endpoint would lead to another account's container.
        return container, account, {}
    variable = os.environ.get("AZURE_STORAGE_ACCOUNT") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    return container, account or its_own or variable, fields


def local_folder(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the option `path`, unless it is absent or remote."""
    path = options.get("path")
    return {"path": path} if path and not split_url(path)[0] else {}
