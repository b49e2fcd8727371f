"""How often the stocked items of a location, a SKU and a supplier have gone short.

A training row gets the records as they stood at its time. A model file carries them as they stood at its training,
under checksums of the names. They come from one company's rows, and are no part of what a federation shares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.snapshots import AT, LABEL, POOLED, Floats
from purveyor.models.model_file import ModelFile

COUNTS_FROM = "counts_from"  # the time, on the clock of `as_of`, from which a row's label is surely known
IN_STOCK = pl.col("national_inv") > pl.col("reserved_qty").fill_null(0).clip(0)
GROUPS = dict(zip(POOLED, ("location", "sku", "supplier_id"), strict=True))

_HALF_LIFE = 365  # days
_PRIOR = 10  # snapshots at the overall rate, added to each record
_UNTIL = "records.until"


def with_track_records(rows: pl.DataFrame) -> pl.DataFrame:
    """Labelled rows, with the columns of POOLED."""
    known = _known(rows)
    asked = rows.select(*GROUPS.values(), "as_of").with_row_index("row").drop_nulls("as_of").sort("as_of")
    columns = []
    for name, group in GROUPS.items():
        found = asked.join_asof(_records(known, group), on="as_of", by=group, check_sortedness=False)
        columns.append(pl.repeat(None, len(rows), dtype=pl.Float32, eager=True).alias(name))
        columns[-1].scatter(found["row"], found["record"])
    return rows.with_columns(columns)


def attach(model: ModelFile, rows: pl.DataFrame) -> ModelFile:
    """The model, with the latest records of these labelled rows."""
    if COUNTS_FROM not in rows.columns:
        return model
    known = _known(rows)
    if known.is_empty():
        return model
    tensors = {_UNTIL: known.select(pl.col("as_of").max().dt.epoch("us") / 1e6).to_numpy()[0]}
    for name, group in GROUPS.items():
        latest = _records(known, group).unique(group, keep="last")
        checksums = _checksums(latest[group].to_list())
        order = np.lexsort((latest["record"].to_numpy(), checksums))
        tensors |= {f"{name}.names": checksums[order], f"{name}.values": latest["record"].to_numpy()[order]}
    return replace(model, tensors=model.tensors | tensors)


def look_up(tensors: Mapping[str, NDArray[Any]], x: Floats, at: NDArray[Any], names: Sequence[NDArray[Any]]) -> None:
    """Fill in POOLED from a model's records. `names` has each row's location, SKU and supplier.

    Rows of the time that the records cover get none, since their own outcomes would be in them.
    """
    if _UNTIL not in tensors or not (later := np.flatnonzero(at > tensors[_UNTIL][0])).size:
        return
    for name, own in zip(POOLED, names, strict=True):
        if len(known := tensors[f"{name}.names"]):
            checksums = _checksums(own[later].tolist())
            places = np.minimum(known.searchsorted(checksums), len(known) - 1)
            x[later, AT[name]] = np.where(known[places] == checksums, tensors[f"{name}.values"][places], np.nan)


def _checksums(names: list[str | None]) -> NDArray[np.uint32]:
    return np.array([crc32(name.encode()) if name else 0 for name in names], np.uint32)


def _known(rows: pl.DataFrame) -> pl.DataFrame:
    """Stocked rows whose labels are known by the end of the data, in that order, with the overall rate so far."""
    time = pl.col(COUNTS_FROM)
    end = rows.select(pl.max_horizontal(pl.col("as_of").max(), pl.col("settled_at").max())).item()
    known = rows.select(*GROUPS.values(), "as_of", LABEL, COUNTS_FROM, stocked=IN_STOCK)
    known = known.filter("stocked", time <= end if end else False).sort(COUNTS_FROM)
    weight = 2 ** ((time - time.min()).dt.total_hours() / 24 / _HALF_LIFE)  # later rows weigh more
    overall = (pl.col("weight") * pl.col(LABEL)).cum_sum() / pl.col("weight").cum_sum()
    return known.with_columns(weight=weight).with_columns(overall=overall).with_columns(pl.last("overall").over(time))


def _records(known: pl.DataFrame, group: str) -> pl.DataFrame:
    """Each group's record from each time on, as `as_of`."""
    weight = pl.col("weight")
    steps = (
        known.filter(pl.col(group) != "")
        .group_by(group, COUNTS_FROM)
        .agg(pl.first("weight", "overall"), rows=weight.sum(), short=(weight * pl.col(LABEL)).sum())
        .sort(COUNTS_FROM)
    )
    short, rows = (pl.col(name).cum_sum().over(group) / weight for name in ("short", "rows"))
    record = (short + _PRIOR * pl.col("overall")) / (rows + _PRIOR)
    return steps.select(group, as_of=COUNTS_FROM, record=record.cast(pl.Float32))
