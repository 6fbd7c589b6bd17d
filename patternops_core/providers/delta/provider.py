from patternops_core.contracts.provider import Provider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import FolderPath


class Options(Model):
    path: FolderPath | None = None
    """Default: `store` in the home folder."""


PROVIDER = Provider(
    kind="store",
    name="delta",
    summary="Delta Lake tables in a folder",
    factory="patternops_core.providers.delta.store:DeltaStore",
    options=Options,
    requires=("deltalake",),
    install="pip install deltalake",
)
