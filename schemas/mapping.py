"""How a user's own columns or fields become a topic's."""

import codecs
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, FiniteFloat, field_validator

UNMAPPED_HEADER = "purveyor-unmapped"  # on a record in the topic's own form, which the topic's mapping must leave alone
FILE_NAME = "@file"  # stands for a column that holds the file's name without its endings

Cell = Annotated[str, BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given)]
Cells = Annotated[list[Cell], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]


class Mapping(BaseModel):
    """A mapping for a file or a topic. A column that is named like a field needs no entry."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True)

    columns: dict[str, Cells] = {}
    """For each field: its column, several columns to join into a text, or a pattern like `{year}-{month}`."""
    constants: dict[str, Cell] = {}
    """For each field: its value in every row."""
    values: dict[str, dict[str, Cell]] = {}
    """For each field: what to read in place of each of these cells, where `*` is any other."""
    multiply: dict[str, FiniteFloat] = {}
    """For each field: a factor for its numbers."""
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

    def notation(self) -> "Mapping":
        """The settings that hold for any topic's file from the same system."""
        general = {"missing", "lead_time_unit", "decimal", "date_order", "date_format", "timezone", "encoding"}
        return Mapping(**self.model_dump(include=general))
