"""A trained item model, as serving holds it, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.items.data.buyer_batch import ListedProduct
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.catalogue import Catalogue, Floats, Rows
from purveyor.models.items.features.names import SIGNALS, TRAITS
from purveyor.models.items.features.similar_products import SimilarProducts
from purveyor.models.items.features.trends import Trends
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.variant import Variant
from purveyor.models.model_file import pack, unpack
from purveyor.schemas.errors import UserError

FORMAT = 2
COMPANIONS = 4
_LINKS, _PEERS = ("neighbours", "namesakes"), ("peer_tastes", "peer_adoptions")
_PRECEDENTS = "term_items", "described", "ordered"
_SPARSE_PARTS = "data", "indices", "indptr", "shape"


@dataclass(frozen=True)
class ItemModel:
    catalogue: Catalogue
    variant: Variant
    buyers: list[str]
    trends: Trends  # at the end of its data
    neighbours: csr_array  # (width, width): EASE
    namesakes: csr_array  # (width, width)
    factors: Floats  # (width, rank): EASE's low-rank form
    precedents: SimilarProducts
    quantities: NDArray[np.float64]  # (width,): what buyers usually order of each item; 0 if unknown
    gres: Mapping[str, Floats] = field(default_factory=dict)  # empty in the blend without it
    ranker: Mapping[str, Floats] = field(default_factory=dict)  # empty where GReS is unblended
    products: Mapping[bytes, NDArray[np.float16]] = field(default_factory=dict)  # Tree2vec's vectors, by `digest`
    histories: Mapping[str, bytes] = field(default_factory=dict)  # what it knows of each buyer, as MessagePack

    def history(self, buyer: str) -> BuyerHistory:
        return BuyerHistory.from_bytes(self.histories.get(buyer, b""))

    @property
    def read_width(self) -> int:
        """Of the encoder's vectors."""
        return int(self.gres["tree2vec.join_product.weight"].shape[1] - 2 * self.gres["tree2vec.nodes"].shape[1])

    def embed(self, tree_batch: TreeBatch) -> NDArray[np.float16]:
        if tree_batch.read.shape[1] != self.read_width:
            raise UserError(f"The encoder {self.variant.encoder!r} is not the one that this model was trained with.")
        return tree_batch.embed(_under("tree2vec.", self.gres), self.variant)

    @cached_property
    def buyer_row(self) -> dict[str, int]:
        return {buyer: row for row, buyer in enumerate(self.buyers)}

    @cached_property
    def popularity(self) -> Floats:
        """(width,): each item's bias."""
        return self.trends.items @ self.gres["popularity"] if self.gres else self.trends.items.mean(1)

    @cached_property
    def log_quantities(self) -> Floats:
        return np.log1p(self.quantities).astype(np.float32)

    @cached_property
    def factor_variances(self) -> Floats:
        return np.asarray(np.square(self.factors).mean(0))

    @cached_property
    def companions(self) -> Rows:
        """(width, COMPANIONS): the items that point most strongly to each item. The item itself fills any gap."""
        links = self.neighbours.maximum(0).tocoo()
        by = np.lexsort((-links.data, links.col))
        source, target = links.row[by], links.col[by]
        place = np.arange(len(by)) - np.searchsorted(target, target)
        kept = (place < COMPANIONS) & (links.data[by] > 0)
        companions = np.repeat(np.arange(self.catalogue.width)[:, None], COMPANIONS, 1)
        companions[target[kept], place[kept]] = source[kept]
        return companions

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        about = {"format": FORMAT, "catalogue": self.catalogue, "variant": self.variant, "buyers": self.buyers}
        tensors: dict[str, NDArray[Any]] = {
            "about": pack({**about, "until": self.trends.until}),
            "trends": self.trends.items,
            "traits": self.trends.traits,
            "factors": self.factors,
            "quantities": self.quantities,
            "usual": self.precedents.usual,
            "histories": np.frombuffer(msgspec.msgpack.encode(self.histories), np.uint8),
            "product_digests": np.frombuffer(b"".join(self.products), np.uint8).reshape(-1, 16),
            "product_vectors": np.array(list(self.products.values()), np.float16),
        }
        for owner, names in (self, _LINKS), (self.trends, _PEERS), (self.precedents, _PRECEDENTS):
            for name in names:
                tensors |= {f"{name}.{part}": np.asarray(getattr(getattr(owner, name), part)) for part in _SPARSE_PARTS}
        for name, weights in {"gres": self.gres, "ranker": self.ranker}.items():
            tensors |= {f"{name}.{part}": tensor for part, tensor in weights.items()}
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]]) -> "ItemModel":
        about = unpack(tensors["about"])
        if about["format"] > FORMAT:
            raise UserError("This items model was trained by a later Purveyor. Upgrade it, or train the model again.")
        if about["format"] == 1:
            tensors = _from_format_1(tensors)

        def matrices(names: tuple[str, ...]) -> dict[str, csr_array]:
            stored = {name: [tensors[f"{name}.{part}"] for part in _SPARSE_PARTS] for name in names}
            return {name: csr_array(tuple(parts), tuple(shape)) for name, (*parts, shape) in stored.items()}

        return cls(
            Catalogue(**about["catalogue"]),
            Variant(**about["variant"]),
            about["buyers"],
            Trends(about["until"], tensors["trends"], tensors["traits"], **matrices(_PEERS)),
            **matrices(_LINKS),
            factors=tensors["factors"],
            precedents=SimilarProducts(tensors["usual"], **matrices(_PRECEDENTS)),
            quantities=tensors["quantities"],
            gres=_under("gres.", tensors),
            ranker=_under("ranker.", tensors),
            products=dict(zip(map(bytes, tensors["product_digests"]), tensors["product_vectors"], strict=True)),
            histories=msgspec.msgpack.decode(tensors["histories"].data),
        )


def _from_format_1(tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """It lacks the later signals, which get no weight, and its ranker has no bounds."""
    width = len(tensors["usual"])
    added: dict[str, NDArray[Any]] = {
        "quantities": np.zeros(width),
        "traits": np.zeros((width, len(TRAITS)), np.float32),
        "factors": np.zeros((width, 1), np.float32),
    }
    if "ranker.linear" in tensors:
        for name in "ranker.first", "ranker.linear":
            added[name] = np.pad(tensors[name], ((0, len(SIGNALS) - len(tensors[name])), (0, 0)))
        unbounded = np.full(len(SIGNALS), np.inf, np.float32)
        added |= {"ranker.lowest": -unbounded, "ranker.highest": unbounded}
    return {**tensors, **added}


def _under(prefix: str, tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def digest(product: ListedProduct) -> bytes:
    return blake2b(msgspec.msgpack.encode(product), digest_size=16).digest()
