"""Domain B: Tree2vec, which joins a directed GCN over a product's tree with BERT's reading of it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor, nn

from purveyor.models.items.catalogue import Catalogue, Floats, Rows
from purveyor.models.items.context import Product
from purveyor.models.items.encoder import encode
from purveyor.models.items.item_model import StoredTree2vec
from purveyor.models.items.variant import Variant
from purveyor.models.kinds import Progress, silent
from purveyor.schemas.errors import UserError

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of its own use of torch.jit
    from torch_geometric.nn import GCNConv

GCN_WIDTH = 64


def pooled(matrix: csr_array, table: Tensor) -> Tensor:
    """matrix @ table."""
    columns, starts = (torch.as_tensor(part, device=table.device).long() for part in (matrix.indices, matrix.indptr))
    weights = torch.as_tensor(matrix.data, dtype=table.dtype, device=table.device)
    return nn.functional.embedding_bag(
        columns, table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@dataclass(frozen=True)
class Forest:
    """Products' trees, each with its nodes in depth-first order after the root."""

    terms: csr_array  # (products, terms): the root's features
    read: Floats  # (products, the encoder's width)
    starts: Rows  # (products + 1,), into the next two
    node: Rows  # a category's row, or an item's after all of those
    parent: Rows  # how many nodes back its category is; 0 under the root

    @classmethod
    def of(
        cls, products: Sequence[Product], catalogue: Catalogue, variant: Variant, progress: Progress = silent
    ) -> "Forest":
        trees = [product.tree if variant.tree else product.tree.cut("name") for product in products]
        starts, nodes, parents = [0], [], []
        for tree in trees:
            for category, items in tree.branches().items():
                leaves = [len(catalogue.categories) + catalogue.row[item] for item in items if item in catalogue.row]
                nodes += [catalogue.category_row.get(category, 0), *leaves]
                parents += range(len(leaves) + 1)
            starts.append(len(nodes))
        # BERT is the main cost, and whole trees are ten times as long as names. So it reads only fresh ones whole.
        told = [tree if product.fresh else tree.cut("name") for tree, product in zip(trees, products, strict=True)]
        walks = [catalogue.walk(tree) for tree in told]
        read = np.zeros((0, 0), np.float16)
        if walks:
            read = encode(variant.encoder, walks, level_positions=variant.level_positions, progress=progress)
        terms = catalogue.term_matrix(trees)
        return cls(terms, read.astype(np.float32), *(np.array(part, np.intp) for part in (starts, nodes, parents)))


class Tree2vec(nn.Module):
    def __init__(self, catalogue: Catalogue, variant: Variant, read_width: int, width: int) -> None:
        super().__init__()
        self.variant, self.first_item = variant, len(catalogue.categories)
        self.terms = nn.Parameter(0.1 * torch.randn(max(len(catalogue.terms), 1), GCN_WIDTH))
        self.nodes = nn.Parameter(0.1 * torch.randn(self.first_item + catalogue.width, GCN_WIDTH))
        self.gcn = nn.ModuleList(GCNConv(GCN_WIDTH, GCN_WIDTH, normalize=False) for _ in range(2))
        self.join_product = nn.Linear(2 * GCN_WIDTH + read_width, width)
        self.join_item = nn.Linear(2 * GCN_WIDTH + read_width, width)
        self.dropout = nn.Dropout(0.2)

    def products(self, forest: Forest, chosen: Rows) -> Tensor:
        """(chosen, width). Messages flow from items to categories to the root, so two layers reach it."""
        device, roots = self.nodes.device, len(chosen)
        sizes = np.diff(forest.starts)[chosen]
        root = np.repeat(np.arange(roots), sizes)
        taken = np.arange(len(root)) + (forest.starts[chosen] - np.cumsum(sizes) + sizes)[root]
        child = roots + np.arange(len(root))
        parent = np.where(forest.parent[taken] > 0, child - forest.parent[taken], root)
        named = pooled(forest.terms[chosen], self.terms)
        features = torch.cat([named, self.nodes.index_select(0, torch.as_tensor(forest.node[taken], device=device))])
        spatial = self._convolve(features, child, parent)[:roots]
        return self._join(self.join_product, named, spatial, torch.as_tensor(forest.read[chosen], device=device))

    def items(self, rows: Tensor, read: Tensor) -> Tensor:
        """(rows, width). An item is a leaf, and hears from no other node."""
        features, none = self.nodes.index_select(0, self.first_item + rows), np.zeros(0, np.intp)
        return self._join(self.join_item, features, self._convolve(features, none, none), read)

    def _convolve(self, features: Tensor, child: Rows, parent: Rows) -> Tensor:
        """Equation 2."""
        loops = np.arange(len(features))
        ends = [(child, parent), (loops, loops)] + ([] if self.variant.directed else [(parent, child)])
        source, target = np.concatenate(ends, axis=1)
        degree = np.bincount(target)
        edges = torch.as_tensor(np.stack([source, target]), device=features.device)
        weights = torch.as_tensor((degree[source] * degree[target]) ** -0.5, dtype=torch.float32, device=edges.device)
        for layer in self.gcn:
            features = layer(features, edges, weights).tanh()
        return features

    def _join(self, join: nn.Linear, own: Tensor, spatial: Tensor, read: Tensor) -> Tensor:
        parts = own * self.variant.gcn, spatial * self.variant.gcn, read * (4 * self.variant.bert)
        return torch.as_tensor(join(self.dropout(torch.cat(parts, 1))))

    @torch.no_grad()
    def vectors(self, forest: Forest) -> NDArray[np.float16]:
        """Of every product, for serving."""
        self.eval()
        parts = np.array_split(np.arange(len(forest.read)), len(forest.read) // 2048 + 1)
        return np.concatenate([self.products(forest, part).cpu().numpy() for part in parts]).astype(np.float16)


def embed(stored: StoredTree2vec, products: Sequence[Product]) -> NDArray[np.float16]:
    """Run a stored Tree2vec on products that it has not seen."""
    catalogue, variant, weights = stored
    width, joined = weights["join_product.weight"].shape
    forest = Forest.of(products, catalogue, variant)
    if forest.read.shape[1] != joined - 2 * GCN_WIDTH:
        raise UserError(f"The encoder {variant.encoder!r} has changed since this model was trained. Train it again.")
    with torch.device("meta"):
        network = Tree2vec(catalogue, variant, forest.read.shape[1], width)
    network.load_state_dict({name: torch.tensor(tensor) for name, tensor in weights.items()}, assign=True)
    return network.vectors(forest)
