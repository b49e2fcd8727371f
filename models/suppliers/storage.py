"""A supplier model as the tensors of a model file, named by the path of each field: `signals.fm.term_factors`."""

import zlib
from dataclasses import fields, is_dataclass
from typing import Any, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from purveyor.models.model_file import ModelFile, pack, unpack
from purveyor.models.suppliers.ranking.blend import Blend
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.schemas.errors import UserError

LAYOUT = 1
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


def to_tensors(scorer: SupplierScorer, directory: list[dict[str, Any]]) -> ModelTensors:
    return {"layout": np.array([LAYOUT]), **_flatten(scorer, "model"), **_flatten(directory, "directory")}


def load(model: ModelFile) -> SupplierScorer:
    card = model.card
    if card.kind != "suppliers":
        raise UserError(f"Model {card.version} is for {card.kind}, not suppliers.")
    if "layout" not in model.tensors or model.tensors["layout"][0] > LAYOUT:
        raise UserError(f"Model {card.version} has a layout that this Purveyor does not know. Upgrade it.")
    kind: type[SupplierScorer] = Blend
    if card.recipe == "paper":
        from purveyor.models.suppliers.fm.paper import PaperModel

        kind = PaperModel
    scorer: SupplierScorer = _restore(kind, "model", model.tensors)
    return scorer


def stored_directory(model: ModelFile) -> list[dict[str, Any]]:
    """The directory as it was at training. Only `score` reads it; workers follow the topic."""
    entries: list[dict[str, Any]] = _restore(list, "directory", model.tensors)
    return entries
