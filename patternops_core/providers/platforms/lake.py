"""The store of a platform whose engines work on files."""

from collections.abc import Mapping
from typing import Annotated, Any

from patternops_core.definition.model import Model
from patternops_core.definition.scalars import matching


class OverALake(Model):
    path: Annotated[str, matching("s3://.+", "s3://lake/patternops")] | None = None
    """The Delta store in S3, reached with AWS's standard credentials. For others, write `store` instead."""


def store_of(options: Mapping[str, Any], s3: Mapping[str, str]) -> dict[str, Any] | None:
    return {"type": "delta", "path": options["path"], "s3": dict(s3)} if options.get("path") else None
