"""A fresh place for each test in Azure's emulator, in a stand-in for GCS, or on the SSH server."""

import base64
import hmac
import http.client
import json
import secrets
import shutil
from contextlib import closing, contextmanager
from email.utils import formatdate
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage.opening import open_connection_folder
from patternops_core.toolkit.storage.options import RemoteOptions
from tests.support import s3, services


class Place:
    """`keys` are those of a connection or a store there. `proxy` sees an object store's requests."""

    def __init__(self, path, proxy=None, **options):
        self.keys, self.proxy = {"path": path, **options}, proxy
        self.forward = proxy and proxy.answer

    def changed(self, path=None, **options):
        ((kind, own),) = (each for each in self.keys.items() if each[0] != "path")
        return Place(path or self.keys["path"], self.proxy, **{kind: own | options})

    def folder(self):
        options = RemoteOptions(**{key: value for key, value in self.keys.items() if key != "path"})
        return open_connection_folder(self.keys["path"], options, Site(Path(), Path()))

    def as_connection(self, project):
        s3.write_profile(project, connections={"lake": {"type": "files", **self.keys}})

    def as_store(self, project):
        s3.write_profile(project, store={"type": "delta", **self.keys})


def azure_signature(server, text):
    return base64.b64encode(
        hmac.digest(base64.b64decode(server["account_key"]), text.encode(), "sha256")
    ).decode()


@contextmanager
def azure():
    server, name = services.running("azure"), f"test-{secrets.token_hex(6)}"
    account, address = server["account"], urlsplit(server["endpoint"]).netloc

    def container(method):
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        listed = "".join(f"{key}:{value}\n" for key, value in headers.items())
        signed = method + "\n" * 12 + f"{listed}/{account}/{account}/{name}\nrestype:container"
        headers["Authorization"] = f"SharedKey {account}:{azure_signature(server, signed)}"
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request(method, f"/{account}/{name}?restype=container", headers=headers)
            assert connection.getresponse().status < 300

    container("PUT")
    with s3.serving(s3.Proxy(address)) as proxy:
        options = {
            "account": account,
            "account_key": server["account_key"],
            "endpoint": f"{proxy.endpoint}/{account}",
        }
        yield Place(f"az://{name}/data", proxy, azure=options)
    container("DELETE")


@cache
def service_account(name="tests"):
    """A key that no cloud knows. A client signs its own tokens with it, and so asks nobody for one."""
    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    fields = {"private_key": text.decode(), "private_key_id": "1", "client_email": f"{name}@example.invalid"}
    return json.dumps({"type": "service_account", **fields}), key.public_key()


def _as_gcs(request):
    """Answer GCS's XML API, which is S3's but for tokens and a few headers. No emulator serves enough of it."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    signed, _, signature = headers.pop("authorization", "").removeprefix("Bearer ").rpartition(".")
    try:
        signature = base64.urlsafe_b64decode(f"{signature}==")
        service_account()[1].verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    except Exception:
        return s3.refusal(401, "AuthenticationRequired")
    headers.pop("if-none-match", None)  # GCS has this condition only for reads.
    if headers.pop("x-goog-if-generation-match", None) == "0":
        headers["if-none-match"] = "*"
    if source := headers.pop("x-goog-copy-source", None):
        headers["x-amz-copy-source"] = source
    path = request.path.replace("%2D", "-")  # MinIO does not decode a bucket's name for its policy.
    is_delete = request.method == "DELETE" and "?" not in path
    if is_delete and s3.Request("HEAD", path, {}, b"", request.upstream).forward()[0] == 404:
        return s3.refusal(404, "NoSuchKey")
    return s3.Request(request.method, path, headers, request.body, request.upstream).forward()


@contextmanager
def gcs():
    server = services.running("s3")
    with closing(s3.Bucket(server)) as bucket, s3.serving(s3.Proxy(server["endpoint"])) as proxy:
        resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        bucket.client.put_bucket_policy(
            Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        )
        proxy.answer = _as_gcs
        yield Place(
            f"gs://{bucket.name}/data", proxy, gcs={"key": service_account()[0], "endpoint": proxy.endpoint}
        )


@contextmanager
def sftp():
    server = services.running("sftp")
    data = Path(server["data"])
    folder = data / "files" / secrets.token_hex(6)
    folder.mkdir()
    shutil.chown(folder, server["user"])
    keys = {"private_key": (data / "user").read_text(), "host_key": (data / "host_ed25519.pub").read_text()}
    place = Place(f"sftp://{server['user']}@127.0.0.1:{server['port']}{folder}", sftp=keys)
    place.disk, place.data, place.port = folder, data, server["port"]
    yield place
    shutil.rmtree(folder)


@pytest.fixture
def place(request):
    with {"azure": azure, "gcs": gcs, "sftp": sftp}[request.param]() as fresh:
        yield fresh


def at(*kinds):
    """Run a test with the fixture `place` in each of these."""
    marks = {"azure": pytest.mark.azure, "gcs": pytest.mark.s3, "sftp": pytest.mark.sftp}
    return pytest.mark.parametrize(
        "place", [pytest.param(each, marks=marks[each]) for each in kinds], indirect=True
    )
