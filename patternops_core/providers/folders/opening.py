"""Picks the kind of folder for a path in the profile."""

from importlib.util import find_spec

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.folders.folder import Folder
from patternops_core.providers.folders.local import LocalFolder
from patternops_core.providers.folders.options import S3_SCHEME, S3Options


def open_folder(path: str, options: S3Options, site: Site) -> Folder:
    if not path.startswith(S3_SCHEME):
        return LocalFolder(site.folder(path))
    if not (find_spec("botocore") and find_spec("fsspec")):
        raise TerminalError("an `s3://` path needs the `s3` extra; run: pip install 'patternops[s3]'")
    from patternops_core.providers.folders.bucket import Bucket
    from patternops_core.providers.folders.s3 import S3Folder

    name, _, prefix = path.removeprefix(S3_SCHEME).partition("/")
    return S3Folder(Bucket(name, options, site), prefix)
