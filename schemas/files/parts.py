"""Rows per bid become events, rows per line become orders, and rows per ingredient become products."""

from collections.abc import Sequence

import polars as pl

from purveyor.schemas import topics
from purveyor.schemas.files.fields import row_fields
from purveyor.schemas.inputs import Message, OrderLine, Requirements
from purveyor.schemas.topics import Topic

ROW = "@row"
_SETS = ("invited", "participants", "winners", "fulfilled", "supplier_names")


def filled_columns(rows: pl.DataFrame) -> list[str]:
    """Those with a value. Most have none, and polars gives such a column no memory until it is taken out."""
    return [name for name, nulls in rows.null_count().row(0, named=True).items() if nulls < len(rows)]


def firm_id(name: pl.Expr) -> pl.Expr:
    """A firm's id from its name alone, so that it is the same in every file and message."""
    letters = name.str.normalize("NFKC").str.to_uppercase().str.replace_all(r"[^\p{L}\p{M}\p{N}]", "")
    return pl.when(letters != "").then(letters)


def completed(topic: Topic[Message], rows: pl.DataFrame, given: Sequence[str]) -> pl.DataFrame:
    """Each row as a whole message: an event of one bid, an order of one line, a product of one ingredient."""
    col = pl.col
    if topic in (topics.EVENTS, topics.PARTICIPATIONS, topics.SUPPLIERS):
        names = rows["name" if topic is topics.SUPPLIERS else "supplier_name"]
        if rows["supplier_id"].has_nulls() and len(distinct := names.drop_nulls().unique()):
            ids = names.replace_strict(distinct, pl.select(firm_id(pl.lit(distinct))).to_series(), default=None)
            rows = rows.with_columns(col("supplier_id").fill_null(ids))
    if topic is topics.EVENTS:
        bidder = pl.when(col("supplier_id").is_not_null()).then(pl.concat_list("supplier_id"))
        named = pl.concat_list(pl.struct("supplier_id", name="supplier_name"))
        rows = rows.with_columns(
            col("participants").fill_null(bidder),
            col("winners").fill_null(pl.when("awarded").then(bidder)),
            col("supplier_names").fill_null(pl.when(col("supplier_name") != col("supplier_id")).then(named)),
        )
        if any(name.startswith("requirements.") for name in given):
            conditions = [col(f"requirements.{name}").alias(name) for name in Requirements.model_fields]
            stated = pl.any_horizontal(condition.is_not_null() for condition in conditions)
            built = pl.when(stated).then(pl.struct(conditions))
            rows = rows.with_columns(requirements=pl.coalesce(built, "requirements"))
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
        if name == "description":
            return present.filter(present != "").unique(maintain_order=True).str.join("; ")
        if isinstance(dtype, pl.List) and name != "lots":
            elements = present.explode(empty_as_null=False)
            elements = elements.unique(maintain_order=True) if name in _SETS else elements
            return elements.alias(name)
        return present.first()

    if rows.is_empty():
        return rows
    shared = rows.select(by)
    keys = (shared.to_series() if shared.width == 1 else shared.to_struct()).alias("@key")
    used = rows.select(filled_columns(rows)).schema
    lists = [name for name, dtype in used.items() if isinstance(dtype, pl.List)]
    grouped = rows.select(*used, keys).group_by("@key", maintain_order=True)
    result = grouped.agg(merged(name, dtype) for name, dtype in used.items())
    result = result.with_columns(pl.when(pl.col(name).list.len() > 0).then(name) for name in lists)
    return result.select(
        pl.col(name) if name in used else pl.lit(None, dtype).alias(name) for name, dtype in rows.schema.items()
    )


def over_limits(topic: Topic[Message], messages: pl.DataFrame) -> dict[int, tuple[str, str]]:
    """The field and reason of each gathered message, by position, that has grown too long for its model."""
    refused = {}
    for name, field in row_fields(topic).items():
        if name in messages.columns and (name == "description" or isinstance(field.dtype, pl.List)):
            column = messages[name]
            lengths = column.str.len_chars() if name == "description" else column.list.len()
            for at in lengths.fill_null(0).arg_sort(descending=True):
                if not (reasons := field.check(column[at : at + 1].to_list())[1]):
                    break
                refused[at] = name, reasons[0]
    return refused
