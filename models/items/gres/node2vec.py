"""Domain A: the heterogeneous graph of buyers, categories and items, embedded by Doc2vec and Node2vec."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gensim.models import Doc2Vec, Word2Vec
from gensim.models.doc2vec import TaggedDocument
from numpy.typing import NDArray
from scipy.sparse import block_array, csr_array

from purveyor.models.items.data.catalogue import Catalogue, Floats, unit_rows
from purveyor.models.items.data.product_tree import stems

TEXT_WIDTH, NODE_WIDTH = 32, 64
ALPHA = 0.05  # the paper's threshold on similarity
NEAREST = 5
BLOCK = 4096  # nodes that are compared with each other
WALK_LENGTH, WALKS, MOST_STEPS = 20, 4, 2_000_000
RETURN, IN_OUT = 1.0, 0.5  # Node2vec's p and q


@dataclass(frozen=True)
class DomainA:
    profiles: Floats  # (buyers, TEXT_WIDTH) by Doc2vec; zero where there is none
    buyers: Floats  # (buyers, NODE_WIDTH) by Node2vec, like the next two
    categories: Floats
    items: Floats  # (width, NODE_WIDTH)


def embed(catalogue: Catalogue, profiles: Sequence[str], orders: csr_array) -> DomainA:
    """`orders` is (buyers, width): how many times each buyer ordered each item."""
    details = [f"{name} {label}" for name, label in zip(catalogue.names, catalogue.labels, strict=True)]
    details += [""] * (catalogue.width - len(details))
    ends = np.cumsum([len(profiles), len(catalogue.categories)])
    texts = np.split(doc2vec([*profiles, *catalogue.categories, *details]), ends)
    nodes = np.split(node2vec(heterogeneous_graph(texts, orders, catalogue.category_of)), ends)
    return DomainA(texts[0], *nodes)


def heterogeneous_graph(texts: Sequence[Floats], orders: csr_array, category_of: NDArray[np.intp]) -> csr_array:
    """The six edge types, over buyers, then categories, then items. `texts` holds the vectors of each."""
    buyers, categories, items = texts
    filed = np.flatnonzero(category_of)
    member = csr_array((np.ones(len(filed)), (category_of[filed], filed)), (len(categories), len(items)))
    buyer_item = unit_rows(orders, norm=1)
    buyer_category = unit_rows(orders @ member.T, norm=1)
    category_item = unit_rows(member.multiply(orders.sum(0) + 1).tocsr(), norm=1)
    blocks = [
        [similarity_edges(buyers, np.zeros(len(buyers), np.intp)), buyer_category, buyer_item],
        [buyer_category.T, similarity_edges(categories, np.zeros(len(categories), np.intp)), category_item],
        [buyer_item.T, category_item.T, similarity_edges(items, category_of)],
    ]
    # Each type of edge gets an equal part of a node's weight, or walks would stay among alike texts.
    return block_array([[unit_rows(block.tocsr(), norm=1) for block in row] for row in blocks], format="csr")


def doc2vec(texts: Sequence[str]) -> Floats:
    documents = {text: stems(text[:2000]) for text in texts}
    tags = {text: tag for tag, text in enumerate(text for text in documents if documents[text])}
    vectors = np.zeros((len(tags) + 1, TEXT_WIDTH), np.float32)
    if tags:
        corpus = [TaggedDocument(documents[text], [tag]) for text, tag in tags.items()]
        model = Doc2Vec(corpus, dm=0, vector_size=TEXT_WIDTH, min_count=1, sample=0, alpha=0.1, epochs=10, workers=1)
        vectors[:-1] = _standardised(model.dv.vectors)
    return vectors[[tags.get(text, -1) for text in texts]]


def similarity_edges(vectors: Floats, groups: NDArray[np.intp]) -> csr_array:
    """Equation 1, on closeness in place of distance, for each node's nearest few.

    Many nodes are compared in blocks, in the order of their groups, so that the work grows with their number.
    """
    edges = csr_array((len(vectors), len(vectors)), dtype=np.float32)
    described = np.flatnonzero(vectors.any(1))
    described = described[np.argsort(groups[described], stable=True)]
    for block in np.array_split(described, len(described) // BLOCK + 1) if len(described) > 1 else ():
        squares = np.square(vectors[block]).sum(1)
        distance = np.sqrt(np.maximum(squares[:, None] + squares - 2 * vectors[block] @ vectors[block].T, 0))
        closeness = 1 - distance / max(distance.max(), 1e-9)
        np.fill_diagonal(closeness, 0)
        # Without a tie-break, all buyers with one profile would link to the same few.
        closeness += np.random.default_rng(0).random(closeness.shape, np.float32) * 1e-3
        count = min(NEAREST, len(block) - 1)
        nearest = np.argpartition(-closeness, count - 1, axis=1)[:, :count]
        weights = np.take_along_axis(closeness, nearest, 1).ravel()
        places = np.repeat(block, count), block[nearest].ravel()
        edges += csr_array((np.where(weights > ALPHA, weights, 0), places), edges.shape)
    return edges.maximum(edges.T)


def node2vec(graph: csr_array) -> Floats:
    vectors = np.zeros((graph.shape[0], NODE_WIDTH), np.float32)
    walks = random_walks(graph).tolist()
    model = Word2Vec(walks, sg=1, vector_size=NODE_WIDTH, window=5, min_count=1, epochs=1, alpha=0.05, workers=1)
    vectors[model.wv.index_to_key] = _standardised(model.wv.vectors)
    return vectors


def random_walks(graph: csr_array) -> NDArray[np.intp]:
    """(walks, WALK_LENGTH). A step is drawn by weight, then kept or drawn again to give Node2vec's p and q."""
    random = np.random.default_rng(0)
    graph.eliminate_zeros()
    graph.sort_indices()
    total = np.append(0, np.cumsum(graph.data, dtype=np.float64))

    def step(nodes: NDArray[np.intp]) -> NDArray[np.intp]:
        first, end = graph.indptr[nodes], graph.indptr[nodes + 1]
        drawn = np.searchsorted(total, random.uniform(total[first], total[end]), side="right") - 1
        return np.asarray(graph.indices[np.clip(drawn, first, end - 1)], np.intp)

    linked = np.flatnonzero(np.diff(graph.indptr))
    starts = random.permutation(np.tile(linked, np.clip(MOST_STEPS // (WALK_LENGTH * len(linked)), 1, WALKS)))
    walks = [starts, step(starts)]
    while len(walks) < WALK_LENGTH:
        before, here = walks[-2:]
        after, waiting = here.copy(), np.arange(len(here))
        while len(waiting):
            after[waiting] = drawn = step(here[waiting])
            bias = np.select([drawn == before[waiting], graph[before[waiting], drawn] > 0], [1 / RETURN, 1], 1 / IN_OUT)
            waiting = waiting[random.random(len(waiting)) * max(1 / RETURN, 1, 1 / IN_OUT) > bias]
        walks.append(after)
    return np.stack(walks, 1)


def _standardised(vectors: Floats) -> Floats:
    centred = vectors - vectors.mean(0)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9))
