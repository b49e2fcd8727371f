"""Domain B: Tree2vec, which joins a directed GCN over a product's tree with BERT's reading of it."""

import warnings

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from purveyor.models.items.data.catalogue import Catalogue, Rows
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.variant import Variant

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

    def products(self, tree_batch: TreeBatch, chosen: Rows) -> Tensor:
        """(chosen, width). `TreeBatch.embed` does the same for serving."""
        given = *tree_batch.graph(chosen, self.variant.directed), tree_batch.read[chosen].astype(np.float32)
        nodes, edges, weights, read = (torch.as_tensor(array, device=self.nodes.device) for array in given)
        named = pooled(tree_batch.terms[chosen], self.terms)
        spatial = self._convolve(torch.cat([named, self.nodes.index_select(0, nodes)]), edges, weights)
        return self._join(self.join_product, named, spatial[: len(chosen)], read)

    def items(self, rows: Tensor, read: Tensor) -> Tensor:
        """(rows, width). An item is a leaf, and hears from no other node."""
        features = self.nodes.index_select(0, self.first_item + rows)
        loops = torch.arange(len(rows), device=rows.device).expand(2, -1)
        return self._join(self.join_item, features, self._convolve(features, loops, None), read)

    def _convolve(self, features: Tensor, edges: Tensor, weights: Tensor | None) -> Tensor:
        for layer in self.gcn:
            features = layer(features, edges, weights).tanh()
        return features

    def _join(self, join: nn.Linear, own: Tensor, spatial: Tensor, read: Tensor) -> Tensor:
        return torch.as_tensor(join(self.dropout(torch.cat(self.variant.weighted(own, spatial, read), 1))))
