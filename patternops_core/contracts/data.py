"""The base of values that are stored, or sent between processes."""

from pydantic import BaseModel, ConfigDict


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)
