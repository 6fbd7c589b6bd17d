"""What a tool is, what it takes, and what it works with."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from patternops_core.contracts.governance import CallTarget, Safety
from patternops_core.definition.limits import MAX_NAME_LENGTH
from patternops_core.definition.problems import UsageError, listed
from patternops_core.definition.scalars import NAME_PATTERN
from patternops_core.mcp.replies import Reply
from patternops_core.runtime.request import MAX_RUN_ID_LENGTH
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.catalog import Catalog
from patternops_core.services.project.definitions import with_stage
from patternops_core.services.runs.run_history import recorded_runs

Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$", max_length=MAX_NAME_LENGTH)]
RunId = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=MAX_RUN_ID_LENGTH)]


@dataclass(frozen=True)
class Call:
    workspace: Workspace
    catalog: Catalog
    report: Callable[[str], None]
    """Tells the caller how far it has come."""

    def target(self, pipeline: str | None, stage: str | None = None, run_id: str | None = None) -> CallTarget:
        """Name a call's target, or raise if the project lacks it. A removed pipeline's runs still count."""
        if pipeline is None:
            return CallTarget()
        if pipeline not in self.catalog.files and not recorded_runs(self.workspace, 1, [pipeline]):
            self.catalog.require(pipeline)
        if stage:
            with_stage([self.catalog.plan(pipeline)], stage)
        if run_id and not recorded_runs(self.workspace, 1, [pipeline], run_id):
            raise UsageError(f"`{pipeline}` has no run of that id; `list_runs` gives its runs")
        return CallTarget(pipeline=pipeline, stage=stage, run_id=run_id)


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, use_attribute_docstrings=True)

    def target(self, call: Call) -> CallTarget:
        """Describe the call's target for the policies and the audit log."""
        given = dict(self)
        return call.target(given.get("pipeline"), given.get("stage"), given.get("run_id"))

    def known_target(self, call: Call) -> CallTarget:
        """Give the part of the target that the project has, for when it lacks the rest."""
        pipeline = dict(self).get("pipeline")
        return CallTarget(pipeline=pipeline if pipeline in call.catalog.files else None)

    @property
    def protected(self) -> list[str]:
        """The values that must not come back in a message."""
        return []


class Paged(Arguments):
    offset: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """For a later page: the `next_offset` of the one before."""
    limit: Annotated[int, Field(ge=1, le=200)] = 25
    """The most items to give."""

    @property
    def span(self) -> slice:
        """The slice of a page and one more item, which tells whether another page follows."""
        return slice(self.offset, self.offset + self.limit + 1)


@dataclass(frozen=True)
class Tool:
    """A function of a Call and its Arguments. Its name, docstring and annotations describe it to clients."""

    function: Callable[[Call, Any], Reply]
    safety: Safety
    reaches_outside: bool = False
    """It may use connections, and not only the project's own store and state."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @property
    def takes(self) -> type[Arguments]:
        model: type[Arguments] = get_type_hints(self.function)["asked"]
        return model

    @property
    def gives(self) -> type[Reply]:
        model: type[Reply] = get_type_hints(self.function)["return"]
        return model

    def read(self, given: dict[str, Any]) -> Arguments:
        """Validate a call's arguments. The error quotes nothing that was given, not even a key."""
        try:
            return self.takes.model_validate(given)
        except ValidationError as error:
            known = self.takes.model_fields
            faults = (
                f"`{each['loc'][0]}`: {each['msg']}"
                if each["loc"] and each["loc"][0] in known
                else f"it takes only {listed(known)}"
                for each in error.errors()
            )
            raise UsageError(
                f"wrong arguments for `{self.name}`: {'; '.join(dict.fromkeys(faults))}"
            ) from None
