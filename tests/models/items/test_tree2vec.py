from functools import partial

import numpy as np
import pytest
import torch

from purveyor.models.items.data.buyer_batch import ListedProduct
from purveyor.models.items.data.catalogue import Catalogue
from purveyor.models.items.data.product_tree import Tree
from purveyor.models.items.gres import bert
from purveyor.models.items.gres.tree2vec import Tree2vec
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.variant import ABLATIONS, Variant
from tests.models.items import planted

PAELLA = Tree("paella", (("lime", ""), ("rice", "mussel"), ("rice", "saffron")))
TREES = [PAELLA, Tree("paella"), Tree("goulash", (("beef", "unheard of"),))]
CATALOGUE = Catalogue.of({}, [], TREES[:2])


def vectors(**removal):
    variant = Variant(planted.encoder(), **removal)
    read = partial(bert.encode, variant.encoder, level_positions=variant.level_positions)
    forest = TreeBatch.of([ListedProduct(tree, True) for tree in TREES], CATALOGUE, variant, read)
    torch.manual_seed(0)
    network = Tree2vec(CATALOGUE, variant, 16, 8).eval()
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return network.products(forest, np.arange(3)).detach().numpy(), forest.embed(weights, variant)


@pytest.mark.parametrize("removal", [{}, *ABLATIONS.values()])
def test_serving_equals_torch_geometric_and_each_ablation_changes_something(removal):
    learned, served = vectors(**removal)
    assert served == pytest.approx(learned, abs=2e-3)
    assert np.array_equal(learned, vectors()[0]) == (not removal)


def test_bert_reads_depth_first_with_separators_and_a_position_for_each_level():
    ((_, (tokens,), (positions,)),) = bert._batches(planted.encoder(), [CATALOGUE.walk(PAELLA)])
    text = " ".join(bert.load(planted.encoder())[0].convert_ids_to_tokens(tokens))
    assert text == "[CLS] paella - lime - rice - - mussel - - saffron [SEP]"
    assert positions[:-1] == [0, 1, 25, 26, 25, 26, 49, 50, 51, 49, 50, 51]


def test_only_texts_that_are_not_cached_are_encoded():
    known, asked = ((0, "tuna"),), []
    first = bert.encode(planted.encoder(), [known])

    def elsewhere(walks):
        asked.extend(walks)
        return np.zeros((len(walks), 16), np.float16)

    both = bert.encode(planted.encoder(), [((0, "never seen"),), known], elsewhere=elsewhere)
    assert asked == [((0, "never seen"),)]
    assert np.array_equal(both[1], first[0])
