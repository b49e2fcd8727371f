"""Products' trees as Tree2vec's input, and Tree2vec on numpy, so that a worker needs no torch to run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.items.data.buyer_batch import ListedProduct
from purveyor.models.items.data.catalogue import Catalogue, Floats, Rows
from purveyor.models.items.gres.bert import Read
from purveyor.models.items.variant import Variant


@dataclass(frozen=True)
class TreeBatch:
    """Each tree has its nodes in depth-first order after the root."""

    terms: csr_array  # (products, terms): the root's features
    read: NDArray[np.float16]  # (products, the encoder's width)
    starts: Rows  # (products + 1,), into the next two
    node: Rows  # a category's row, or an item's after all of those
    parent: Rows  # how many nodes back its category is; 0 under the root

    @classmethod
    def of(cls, products: Sequence[ListedProduct], catalogue: Catalogue, variant: Variant, read: Read) -> "TreeBatch":
        trees = [product.tree if variant.tree else product.tree.cut("name") for product in products]
        starts, nodes, parents = [0], list[int](), list[int]()
        for tree in trees:
            for category, items in tree.branches().items():
                leaves = [len(catalogue.categories) + catalogue.row[item] for item in items if item in catalogue.row]
                nodes += [catalogue.category_row.get(category, 0), *leaves]
                parents += range(len(leaves) + 1)
            starts.append(len(nodes))
        # BERT is the main cost, and whole trees are ten times as long as names. So it reads only fresh ones whole.
        told = [tree if product.fresh else tree.cut("name") for tree, product in zip(trees, products, strict=True)]
        vectors = read([catalogue.walk(tree) for tree in told]) if told else np.zeros((0, 0), np.float16)
        return cls(
            catalogue.term_matrix(trees), vectors, *(np.array(each, np.intp) for each in (starts, nodes, parents))
        )

    def graph(self, chosen: Rows, directed: bool) -> tuple[Rows, Rows, Floats]:
        """The chosen trees as one graph, whose first nodes are the roots: the other nodes, the edges, their weights.

        Messages flow from items to categories to the root, so two layers reach it.
        """
        sizes = np.diff(self.starts)[chosen]
        root = np.repeat(np.arange(len(chosen)), sizes)
        taken = np.arange(len(root)) + (self.starts[chosen] - np.cumsum(sizes) + sizes)[root]
        child = len(chosen) + np.arange(len(root))
        parent = np.where(self.parent[taken] > 0, child - self.parent[taken], root)
        loops = np.arange(len(chosen) + len(root))
        edges = np.concatenate([(child, parent), (loops, loops), *([] if directed else [(parent, child)])], axis=1)
        degree = np.bincount(edges[1])  # equation 2's normalisation
        return self.node[taken], edges, (degree[edges].prod(0) ** -0.5).astype(np.float32)

    def embed(self, weights: Mapping[str, Floats], variant: Variant) -> NDArray[np.float16]:
        """(products, width), by the stored weights of a Tree2vec."""
        roots, vectors = np.arange(len(self.read)), []
        for chosen in np.array_split(roots, len(roots) // 4096 + 1):
            nodes, (source, target), strengths = self.graph(chosen, variant.directed)
            passing = csr_array((strengths, (target, source)))
            named = self.terms[chosen] @ weights["terms"][: self.terms.shape[1]]
            features = np.vstack([named, weights["nodes"][nodes]])
            for layer in ("gcn.0", "gcn.1"):
                features = np.tanh(passing @ (features @ weights[f"{layer}.lin.weight"].T) + weights[f"{layer}.bias"])
            joined = np.hstack(variant.weighted(named, features[: len(chosen)], self.read[chosen].astype(np.float32)))
            vectors.append(joined @ weights["join_product.weight"].T + weights["join_product.bias"])
        return np.concatenate(vectors).astype(np.float16)
