"""The kinds of value that messages are made of, each with its rules."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from purveyor.schemas import limits


def _in_utc(time: datetime) -> datetime:
    first, last = limits.YEARS
    if not first <= time.year < last:
        raise ValueError(f"the year should be from {first} to {last - 1}; write times as ISO 8601, like 2026-03-31")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


Id = Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH)]
Label = Annotated[str, Field(max_length=limits.ID_LENGTH)]
Text = Annotated[str, Field(max_length=limits.TEXT_LENGTH)]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Number = Annotated[float, Field(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE, allow_inf_nan=False)]
Amount = Annotated[float, Field(ge=0, le=limits.MAGNITUDE, allow_inf_nan=False)]
Ids = Annotated[list[Id], Field(max_length=limits.LIST_LENGTH)]
Labels = Annotated[list[Label], Field(max_length=limits.LIST_LENGTH)]
K = Annotated[int, Field(ge=1, le=limits.K)]
