"""A trained model: one safetensors file, with its card as JSON in the header. Nothing in it is executable."""

import json
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal, Self

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field, JsonValue
from safetensors import SafetensorError

from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import VERSION_PATTERN

FORMAT = 1

Kind = Literal["suppliers", "items", "backorder"]
Recipe = Literal["default", "paper"]


def _new_version() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(3)}"


class Card(BaseModel):
    """What a model is, what it learned from and how well it did."""

    kind: Kind
    version: str = Field(default_factory=_new_version, pattern=VERSION_PATTERN)
    recipe: Recipe = "default"
    trained_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    rows: int
    data_from: datetime | None = None
    data_until: datetime | None = None
    metrics: dict[str, float] = {}
    settings: dict[str, JsonValue] = {}


@dataclass(frozen=True)
class ModelFile:
    card: Card
    tensors: dict[str, NDArray[Any]]

    def to_bytes(self) -> bytes:
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in self.tensors.items()}
        card = self.card.model_dump_json()
        return safetensors.numpy.save(tensors, {"format": str(FORMAT), "card": card, "crc32": _crc32(card, tensors)})

    @classmethod
    def read(cls, path: Path, kind: str | None = None) -> Self:
        model = cls.from_bytes(path.read_bytes(), str(path))
        if kind not in (None, model.card.kind):
            raise UserError(f"{path} is a model for {model.card.kind}, not for {kind}.")
        return model

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        """Read a model, refusing one that is damaged or too new. `source` names it in the error."""
        try:
            tensors = safetensors.numpy.load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
            if int(header["format"]) > FORMAT:
                raise UserError(
                    f"{source} has model format {header['format']}, and this Purveyor reads up to {FORMAT}. Upgrade it."
                )
            if header["crc32"] != _crc32(header["card"], tensors):
                raise ValueError("its checksum does not match")
            return cls(Card.model_validate_json(header["card"]), tensors)
        except (SafetensorError, KeyError, ValueError) as error:
            raise UserError(f"{source} is damaged or is not a Purveyor model ({error}). Train it again.") from error


def _crc32(card: str, tensors: dict[str, NDArray[Any]]) -> str:
    checksum = zlib.crc32(card.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.shape}{tensor.dtype}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def pack(value: object) -> NDArray[np.uint8]:
    """Ids, vocabularies and other JSON values as a tensor, since a safetensors header is limited in size."""
    return np.frombuffer(msgspec.json.encode(value), np.uint8)


def unpack(tensor: NDArray[np.uint8]) -> Any:
    return msgspec.json.decode(tensor.data)
