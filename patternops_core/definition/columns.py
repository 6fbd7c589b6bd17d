"""A stage's `columns` and `checks`. Docstrings here become the hints that editors show."""

from typing import Annotated, Literal

from pydantic import Field

from patternops_core.definition.fields import mask_of_fields
from patternops_core.definition.model import Model
from patternops_core.definition.scalars import (
    Duration,
    Name,
    Names,
    Text,
    TypeName,
)

NO_CLASS = "none"
Count = Annotated[int, Field(ge=0, le=10**18)]
Mask = Literal["hash", "redact", "partial", "scrub", "drop"]
OnFail = Literal["quarantine", "warn", "halt"]


class JsonField(Model):
    """Protects the values at one place in a `json` column."""

    class_: Name | None = Field(default=None, alias="class")
    """A classification, such as `pii`. SQL that extracts another field does not inherit it."""
    mask: Mask | None = None
    """Applied in place. `drop` removes the key."""


class Column(Model):
    shorthand = "type"

    type: TypeName
    """`text`, `integer`, `decimal(p,s)`, `float`, `boolean`, `date`, `time`, `datetime`, `timestamp`,
    `json` or `binary`."""
    was: Names = ()
    """Its earlier names. Stored values and published tables follow, and sources may still use them."""
    source: Text | None = None
    """Its name in the source, where that differs by more than case, accents, spaces and punctuation."""
    path: Text | None = None
    """Its place in a nested record, such as `customer.email`."""
    description: Text | None = None
    """What the column means."""
    term: Text | None = None
    """The business term."""
    required: bool = False
    """Fails NULL, which every other constraint lets pass."""
    unique: bool = False
    """Fails every copy of a value in the batch. An incremental stage also compares stored rows, unless the
    column has a mask other than `hash`."""
    values: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The values that are allowed."""
    min: Text | None = None
    """The lowest value that is allowed."""
    max: Text | None = None
    """The highest value that is allowed."""
    pattern: Text | None = None
    """An RE2 regular expression to search for. Anchor it to match the whole value."""
    min_length: Count | None = None
    """The fewest characters."""
    max_length: Count | None = None
    """The most characters."""
    class_: Name | None = Field(default=None, alias="class")
    """A classification, such as `pii`. It follows the column through SQL. `none` says that it has none."""
    mask: Mask | None = None
    """Applied after the checks, and before anything is stored."""
    fields: dict[str, JsonField] = {}
    """For `json`: masks and classes by path, such as `*.gift.to`. `*` is every item of a list."""

    @property
    def masking(self) -> str | None:
        """Its own mask, or those of its fields."""
        return self.mask or mask_of_fields(
            {path: each.mask for path, each in self.fields.items() if each.mask}
        )

    @property
    def is_protected(self) -> bool:
        return bool(self.mask or self.fields or self.class_ not in (None, NO_CLASS))


class References(Model):
    column: Name
    """This stage's column."""
    in_: str = Field(alias="in")
    """`stage.column`, or `pipeline.stage.column`."""


class RowCount(Model):
    min: Count | None = None
    """The fewest rows."""
    max: Count | None = None
    """The most rows."""


class Freshness(Model):
    column: Name
    """A date or a timestamp."""
    within: Duration
    """How old its newest value may be, such as `2d`."""


class Check(Model):
    shorthand = "expect"

    expect: Text | None = None
    """A SQL predicate that every row must meet, with no subquery or aggregate."""
    unique: Names = ()
    """Columns whose values occur together only once, in the batch and in earlier increments."""
    references: References | None = None
    """Each value must be in a column of another dataset. Hashes are compared if it is hashed."""
    row_count: RowCount | None = None
    """Bounds on the number of rows that pass."""
    freshness: Freshness | None = None
    """At least one row that passes must be recent."""
    suite: Name | None = None
    """An outside suite that the profile binds. Each of its expectations becomes a check."""
    on_fail: OnFail | None = None
    """Default `quarantine` for row checks, `halt` for batch checks."""
    nulls: Literal["pass", "fail"] | None = None
    """By default NULL fails `expect`, and passes `unique` and `references`."""

    @property
    def judges_batch(self) -> bool:
        return self.row_count is not None or self.freshness is not None

    @property
    def row_sql(self) -> dict[str, str]:
        """The SQL that it evaluates on each row, by key."""
        return {} if self.expect is None else {"expect": self.expect}

    @property
    def action(self) -> OnFail:
        return self.on_fail or ("halt" if self.judges_batch else "quarantine")
