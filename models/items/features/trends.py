"""What is being ordered at one moment: by everyone, and by the buyers most like a given one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from purveyor.models.items.data.catalogue import Floats, dense_product


@dataclass(frozen=True)
class Trends:
    until: int
    items: Floats  # (width, TRENDS): the log of each item's decayed count, over the average item's
    traits: Floats  # (width, TRAITS)
    peer_tastes: csr_array  # (width, peers), for the buyers who lately took up new items
    peer_adoptions: csr_array  # (width, peers)

    def among_peers(self, taste: csr_array) -> Floats:
        """(buyers, width): what alike buyers have lately begun to order. The average item has 1."""
        likeness = np.square(dense_product(taste, self.peer_tastes).T, order="C")
        likeness *= taste.shape[1] / np.maximum(self.peer_adoptions.sum(0) @ likeness, 1e-9)
        return np.ascontiguousarray((self.peer_adoptions @ likeness).T)
