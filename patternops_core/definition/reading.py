"""The `read` key of an `acquire` stage. Docstrings here become the hints that editors show."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from patternops_core.definition.model import Model
from patternops_core.definition.scalars import Delimiter, Encoding, Text, Texts, Zone

NONE = "none"


def _quote_sign(text: str) -> str:
    if text != NONE and (len(text) != 1 or not text.isascii() or text.isalnum() or not text.isprintable()):
        raise ValueError("""give one character, like "'", or the word `none`""")
    return text


def _header_row(value: object) -> object:
    if value != NONE and not (str(value).isdecimal() and 1 <= int(str(value)) <= 1000):
        raise ValueError("give a number from 1 to 1000, or `none` if the file has no header")
    return value if value == NONE else int(str(value))


QuoteSign = Annotated[str, AfterValidator(_quote_sign)]
HeaderRow = Annotated[
    int | Literal["none"],
    BeforeValidator(_header_row),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1, "maximum": 1000}, {"const": NONE}]}),
]


class Read(Model):
    """Overrides what is detected in files."""

    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "debezium"] | None = None
    """Overrides the file's ending. `debezium` is change events, one in each message or line."""
    encoding: Encoding | None = None
    """Needed for text that is not UTF-8 and has no byte-order mark, such as `cp1252`."""
    delimiter: Delimiter | None = None
    """The character between cells, or `tab`. A comma, semicolon, tab or bar is detected, as is a first line
    like `sep=;`."""
    quote: QuoteSign | None = None
    """The character around cells that hold a delimiter or a line end, or `none`. Default: a double quote,
    unless the first rows show another."""
    escape: QuoteSign | None = None
    """The character before a quote that is part of a value. With `none`, such a quote is doubled."""
    header_row: HeaderRow | None = None
    """The line or row of the column names, from 1. With `none`, the declared columns are taken in order.
    Default: it is sought in the first 100 rows."""
    first_data_row: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The line or row on which the data starts, where rows of units or remarks lie below the header."""
    footer_rows: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How many rows at the end are no data, such as totals. Blank rows do not count."""
    subtotals: Literal["skip", "keep"] | None = None
    """What becomes of rows labelled `Total`, `Subtotal` or the like, within the table."""
    merged_numbers: Literal["once", "repeat"] | None = None
    """Whether a number in a merged cell is in its first row only, as an amount, or in each, as a year."""
    sheet: Text | None = None
    """A workbook's sheet by name, or several by a pattern such as `"*"`. Default: the one visible sheet that
    has the declared columns."""
    member: Annotated[Text, Field(pattern=r"[^./]")] | None = None
    """The files to read in a zip, by a name or a pattern. Default: all that have a known ending."""
    records: Text | None = None
    """The path to the list of records in a JSON document, such as `data.items`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: it is inferred for each column."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in a date like 01/02/2026."""
    nulls: Texts = ()
    """Texts that stand for NULL, besides an empty cell."""
    timezone: Zone = "UTC"
    """The zone of times that name none."""


FILE_KEYS = (
    "encoding",
    "delimiter",
    "quote",
    "escape",
    "header_row",
    "first_data_row",
    "footer_rows",
    "subtotals",
    "merged_numbers",
    "sheet",
    "member",
)
"""Those that say nothing of a table, a topic or an endpoint."""
