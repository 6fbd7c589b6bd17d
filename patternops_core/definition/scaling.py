"""A profile's `scaling`: the bounds within which each stage is sized."""

import re
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from patternops_core.definition.model import Model
from patternops_core.definition.scalars import Duration, Label, parse_duration

_SIZE = re.compile(r"([0-9]{1,7}(?:\.[0-9]+)?) ?([MGT])(i?)B")
_LEAST_MEGABYTES = 16


def megabytes(text: str) -> int:
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError("write a size, like 512MB or 4GB")
    unit: int = (1024 if found[3] else 1000) ** ("MGT".index(found[2]) + 2)
    return round(float(found[1]) * unit / 1e6)


def _amount(text: str) -> str:
    if megabytes(text) < _LEAST_MEGABYTES:
        raise ValueError(f"give at least {_LEAST_MEGABYTES}MB")
    return text


def _not_zero(text: str) -> str:
    if not parse_duration(text):
        raise ValueError("give a time above zero, like 10m")
    return text


Amount = Annotated[str, AfterValidator(_amount)]
Count = Annotated[int, Field(ge=1, le=1024)]


class AmountRange(Model):
    min: Amount
    """The least, such as `512MB`."""
    max: Amount
    """The most, such as `8GB`."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if megabytes(self.min) > megabytes(self.max):
            raise ValueError("`min` is above `max`; swap them")
        return self


class CountRange(Model):
    min: Count = 1
    """The fewest."""
    max: Count
    """The most."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("`min` is above `max`; swap them")
        return self


class Bounds(Model):
    memory: AmountRange | None = None
    """The engine's memory. On a cluster, that of each executor."""
    threads: CountRange | None = None
    """The engine's threads. On a cluster, the cores of each executor."""
    executors: CountRange | None = None
    """The number of executors, on a Spark cluster only."""
    target: Annotated[Duration, AfterValidator(_not_zero)] = "5m"
    """A stage that takes longer gets more threads, then more executors. A shorter `timeout` replaces it."""

    @property
    def resources(self) -> list[str]:
        return [name for name in ("memory", "threads", "executors") if getattr(self, name)]


class Scaling(Bounds):
    """Sizes each stage by its history, within these bounds."""

    tagged: dict[Label, Bounds] = {}
    """Other bounds for the stages that have a tag, or whose pipeline has. The first that fits counts."""
    pod_overhead: Amount | None = None
    """What a task needs besides its engine's memory. With it, Kubernetes is told the size of each pod."""

    def bounds_for(self, tags: Collection[str]) -> Bounds | None:
        own = next((bounds for tag, bounds in self.tagged.items() if tag in tags), Bounds())
        stated = {
            key: getattr(own if key in own.model_fields_set else self, key) for key in Bounds.model_fields
        }
        bounds = own.model_copy(update=stated)
        return bounds if bounds.resources else None
