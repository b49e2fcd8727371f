"""The fields that a row can fill, each with the rule that its pydantic model gives it."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any

import polars as pl
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from purveyor.schemas import inputs, tables, topics
from purveyor.schemas.fields import Id, Label
from purveyor.schemas.topics import Topic


class Bid(inputs.Message):
    supplier_id: Id | None = None
    supplier_name: Label | None = None
    awarded: bool | None = None


class ProductPart(inputs.Message):
    ingredient_category: Label | None = None  # a column named category is more often the product's own
    item_id: Id | None = None


# A row of these topics may be one part of a message.
PARTS: dict[str, type[inputs.Message]] = {
    topics.EVENTS.name: Bid,
    topics.ORDERS.name: inputs.OrderLine,
    topics.PRODUCTS.name: ProductPart,
}


@dataclass(frozen=True)
class RowField:
    dtype: pl.DataType
    info: FieldInfo
    required: bool
    is_id: bool

    @cached_property
    def rule(self) -> TypeAdapter[list[Any]]:
        """Checks a whole column in one call."""
        annotation: Any = Annotated[self.info.annotation, *self.info.metadata, None]
        return TypeAdapter(list[annotation], config={"coerce_numbers_to_str": True})

    def check(self, values: list[Any]) -> tuple[list[Any], dict[int, str]]:
        """The values as the model reads them. Those that it refuses are None, with a reason by position."""
        try:
            return self.rule.validate_python(values), {}
        except ValidationError as error:
            reasons: dict[int, str] = {}
            for problem in error.errors(include_url=False, include_input=False):
                at, *inside = problem["loc"]
                where = f"at {'.'.join(map(str, inside))}: " if inside else ""
                reasons.setdefault(int(at), where + problem["msg"].removeprefix("Value error, "))
        good = iter(self.rule.validate_python([value for at, value in enumerate(values) if at not in reasons]))
        return [None if at in reasons else next(good) for at in range(len(values))], reasons


def _is_id(name: str) -> bool:
    return name.endswith("_id") or name in (
        "sku",
        "location",
        "same_as",
        "invited",
        "participants",
        "winners",
        "fulfilled",
    )


def _fields(model: type[BaseModel], prefix: str = "", optional: bool = False) -> dict[str, RowField]:
    return {
        prefix + name: RowField(tables.schema(model)[name], info, info.is_required() and not optional, _is_id(name))
        for name, info in model.model_fields.items()
    }


@cache
def row_fields(topic: Topic[inputs.Message]) -> dict[str, RowField]:
    fields = _fields(topic.message)
    if topic.name in PARTS:
        fields |= _fields(PARTS[topic.name], optional=True)
    if topic is topics.EVENTS:
        fields |= _fields(inputs.Requirements, prefix="requirements.")
    return fields


def stand_in(topic: Topic[inputs.Message], name: str) -> str | None:
    """The field that a required one is made from where the row does not have it."""
    if name == "supplier_id":
        return "name" if topic is topics.SUPPLIERS else "supplier_name"
    return "item_id" if name == "lines" else None
