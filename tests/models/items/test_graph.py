import numpy as np
import pytest
from scipy.sparse import csr_array

from purveyor.models.items.gres import node2vec


def test_all_six_types_of_edge_are_there_and_alike_nodes_are_linked():
    texts = np.array([[1, 0], [1, 0.1], [-1, 0]], np.float32)
    edges = node2vec.heterogeneous_graph([texts] * 3, csr_array(np.eye(3)), np.array([1, 1, 2])).toarray()
    assert edges.reshape(3, 3, 3, 3).any(axis=(1, 3)).all()
    assert np.array_equal(edges[:3, :3] > 0, [[0, 1, 0], [1, 0, 0], [0, 0, 0]])


def test_walks_follow_the_weights_and_lean_outwards():
    star = np.zeros((4, 4))
    star[0, 1:] = star[1:, 0] = 1, 1, 2
    walks = node2vec.random_walks(csr_array(np.kron(np.eye(200), star))) % 4
    before, after = walks[:, :-2].ravel(), walks[:, 2:].ravel()
    # From the leaf 1 by way of the centre: back at 1 / p, and on at 1 / q, each times its weight.
    assert np.bincount(after[before == 1]) / (before == 1).sum() == pytest.approx([0, 1 / 7, 2 / 7, 4 / 7], abs=0.02)
