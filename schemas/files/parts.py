"""Rows per bid become events, rows per line become orders, and rows per ingredient become products."""

from collections.abc import Sequence

import polars as pl

from purveyor.schemas import limits, topics
from purveyor.schemas.files.fields import row_fields
from purveyor.schemas.inputs import Message, OrderLine, Requirements
from purveyor.schemas.topics import Topic

ROW = "@row"
BID = ["@bidder", "@name", "@awarded"]  # of an event's row; `gathered` makes lists of them
_SETS = ("invited", "participants", "winners", "fulfilled", "supplier_names")


def filled_columns(rows: pl.DataFrame) -> list[str]:
    """Those with a value. Most have none, and polars gives such a column no memory until it is taken out."""
    return [name for name, nulls in rows.null_count().row(0, named=True).items() if nulls < len(rows)]


def firm_id(name: pl.Expr) -> pl.Expr:
    """A firm's id from its name alone, so that it is the same in every file and message."""
    letters = name.str.normalize("NFKC").str.to_uppercase().str.replace_all(r"[^\p{L}\p{M}\p{N}]+", "")
    return pl.when(letters != "").then(letters)


def completed(topic: Topic[Message], rows: pl.DataFrame, given: Sequence[str]) -> pl.DataFrame:
    """Each row as a whole message: an order of one line, a product of one ingredient. A bid waits in BID."""
    col = pl.col
    if topic in (topics.EVENTS, topics.PARTICIPATIONS, topics.SUPPLIERS):
        names = rows["name" if topic is topics.SUPPLIERS else "supplier_name"]
        if rows["supplier_id"].has_nulls() and len(distinct := names.drop_nulls().unique()):
            ids = names.replace_strict(distinct, pl.select(firm_id(pl.lit(distinct))).to_series(), default=None)
            rows = rows.with_columns(col("supplier_id").fill_null(ids))
    if any(name.startswith("requirements.") for name in given):
        conditions = [col(f"requirements.{name}").alias(name) for name in Requirements.model_fields]
        stated = pl.any_horizontal(condition.is_not_null() for condition in conditions)
        built = pl.when(stated).then(pl.struct(conditions))
        rows = rows.with_columns(requirements=pl.coalesce(built, "requirements"))
    if topic is topics.EVENTS:
        bid = (col("supplier_id"), col("supplier_name"), col("awarded"))
        rows = rows.with_columns(cells.alias(name) for name, cells in zip(BID, bid, strict=True))
    if topic is topics.ORDERS:
        line = pl.struct("item_id", col("quantity").fill_null(OrderLine.model_fields["quantity"].default))
        rows = rows.with_columns(
            col("lines").fill_null(pl.when(col("item_id").is_not_null()).then(pl.concat_list(line)))
        )
    if topic is topics.PRODUCTS:
        ingredient = pl.concat_list(pl.struct(category=col("ingredient_category").fill_null(""), item_id="item_id"))
        stated = col("ingredient_category").is_not_null() | col("item_id").is_not_null()
        rows = rows.with_columns(col("ingredients").fill_null(pl.when(stated).then(ingredient)))
    return rows


def identity(topic: Topic[Message]) -> list[pl.Expr]:
    """What the rows of one message have in common."""
    if topic is topics.ORDERS:
        return [pl.col("buyer_id", "order_id"), pl.when(pl.col("order_id").is_null()).then("ordered_at").alias("@time")]
    return [pl.col(topic.key)]


def gathered(rows: pl.DataFrame, by: Sequence[pl.Expr], summed: Sequence[str] = ()) -> pl.DataFrame:
    """A message for each group of rows, wherever they stand. Lists are joined; elsewhere the first value holds."""

    def merged(name: str, dtype: pl.DataType) -> pl.Expr:
        present = pl.col(name).drop_nulls()
        if name in summed:
            return pl.when(present.len() > 0).then(present.sum())
        if name == "due_at":  # so that no part of a line is counted on too early
            return present.max()
        if name == "description":
            return present.filter(present != "").unique(maintain_order=True).str.join("; ")
        if isinstance(dtype, pl.List) and name != "lots":
            elements = present.explode(empty_as_null=False)
            elements = elements.unique(maintain_order=True) if name in _SETS else elements
            return elements.alias(name)
        return present.first()

    messages = rows.drop(BID, strict=False)
    if rows.is_empty():
        return messages
    shared = rows.select(by)
    keys = (shared.to_series() if shared.width == 1 else shared.to_struct()).alias("@key")
    filled = filled_columns(rows)
    used = {name: dtype for name, dtype in messages.schema.items() if name in filled}
    of_bids = _lists_of_bids() if BID[0] in filled else {}
    grouped = rows.select(*used, *(BID if of_bids else ()), keys).group_by("@key", maintain_order=True)
    result = grouped.agg(
        *(merged(name, dtype) for name, dtype in used.items()),
        *(own.unique(maintain_order=True).alias(f"@{name}") for name, own in of_bids.items()),
    )
    result = result.with_columns(
        (
            pl.concat_list(name, f"@{name}").list.unique(maintain_order=True) if name in used else pl.col(f"@{name}")
        ).alias(name)
        for name in of_bids
    )
    lists = [name for name, dtype in messages.schema.items() if isinstance(dtype, pl.List) and name in result.columns]
    result = result.with_columns(pl.when(pl.col(name).list.len() > 0).then(name) for name in lists)
    return result.match_to_schema(messages.schema, missing_columns="insert", extra_columns="ignore")


def _lists_of_bids() -> dict[str, pl.Expr]:
    bidder, name, awarded = map(pl.col, BID)
    return {
        "participants": bidder.drop_nulls(),
        "winners": bidder.filter(awarded & bidder.is_not_null()),
        "supplier_names": pl.struct(supplier_id=bidder, name=name).filter(name != bidder),
    }


def over_limits(topic: Topic[Message], messages: pl.DataFrame) -> dict[int, tuple[str, str]]:
    """The field and reason of each gathered message, by position, that has grown too long for its model."""
    refused, filled = {}, filled_columns(messages)
    for name, field in row_fields(topic).items():
        if name in filled and (name == "description" or isinstance(field.dtype, pl.List)):
            column = messages[name]
            lengths = column.str.len_bytes() if name == "description" else column.list.len()
            for at in (lengths > limits.LOTS).arg_true():  # the least of the limits
                if reasons := field.check(column[at : at + 1].to_list())[1]:
                    refused[at] = name, reasons[0]
    return refused
