"""The last layers of GReS and the blend's ranker. The same lines run on torch to learn and on numpy to serve."""

import math
from collections.abc import Mapping
from typing import Any

Array = Any  # a torch tensor or a numpy array, of which only what they share is used
Weights = Mapping[str, Array]


def tower(weights: Weights, side: str, domain_a: Array, domain_b: Array) -> Array:
    """Element-wise attention between the two domains, then the MLP. `side` is buyer or item; all are (n, width)."""
    attention = domain_a @ weights[f"{side}_attend_a"] + domain_b @ weights[f"{side}_attend_b"]
    share = 1 / (1 + math.e ** -attention.clip(-30, 30))
    combined = share * domain_a + (1 - share) * domain_b
    hidden = (combined @ weights[f"{side}_hidden"] + weights[f"{side}_bias"]).clip(0)
    return combined + hidden @ weights[f"{side}_out"]


def ranker(weights: Weights, signals: Array) -> Array:
    """(n, signals) to (n, 2): logits for `new_items` and for `next_order`. A linear rule, and a learned correction."""
    # Beyond the range that it learned from, such as a buyer with no orders, a network's correction is arbitrary.
    hidden = signals.clip(weights["lowest"], weights["highest"])
    for layer in ("first", "second"):
        hidden = hidden @ weights[layer]
        hidden += weights[f"{layer}_bias"]  # in place, since new memory costs as much as the product
        hidden = hidden.clip(0)
    return signals @ weights["linear"] + hidden @ weights["out"]
