"""A supplier model as the tensors of a model file, named by the path of each field: `signals.fm.term_factors`."""

import zlib
from dataclasses import fields, is_dataclass
from typing import Any, get_origin, get_type_hints

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.model_file import ModelFile, pack, unpack
from purveyor.models.suppliers.data.names import names_in
from purveyor.models.suppliers.ranking.blend import Blend
from purveyor.models.suppliers.ranking.evidence import RECENT_GROUPS, RECENT_LIKENESS
from purveyor.models.suppliers.ranking.ranker import Ranker
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.schemas.errors import UserError
from purveyor.schemas.inputs import Supplier
from purveyor.schemas.tables import Tables, table_of, to_messages, to_table
from purveyor.schemas.topics import DECISIONS, SUPPLIERS

LAYOUT = 2
_HALVED = ("_factors", ".directions", ".signals")  # the large tables, which lose nothing that matters in 16 bits

ModelTensors = dict[str, NDArray[Any]]


def _flatten(value: Any, name: str) -> ModelTensors:
    if is_dataclass(value):
        parts = (_flatten(getattr(value, field.name), f"{name}.{field.name}") for field in fields(value))
        return {path: tensor for part in parts for path, tensor in part.items()}
    if isinstance(value, np.ndarray):
        return {name: value.astype(np.float16) if value.dtype == np.float32 and name.endswith(_HALVED) else value}
    return {f"{name}.json": np.frombuffer(zlib.compress(pack(value).data, 1), np.uint8)}


def _restore(kind: Any, name: str, tensors: ModelTensors) -> Any:
    if get_origin(kind) is None and isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(*(_restore(hints[field.name], f"{name}.{field.name}", tensors) for field in fields(kind)))
    if name in tensors:
        return tensors[name].astype(np.float32) if tensors[name].dtype == np.float16 else tensors[name]
    return unpack(np.frombuffer(zlib.decompress(tensors[f"{name}.json"].data), np.uint8))


def to_tensors(scorer: SupplierScorer, tables: Tables) -> ModelTensors:
    """With the directory, the decisions and the names that are in the tables."""
    entries = table_of(SUPPLIERS, tables).with_columns(pl.col("blocked").forward_fill().over("supplier_id"))
    entries = entries.unique("supplier_id", keep="last", maintain_order=True).select(Supplier.model_fields.keys())
    decisions = [one.model_dump() for one in to_messages(DECISIONS, table_of(DECISIONS, tables))]
    parts = {"model": scorer, "directory": entries.to_dicts(), "decisions": decisions, "names": names_in(tables)}
    tensors = {path: tensor for name, part in parts.items() for path, tensor in _flatten(part, name).items()}
    return {"layout": np.array([LAYOUT]), **tensors}


def _upgraded(model: ModelFile) -> ModelTensors:
    """Layout 1 had no names, no decisions and no ranker for recent events. Its one ranker stands in for that."""
    tensors = model.tensors
    if "layout" not in tensors or tensors["layout"][0] > LAYOUT:
        raise UserError(f"Model {model.card.version} has a layout that this Purveyor does not know. Upgrade it.")
    if tensors["layout"][0] == 1:
        tensors = tensors | _flatten([], "decisions") | _flatten({}, "names")
        if model.card.recipe != "paper":
            further = (np.zeros((1, count), np.float32) for count in (RECENT_LIKENESS, len(RECENT_GROUPS)))
            tensors |= _flatten(_restore(Ranker, "model.ranker", tensors).widened(*further), "model.recent_ranker")
    return tensors


def load(model: ModelFile) -> SupplierScorer:
    card = model.card
    if card.kind != "suppliers":
        raise UserError(f"Model {card.version} is for {card.kind}, not suppliers.")
    kind: type[SupplierScorer] = Blend
    if card.recipe == "paper":
        from purveyor.models.suppliers.fm.paper import PaperModel

        kind = PaperModel
    scorer: SupplierScorer = _restore(kind, "model", _upgraded(model))
    return scorer


def stored_directory(model: ModelFile) -> Tables:
    """The directory and the decisions as they were at training. Workers follow the topics instead."""
    tensors = _upgraded(model)
    return {
        topic.name: to_table(topic, map(topic.message.model_validate, _restore(list, name, tensors)))
        for topic, name in ((SUPPLIERS, "directory"), (DECISIONS, "decisions"))
    }


def stored_names(model: ModelFile) -> dict[str, str]:
    """Of suppliers, as the directory or else the events of training had them."""
    tensors = _upgraded(model)
    entries = {entry["supplier_id"]: entry.get("name") for entry in _restore(list, "directory", tensors)}
    names: dict[str, str] = _restore(dict, "names", tensors)
    return names | {supplier_id: name for supplier_id, name in entries.items() if name}
