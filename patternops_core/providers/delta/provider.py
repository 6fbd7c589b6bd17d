import re
from typing import Annotated

from pydantic import AfterValidator

from patternops_core.contracts.provider import StoreProvider
from patternops_core.definition.profile import FolderPath
from patternops_core.toolkit.storage.options import CloudOptions, local_folder, split_url


def _readable(path: str) -> str:
    kind, _, prefix = split_url(path)
    if kind == "sftp":
        raise ValueError(
            "SFTP cannot fence two racing commits; keep the store on a disk, or in S3, GCS or Azure"
        )
    if kind and not re.fullmatch(r"[\w.=/-]*", prefix, re.ASCII):
        raise ValueError("deltalake may misread this; keep the store's path to letters, digits and `_.=/-`")
    return path


class Options(CloudOptions):
    path: Annotated[FolderPath, AfterValidator(_readable)] | None = None
    """Default: `store` in the home folder."""


PROVIDER = StoreProvider(
    name="delta",
    summary="Delta Lake tables in a folder, or in S3, GCS or Azure",
    tested_on="A disk, MinIO",
    emulated="Azure on Azurite; GCS on the tests' own server over MinIO",
    factory="patternops_core.providers.delta.store:DeltaStore",
    options=Options,
    locator="patternops_core.toolkit.locations:of_delta_table",
    side_by_side=True,
    is_shared=lambda options: bool(split_url(str(options.get("path")))[0]),
    local_paths=local_folder,
    requires=("deltalake",),
    install="pip install deltalake",
)
