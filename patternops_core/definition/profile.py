"""The profile file, `patternops.yaml`, where all technology lives."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from patternops_core.definition.model import Model
from patternops_core.definition.patterns import Pattern
from patternops_core.definition.pipeline import FORMAT_VERSION
from patternops_core.definition.scalars import (
    NAME_PATTERN,
    CodeReference,
    Duration,
    Labels,
    Name,
    Names,
)
from patternops_core.definition.scaling import Scaling

DEFAULT_HOME = ".patternops"
PROFILE_FILE = "patternops.yaml"
MAX_SAMPLE_ROWS = 20
IN_PROCESS = "in_process"
REFERENCE = re.compile(r"\$\{(env|file|orchestrator):([^{}]+)\}")
_REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|dbfs:/")
_SIGNED = re.compile(r"[?&]sig=")
_BUCKET = r"[A-Za-z0-9][\w.-]*"
_AZURE = (
    r"[a-z0-9][a-z0-9-]*(@[a-z0-9]+\.(dfs|blob)\.core\.windows\.net)?",
    "`az://container/prefix` or `abfss://container@account.dfs.core.windows.net/prefix`, "
    "with any keys under `azure`",
)
_REMOTE_FOLDERS = {
    "s3": (_BUCKET, "`s3://bucket/prefix`, with any keys and endpoint under `s3`"),
    "gs": (_BUCKET, "`gs://bucket/prefix`, with any key under `gcs`"),
    **dict.fromkeys(("az", "abfs", "abfss"), _AZURE),
    "sftp": (
        r"([\w.%+-]+@)?([\w.-]+|\[[0-9A-Fa-f:]+\])(:([1-5]?[0-9]{1,4}|6[0-5][0-9]{3}))?",
        "`sftp://user@host:22/folder`, with any password under `sftp`",
    ),
}


def check_references(text: str) -> str:
    if "${" in REFERENCE.sub("", text):
        raise ValueError("a reference is `${env:NAME}`, `${file:PATH}` or `${orchestrator:NAME}`")
    return text


def _only_a_reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError("keep the key out of this file; write `${env:NAME}` or `${file:PATH}` instead")
    return text


def _on_disk(text: str) -> str:
    if _REMOTE.match(text):
        raise ValueError("remote storage is not supported here; use a local or mounted path")
    return text


def _folder(text: str) -> str:
    scheme, separator, address = text.partition("://")
    if separator and scheme in _REMOTE_FOLDERS:
        root, example = _REMOTE_FOLDERS[scheme]
        if not re.match(f"({root})(/|$)", address) or ".." in text.split("/") or _SIGNED.search(text):
            raise ValueError(f"write it like {example}")
    elif _REMOTE.match(text):
        raise ValueError(
            "this kind of storage is not supported; use `s3://`, `gs://`, `az://`, `abfss://`, `sftp://`, "
            "or a local or mounted folder"
        )
    return text


Setting = Annotated[str, Field(min_length=1), AfterValidator(check_references)]
"""Text that may hold references, which are resolved when a stage runs."""
DiskPath = Annotated[str, Field(min_length=1), AfterValidator(_on_disk)]
"""Absolute, or relative to the project's root."""
FolderPath = Annotated[str, Field(min_length=1), AfterValidator(_folder)]
"""As a DiskPath, or a URL like `s3://bucket/prefix` in S3, GCS or Azure, or on an SFTP server."""


def _dataset(text: str) -> str:
    if not re.fullmatch(rf"{NAME_PATTERN}\.{NAME_PATTERN}", text) or text.endswith("__quarantine"):
        raise ValueError("write a dataset as `pipeline.stage`; a quarantine cannot be subscribed to")
    return text


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Datasets = Annotated[tuple[Annotated[str, AfterValidator(_dataset)], ...], _ONE_OR_MANY]


EventKind = Literal["started", "completed", "failed", "warning", "decision", "superseded"]


class ProviderChoice(Model):
    """A provider's `type`. The other keys are that provider's own options."""

    model_config = ConfigDict(extra="allow")
    shorthand = "type"

    type: Name
    """The provider. Its own options go beside this key."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Connection(ProviderChoice):
    """A place that pipelines read from or publish to."""

    cleared: Names = ()
    """The classes of column that may be published here."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many stages may use it at once, under an orchestrator. `patternops run` does not count others."""


class PolicyChoice(ProviderChoice):
    """Rules that every batch must pass, besides the built-in ones."""

    name: Name | None = None
    """What messages call it. Default: its type, numbered if there are several."""


class Scrub(ProviderChoice):
    """What finds personal data for the mask `scrub`."""

    type: Name = "builtin"
    """`builtin`, `presidio`, or another package's scrubber."""
    patterns: dict[Name, Pattern] = {}
    """More kinds, each with an RE2 expression. What `employee_id` finds becomes `[EMPLOYEE_ID]`."""


class Network(ProviderChoice):
    """What carries the agents' messages: `in_process`, or a broker."""

    cleared: Names = ()
    """The classes of column that may be sent to the broker. No agent can be cleared for more."""
    records: Datasets = ()
    """Datasets to send for other programs, besides those that this profile's agents subscribe to."""


class Agent(Model):
    """A function that `patternops agents run` calls with each message that it subscribes to."""

    shorthand = "use"

    use: str
    """`drift_monitor`, or `module:function`."""
    events: Annotated[tuple[EventKind, ...], _ONE_OR_MANY] = ()
    """The events that it gets: `started`, `completed`, `failed`, `warning`, `decision` or `superseded`."""
    pipelines: Names = ()
    """Only these pipelines' events and findings. Default: all."""
    records: Datasets = ()
    """The datasets whose new and changed rows it is given, each as `pipeline.stage`."""
    findings: Names = ()
    """The agents whose findings it is given. `patternops` reports other agents' failures under `continue`."""
    cleared: Names = ()
    """The classes of column that it may see."""
    start: Literal["earliest", "latest"] = "earliest"
    """Whether a new subscription begins with all that there is, or only with what comes next."""
    timeout: Duration = "1m"
    """How long it may take over one message. A call that times out is abandoned, but cannot be stopped."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a message is tried again after a transient error or a timeout."""
    on_failure: Literal["halt", "continue"] = "halt"
    """`halt` keeps trying the message. `continue` reports it in a finding, and goes on to the next."""
    with_: dict[str, Any] = Field(default={}, alias="with")
    """Further keyword arguments for the function. They may hold references."""


class WorkerZone(Model):
    """Workers that reach the same places. Its name is the name of their queue."""

    capacity: Annotated[int, Field(ge=1, le=10_000)]
    """How many stages it runs at once."""
    reaches: Names = ()
    """The connections that its workers can use."""
    runs: Names = ()
    """Registered stages. One that any zone lists runs only in zones that do."""
    inbound: bool = True
    """False if its workers only call out."""


class State(Model):
    url: Setting
    """`sqlite:////path/state.db` or, with the `postgres` extra, `postgresql://user:password@host/database`.

    A remote server's certificate is verified, unless the URL gives an `sslmode`.
    """


class Profile(Model):
    production: bool = False
    """Refuses the generated mask key, the default home, and an unstated quarantine limit.

    Denies batches with undeclared personal data.
    """
    home: Annotated[Setting, AfterValidator(_on_disk)] | None = None
    """The folder for data and state, on a disk that lasts. Default `.patternops`.

    `PATTERNOPS_HOME` overrides it.
    """
    shared_disk: bool = False
    """Says that every worker mounts the same home, store and state, with file locks and hard links."""
    cleared_for_defer: Names = ()
    """In production: the classes whose unmasked values other profiles may read, by `--defer` and `diff`."""
    platform: ProviderChoice | None = None
    """A preset that stands for `engine` and `store`: `aws`, `databricks` or `snowflake`."""
    engine: ProviderChoice | None = None
    """What runs the SQL. Default `duckdb`. With `postgres` or `snowflake`, there is no separate `store`."""
    scaling: Scaling | None = None
    store: ProviderChoice | None = None
    """Where datasets are kept. Default: Delta tables in the home folder."""
    state: State | None = None
    """The database that records runs. Default: SQLite in the home folder."""
    mask_key: Annotated[str, AfterValidator(_only_a_reference)] | None = None
    """A reference to the key of the mask `hash`. Default: PATTERNOPS_MASK_KEY, else a generated one."""
    scrub: Scrub | None = None
    connections: dict[Name, Connection] = {}
    """The places that pipelines read from and publish to, by name."""
    zones: dict[Name, WorkerZone] = {}
    """Where an orchestrator's workers are, and what each group of them reaches."""
    projects: dict[Name, ProviderChoice] = {}
    """dbt projects, by the name that `models` or a transform gives as its `project`."""
    policies: tuple[PolicyChoice, ...] = ()
    """Policies, such as Rego rules, that every batch must pass."""
    suites: dict[Name, ProviderChoice] = {}
    """Great Expectations suites, by the name that checks use."""
    telemetry: tuple[ProviderChoice, ...] = ()
    """Sinks, such as alerts. OpenLineage and OpenTelemetry need only their standard variables."""
    agents: dict[Name, Agent] = {}
    """Agents that consume events, records and findings, under `patternops agents run`."""
    agent_network: Network | None = None
    leave_out: Labels = ()
    """The tags of stages to leave out of this profile. Stages that read them are left out too."""
    samples: Annotated[int, Field(ge=0, le=MAX_SAMPLE_ROWS)] = 0
    """How many of a stage's failing rows to show, masked, in `status` and the orchestrator."""
    with_: dict[Name, dict[str, Any]] = Field(default={}, alias="with")
    """Options for `use` stages, such as secrets, by their registered name. They override the pipeline's."""

    @property
    def broker(self) -> Network | None:
        return self.agent_network if self.agent_network and self.agent_network.type != IN_PROCESS else None


class ProfileFile(Model):
    """A PatternOps project's profiles."""

    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    """The version of this file format."""
    default: str | None = None
    """The profile to use when none is asked for. A lone profile needs no `default`."""
    profiles: dict[str, Profile] = {}
    """One for each environment, such as `dev` and `prod`."""
    stages: dict[Name, CodeReference] = {}
    """The project's own `use` stages, each as `module:function`."""
