"""Fitting the ranker that weighs GReS against the other signals, on cases that none of them has seen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from purveyor.models.items.data.catalogue import Floats, incidence
from purveyor.models.items.data.order_log import Case
from purveyor.models.items.features.assemble import CANDIDATES
from purveyor.models.items.features.demand import Demand
from purveyor.models.items.features.names import SIGNALS
from purveyor.models.items.gres.attention import Weights, ranker
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.recommender import Recommender

# Where learning starts. It is what remains for a signal that the cases lack, as with a first product.
RULE = {"gres": 0.7, "ease": 0.3, "ordered": 0.5, "strength": 1.5, "ridge": 0.3, "alike": 0.3, "name_match": 1.5}
RULE |= {"fresh_item": 15, "fresh_category": 2, "standing_item": 1, "standing_category": 0.3}
SNAPSHOTS = 10
HIDDEN = 48, 24
EPOCHS, BATCH = 8, 64
NOISE = 0.2  # standard deviations, by which a teacher sees each signal of a case shifted
TEACHERS = 5


def fit_ranker(model: ItemModel, demand: Demand, cases: Sequence[Case]) -> dict[str, Floats]:
    """One ranker fits much of the noise in a few thousand cases. The served one learns what several agree on."""
    signals, allowed, wanted = _examples(model, demand, cases)
    agreed = torch.zeros_like(wanted)
    for _ in range(TEACHERS):
        teacher = _fit(signals, allowed, wanted, NOISE)
        for part in torch.arange(len(signals)).split(BATCH):
            agreed[part] += _logits(teacher, signals[part], allowed[part]).softmax(1) / TEACHERS
    student = _fit(signals, allowed, agreed * wanted.sum(1, keepdim=True), noise=0)
    return {name: tensor.numpy() for name, tensor in student.items()}


def _logits(weights: Weights, signals: Tensor, allowed: Tensor) -> Tensor:
    return torch.as_tensor(ranker(weights, signals).masked_fill(~allowed, -1e4))


def _fit(signals: Tensor, allowed: Tensor, wanted: Tensor, noise: float) -> dict[str, Tensor]:
    rule = np.array([[RULE.get(signal, 0)] * 2 for signal in SIGNALS], np.float32)
    seen = signals[allowed[..., 1]]
    mean, spread, bounds = seen.mean(0), seen.std(0).nan_to_num(), {"lowest": seen.amin(0), "highest": seen.amax(0)}
    scale = torch.where(spread > 1e-4, 1 / spread.clip(0.3), 0)
    shapes = {"first": (len(SIGNALS), HIDDEN[0]), "second": HIDDEN}
    learned = {name: torch.randn(shape) * shape[0] ** -0.5 for name, shape in shapes.items()}
    learned |= {"first_bias": torch.zeros(HIDDEN[0]), "second_bias": torch.zeros(HIDDEN[1])}
    learned |= {"linear": torch.zeros(len(SIGNALS), 2), "out": torch.zeros(HIDDEN[1], 2)}

    def weights() -> dict[str, Tensor]:
        """With the scaling of the signals folded in."""
        first, linear = scale[:, None] * learned["first"], scale[:, None] * learned["linear"] + torch.tensor(rule)
        return learned | bounds | {"first": first, "first_bias": learned["first_bias"] - mean @ first, "linear": linear}

    # The steps grow with the cases, in number and in size, so that a few cases move the rule only a little.
    rate = 0.01 * min(1, len(signals) / 1000)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(signals)).split(BATCH)]
    optimizer = torch.optim.AdamW(
        [tensor.requires_grad_() for tensor in learned.values()], rate, weight_decay=0.6 if noise else 0.1, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        shifted = signals[batch] + noise * spread * torch.randn(len(batch), 1, len(SIGNALS))
        logits = _logits(weights(), shifted, allowed[batch])
        optimizer.zero_grad()
        (-logits.log_softmax(1) * wanted[batch]).sum().backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.detach() for name, tensor in weights().items()}


def _as_served(model: ItemModel, demand: Demand, cases: Sequence[Case]) -> Iterator[tuple[Recommender, Sequence[Case]]]:
    """The cases in order, in chunks, each with the trends of a little before it.

    With the trends of one moment, the ranker would learn which items happened to rise just then.
    """
    size = -(-len(cases) // SNAPSHOTS)
    for start in range(0, len(cases), size):
        # As in a served model, whose trends are as of the last order that it saw.
        until = int(demand.at[demand.at < cases[start].at].max(initial=0))
        recommender = Recommender(replace(model, trends=demand.trends(until)))
        yield from ((recommender, chunk) for chunk in recommender.chunks(cases[start : start + size]))


def _examples(model: ItemModel, demand: Demand, cases: Sequence[Case]) -> tuple[Tensor, Tensor, Tensor]:
    """Signals (cases, candidates, SIGNALS); then what each list may hold, and should: (cases, candidates, 2)."""
    catalogue, parts = model.catalogue, []
    for recommender, chunk in _as_served(model, demand, cases):
        signals = recommender.signals([case.buyer for case in chunk], [case.history for case in chunk])
        columns, filled = signals.candidates(CANDIDATES, np.zeros(signals.entry.shape, bool), blended=True)
        outcomes = [case.adopted for case in chunk], [case.ordered for case in chunk]
        truths = [
            incidence(items, catalogue.row, catalogue.width).toarray()[signals.rows, columns] for items in outcomes
        ]
        allowed = np.stack([filled & (signals.entry[signals.rows, columns] < 0), filled], 2)
        parts.append((signals.at(columns, filled).transpose(1, 2, 0), allowed, np.stack(truths, 2) * allowed))
    stacked, allowed, wanted = (np.ascontiguousarray(np.concatenate(part)) for part in zip(*parts, strict=True))
    per_buyer = Counter(case.buyer for case in cases)
    share = np.array([per_buyer[case.buyer] ** -0.5 for case in cases], np.float32)[:, None, None]
    wanted *= share / np.sqrt(np.maximum(wanted.sum(1, keepdims=True), 1))
    return torch.from_numpy(stacked), torch.from_numpy(allowed), torch.from_numpy(wanted)
