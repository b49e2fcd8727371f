"""How a location, a SKU and a supplier have fared: how often their items went short or were empty, and their stock.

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

_GROUPS = {"location": "location", "sku": "sku", "supplier": "supplier_id"}  # with their columns
_MEASURES = {  # null where a row does not count
    "record": pl.when(IN_STOCK).then(pl.col(LABEL)),
    "empty": ~IN_STOCK,
    "level": pl.col("national_inv").clip(0).log1p(),
}
_HALF_LIFE = 365  # days, of a row's weight
_PRIOR = 10  # snapshots at the mean of all, added to each record
_UNTIL = "records.until"


def with_track_records(rows: pl.DataFrame) -> pl.DataFrame:
    """Labelled rows, with the columns of POOLED."""
    known = _known(rows)
    asked = rows.select(*_GROUPS.values(), "as_of").with_row_index("row").drop_nulls("as_of").sort("as_of")
    columns = []
    for group, key in _GROUPS.items():
        found = asked.join_asof(_records(known, group), on="as_of", by=key, check_sortedness=False)
        for name in _columns(group):
            columns.append(pl.repeat(None, len(rows), dtype=pl.Float32, eager=True).alias(name))
            columns[-1].scatter(found["row"], found[name])
    return rows.with_columns(columns)


def attach(model: ModelFile, rows: pl.DataFrame) -> ModelFile:
    """The model, with the latest records of these labelled rows."""
    if COUNTS_FROM not in rows.columns:
        return model
    known = _known(rows)
    if known.is_empty():
        return model
    tensors = {_UNTIL: known.select(pl.col("as_of").max().dt.epoch("us") / 1e6).to_numpy()[0]}
    for group, key in _GROUPS.items():
        latest = _records(known, group).unique(key, keep="last").sort(key)
        checksums = _checksums(latest[key].to_list())
        order, values = np.argsort(checksums, kind="stable"), latest.select(_columns(group)).to_numpy()
        tensors |= {f"records.{group}_names": checksums[order], f"records.{group}_values": values[order]}
    return replace(model, tensors=model.tensors | tensors)


def look_up(tensors: Mapping[str, NDArray[Any]], x: Floats, at: NDArray[Any], names: Sequence[NDArray[Any]]) -> None:
    """Fill in POOLED from a model's records. `names` has each row's location, SKU and supplier.

    Rows of the time that the records cover get none, since their own outcomes would be in them.
    """
    if _UNTIL not in tensors or not (later := np.flatnonzero(at > tensors[_UNTIL][0])).size:
        return
    for group, own in zip(_GROUPS, names, strict=True):
        if len(known := tensors[f"records.{group}_names"]):
            checksums = _checksums(own[later].tolist())
            places = np.minimum(known.searchsorted(checksums), len(known) - 1)
            found = known[places] == checksums
            columns = [AT[name] for name in _columns(group)]
            x[later[found][:, None], columns] = tensors[f"records.{group}_values"][places[found]]


def _columns(group: str) -> list[str]:
    return [name for name in POOLED if name.startswith(group)]


def _checksums(names: list[str | None]) -> NDArray[np.uint32]:
    return np.fromiter(map(crc32, map(str.encode, [name or "" for name in names])), np.uint32, len(names))


def _known(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows whose labels are known by the end of the data, in that order, with each measure and its mean so far."""
    time, weight = pl.col(COUNTS_FROM), pl.col("weight")
    end = rows.select(pl.max_horizontal(pl.col("as_of").max(), pl.col("settled_at").max())).item()
    measures = (measure.cast(pl.Float64).alias(name) for name, measure in _MEASURES.items())
    known = rows.select(*_GROUPS.values(), "as_of", COUNTS_FROM, *measures).filter(time <= end if end else False)
    known = known.sort(time).with_columns(weight=2 ** ((time - time.min()).dt.total_hours() / 24 / _HALF_LIFE))
    for name in _MEASURES:
        so_far = (weight * pl.col(name)).fill_null(0).cum_sum() / (weight * pl.col(name).is_not_null()).cum_sum()
        known = known.with_columns(so_far.alias(f"all_{name}")).with_columns(pl.last(f"all_{name}").over(time))
    return known


def _records(known: pl.DataFrame, group: str) -> pl.DataFrame:
    """Each group's columns of POOLED from each time on, as `as_of`."""
    key, weight, sums, means = _GROUPS[group], pl.col("weight"), [], []
    for column in _columns(group):
        name = column.removeprefix(f"{group}_")
        sums += [
            (weight * pl.col(name)).sum().alias(name),
            weight.filter(pl.col(name).is_not_null()).sum().alias(column),
        ]
        total, rows = (pl.col(one).cum_sum().over(key) / weight for one in (name, column))
        mean = (total + _PRIOR * pl.col(f"all_{name}")) / (rows + _PRIOR)
        means.append((mean.exp() - 1 if name == "level" else mean).cast(pl.Float32).alias(column))
    steps = known.filter(pl.col(key) != "").group_by(key, COUNTS_FROM).agg(pl.first("weight", "^all_.*$"), *sums)
    return steps.sort(COUNTS_FROM).select(key, *means, as_of=COUNTS_FROM)
