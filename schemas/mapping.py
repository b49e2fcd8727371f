"""How a user's own columns or fields become a topic's."""

import codecs
import re
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, field_validator

UNMAPPED_HEADER = "purveyor-unmapped"  # on a record in the topic's own form, which the topic's mapping must leave alone
FILE_NAME = "@file"  # stands for a column that holds the file's name without its endings
LOCATION = "@location"  # in a column's name, stands for each of the mapping's `locations`

Cell = Annotated[str, BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given)]
Cells = Annotated[list[Cell], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]


class Lookup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True)

    file: str
    """The second file. A relative path starts from the folder of the file that is being read."""
    on: Annotated[Cells, Field(min_length=1)]
    """The columns whose cells find the row in the second file."""
    to: Cells = []
    """What the second file calls them, if not the same."""
    sheet: str | None = None
    """Its sheet, if it is a workbook."""


class Mapping(BaseModel):
    """A mapping for a file or a topic. A column that is named like a field needs no entry."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True)

    columns: dict[str, Cells] = {}
    """For each field: its column, several columns to join into a text, or a pattern like `{year}-{month}`."""
    computed: dict[str, str] = {}
    """For each new column: an SQL expression over the row, like `"On hand" - "Reserved"`."""
    extract: dict[str, str] = {}
    """For each field: a regular expression whose first group is the part of the cell to read."""
    optional: Cells = []
    """Columns that a file may lack."""
    lookup: Annotated[list[Lookup], BeforeValidator(lambda given: given if isinstance(given, list) else [given])] = []
    """Second files that add their columns to each row."""
    locations: Cells = []
    """The locations of a stock file that has a column for each."""
    constants: dict[str, Cell] = {}
    """For each field: its value in every row."""
    values: dict[str, dict[str, Cell]] = {}
    """For each field: what to read in place of each of these cells, where `*` is any other."""
    multiply: dict[str, FiniteFloat] = {}
    """For each field: a factor for its numbers."""
    sum: Cells = []
    """Fields whose numbers are added up over the rows of a message."""
    drop: dict[str, Cells] = {}
    """For each column: the values whose rows are left out."""
    only: dict[str, Cells] = {}
    """For each column: the only values whose rows are read."""
    drop_retires: bool | None = None
    """Whether a snapshot that is left out retires its item. If unset, where its cell says discontinued or the like."""
    repeats: Literal["add", "last", "separate"] | None = None
    """What a file's rows for one item, location and time are, where no batch, lot or bin column tells them apart."""
    missing: Cells = []
    """Cells and ids that mean "unknown"."""
    lead_time_unit: Literal["days", "weeks", "months"] = "weeks"
    """The unit that `lead_time` is given in."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the numbers do not show it."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, where the dates do not show it."""
    date_format: str | None = None
    """A strptime format, for dates that are not otherwise understood."""
    timezone: str = "UTC"
    """The zone of times that name none, like Europe/Rome."""
    encoding: str | None = None
    """That of text files which are not in UTF-8, UTF-16 or Windows-1252."""
    sheet: str | None = None
    """The sheet of a workbook, where several have the columns."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except (KeyError, OSError):
            raise ValueError(f"there is no time zone {name!r}; write one like Europe/Rome") from None

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}; write one like cp1251") from None

    @field_validator("extract")
    @classmethod
    def _are_patterns(cls, patterns: dict[str, str]) -> dict[str, str]:
        import polars as pl

        for name, pattern in patterns.items():
            try:
                re.compile(pattern)
                pl.Series([""]).str.contains(pattern)
            except (re.error, pl.exceptions.PolarsError):
                raise ValueError(f"{name}: {pattern} is not a regular expression without look-around") from None
        return patterns

    def at_location(self, location: str) -> "Mapping":
        """For one of `locations`. Unless the mapping says otherwise, its stock is in the column of that name."""

        def placed(text: str) -> str:
            return text.replace(LOCATION, location)

        usual = {} if "national_inv" in self.computed else {"national_inv": [LOCATION]}
        changes = {
            "locations": [],
            "columns": {name: list(map(placed, own)) for name, own in (usual | self.columns).items()},
            "computed": {name: placed(text) for name, text in self.computed.items()},
            "optional": list(map(placed, self.optional)),
            "constants": self.constants | {"location": self.values.get("location", {}).get(location, location)},
        }
        return self.model_copy(update=changes)

    def notation(self) -> "Mapping":
        """The settings that hold for any topic's file from the same system."""
        general = {"missing", "lead_time_unit", "decimal", "date_order", "date_format", "timezone", "encoding"}
        return Mapping(**self.model_dump(include=general))
