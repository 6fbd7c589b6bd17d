"""Picks the kind of folder for a path in the profile."""

from importlib.util import find_spec

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage.folder import ConnectionFolder, Folder
from patternops_core.toolkit.storage.local import LocalFolder
from patternops_core.toolkit.storage.options import CloudOptions, RemoteOptions, split_url

_PACKAGES = {
    "s3": ("botocore", "fsspec", "obstore"),
    "gcs": ("fsspec", "obstore"),
    "azure": ("fsspec", "obstore"),
    "sftp": ("fsspec", "paramiko"),
}


def open_folder(path: str, options: CloudOptions, site: Site) -> Folder:
    """Open a folder on a disk or in object storage. No request is made yet."""
    kind, root, prefix = split_url(path)
    if not kind:
        return LocalFolder(site.folder(path))
    _require_extra(kind)
    from patternops_core.toolkit.storage.azure import AzureContainer
    from patternops_core.toolkit.storage.gcs import GcsBucket
    from patternops_core.toolkit.storage.objects import ObjectFolder

    if kind == "gcs":
        return ObjectFolder(GcsBucket(root, options.gcs), prefix)
    if kind == "azure":
        return ObjectFolder(AzureContainer(root, options.azure), prefix)
    from patternops_core.toolkit.storage.s3 import S3Bucket

    return ObjectFolder(S3Bucket(root.partition("://")[2], options.s3, site), prefix)


def open_connection_folder(path: str, options: RemoteOptions, site: Site) -> ConnectionFolder:
    """Open any such folder, or one on an SFTP server."""
    kind, root, prefix = split_url(path)
    if kind != "sftp":
        return open_folder(path, options, site)
    _require_extra(kind)
    from patternops_core.toolkit.storage.sftp import SftpFolder
    from patternops_core.toolkit.storage.ssh import SshServer

    return SftpFolder(SshServer(root, options.sftp, site), prefix)


def _require_extra(kind: str) -> None:
    if not all(map(find_spec, _PACKAGES[kind])):
        raise TerminalError(f"this path needs the `{kind}` extra; run: pip install 'patternops[{kind}]'")
