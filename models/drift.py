"""How far recent inputs have moved from those that a model learned from, by the population stability index.

A model file carries a profile: the share of its training rows in each bin of each input. Texts are there as checksums.
"""

from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.snapshots import COLUMNS
from purveyor.models.kinds import KINDS
from purveyor.models.model_file import ModelFile, pack, unpack
from purveyor.schemas.tables import Tables, table_of

TENSOR = "drift.profile"
FORMAT = 1
FEWEST_ROWS = 100
_MOST_ROWS = 50_000
_COMMONEST = 20  # texts with a bin of their own

_INPUTS: dict[str, dict[str, pl.Expr]] = {
    "suppliers": {
        **{name: pl.col(name) for name in ("purchaser_id", "category", "region", "auction_type", "value")},
        "description_length": pl.col("description").str.len_chars(),
        "description_words": pl.col("description").str.to_lowercase().str.extract_all(r"\w{3,}").explode(),
    },
    "items": {
        "buyer_id": pl.col("buyer_id"),
        "lines": pl.col("lines").list.len(),
        **{name: pl.col("lines").explode().struct.field(name) for name in ("item_id", "quantity")},
    },
    "backorder": {name: pl.col(name) for name in COLUMNS},
}


def with_profile(model: ModelFile, tables: Tables) -> ModelFile:
    """The model, with a profile of the tables that it was trained on."""
    inputs = {}
    for name, values in _inputs(model.card.kind, tables).items():
        if values.dtype == pl.String:
            common = values.drop_nulls().alias("text").value_counts().sort("count", "text", descending=True)
            bins: list[Any] = [crc32(text.encode()) for text in common["text"].head(_COMMONEST)]
        else:
            deciles = (values.quantile(tenth / 10, "lower") for tenth in range(1, 10))
            bins = sorted({edge for edge in deciles if edge is not None})
        inputs[name] = {"bins": bins, "counts": _counts(values, bins).tolist()}
    return replace(model, tensors=model.tensors | {TENSOR: pack({"format": FORMAT, "inputs": inputs})})


def drift(model: ModelFile, recent: Tables) -> dict[str, float]:
    """The index for each input. Nothing if the model has no profile, or there are too few rows to tell."""
    kind = KINDS[model.card.kind]
    if TENSOR not in model.tensors or len(table_of(kind.learns_from[0], recent)) < FEWEST_ROWS:
        return {}
    profile = unpack(model.tensors[TENSOR])
    known = profile["inputs"] if profile["format"] <= FORMAT else {}
    return {
        name: _index(np.array(known[name]["counts"]), _counts(values, known[name]["bins"]))
        for name, values in _inputs(kind.name, recent).items()
        if name in known
    }


def _inputs(kind: str, tables: Tables) -> dict[str, pl.Series]:
    rows = table_of(KINDS[kind].learns_from[0], tables)
    rows = rows.sample(_MOST_ROWS, seed=0) if len(rows) > _MOST_ROWS else rows
    found = {name: rows.select(expression).to_series() for name, expression in _INPUTS[kind].items()}
    return {name: values if values.dtype == pl.String else values.cast(pl.Float64) for name, values in found.items()}


def _counts(values: pl.Series, bins: list[Any]) -> NDArray[np.int64]:
    """For each bin, then for all other values, then for missing ones."""
    present = values.drop_nulls()
    if values.dtype == pl.String:
        position = {checksum: place for place, checksum in enumerate(bins)}
        by_text = {text: position.get(crc32(text.encode()), len(bins)) for text in present.unique()}
        places = present.replace_strict(by_text, return_dtype=pl.Int64).cast(pl.Int64).to_numpy()
    else:
        places = np.searchsorted(bins, present.to_numpy())
    return np.r_[np.bincount(places, minlength=len(bins) + 1), values.null_count()]  # type: ignore[no-any-return]


def _index(then: NDArray[np.int64], now: NDArray[np.int64]) -> float:
    """Less what two samples of these sizes would show if nothing had changed."""
    used = then + now > 0
    sizes = then[used] + 0.5, now[used] + 0.5
    before, after = (counts / counts.sum() for counts in sizes)
    by_chance = (used.sum() - 1) * sum(1 / counts.sum() for counts in sizes)
    return max(0.0, float((after - before) @ np.log(after / before) - by_chance))
