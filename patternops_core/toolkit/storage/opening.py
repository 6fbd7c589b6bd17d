"""Picks the kind of folder for a path in the profile."""

from importlib.util import find_spec

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage.folder import Folder
from patternops_core.toolkit.storage.local import LocalFolder
from patternops_core.toolkit.storage.options import S3_SCHEME, S3Options


def open_folder(path: str, options: S3Options, site: Site) -> Folder:
    if not path.startswith(S3_SCHEME):
        return LocalFolder(site.folder(path))
    if not all(map(find_spec, ("botocore", "fsspec", "obstore"))):
        raise TerminalError("an `s3://` path needs the `s3` extra; run: pip install 'patternops[s3]'")
    from patternops_core.toolkit.storage.objects import ObjectFolder
    from patternops_core.toolkit.storage.s3 import S3Bucket

    name, _, prefix = path.removeprefix(S3_SCHEME).partition("/")
    return ObjectFolder(S3Bucket(name, options, site), prefix)
