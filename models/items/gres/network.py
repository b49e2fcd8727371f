"""The GReS network, and how it is fitted. What serving needs of it is exported as plain arrays."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from purveyor.models.items.data.catalogue import Catalogue, Floats, Rows
from purveyor.models.items.data.examples import Examples
from purveyor.models.items.features.demand import Demand
from purveyor.models.items.features.names import TRENDS
from purveyor.models.items.gres.attention import tower
from purveyor.models.items.gres.node2vec import DomainA
from purveyor.models.items.gres.tree2vec import Tree2vec, pooled
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.variant import Variant

WIDTH = 128
BATCH = 384
SOFTMAX_ITEMS = 4096  # of a larger catalogue, each step sees the batch's own items and this many others
PERIODS = 24  # at whose starts popularity is taken
NEGATIVES = 4  # for each ordered item, in the paper's recipe


class Gres(nn.Module):
    own_features: Tensor
    item_nodes: Tensor
    item_read: Tensor

    def __init__(self, catalogue: Catalogue, variant: Variant, domain_a: DomainA, item_read: Floats) -> None:
        super().__init__()
        self.variant = variant
        # A buyer's own node has seen the orders that are to be predicted, and cannot follow new ones.
        own = domain_a.buyers if variant.recipe == "paper" else domain_a.profiles
        nodes = np.hstack([domain_a.items, domain_a.categories[catalogue.category_of]])
        for name, features in {"own_features": own, "item_nodes": nodes, "item_read": item_read}.items():
            self.register_buffer(name, torch.tensor(features, dtype=torch.float32))
        self.tree2vec = Tree2vec(catalogue, variant, item_read.shape[1], WIDTH)
        self.own = nn.Linear(own.shape[1], WIDTH)
        self.as_ordered, self.as_offered = (nn.Linear(nodes.shape[1], WIDTH, bias=False) for _ in range(2))
        self.ordered, self.offered = (nn.Parameter(0.02 * torch.randn(catalogue.width, WIDTH)) for _ in range(2))
        self.layers = nn.ParameterDict({"standing": torch.zeros(WIDTH, WIDTH)})
        for side in ("buyer", "item"):
            self.layers[f"{side}_bias"] = torch.zeros(WIDTH)
            for layer in ("attend_a", "attend_b", "hidden", "out"):
                self.layers[f"{side}_{layer}"] = 0.05 * torch.randn(WIDTH, WIDTH)
        self.popularity = nn.Parameter(torch.full((len(TRENDS),), 0.12 * (variant.recipe == "default")))
        self.repeat = nn.Parameter(torch.ones(2))
        self.dropout = nn.Dropout(0.3)

    def buyers(self, taste: csr_array, own: Tensor, fresh: Tensor, standing: Tensor) -> Tensor:
        ordered = pooled(taste, self.ordered) + self.as_ordered(pooled(taste, self.item_nodes))
        domain_a, domain_b = ordered + self.own(self.own_features[own]), fresh + standing @ self.layers["standing"]
        return torch.as_tensor(tower(dict(self.layers), "buyer", self.dropout(domain_a), self.dropout(domain_b)))

    def items(self, rows: Tensor) -> Tensor:
        domain_a = self.offered.index_select(0, rows) + self.as_offered(self.item_nodes[rows])
        return 0.25 * torch.as_tensor(
            tower(dict(self.layers), "item", domain_a, self.tree2vec.items(rows, self.item_read[rows]))
        )

    @torch.no_grad()
    def export(self) -> dict[str, Floats]:
        self.eval()
        tensors = {
            "ordered": self.ordered + self.as_ordered(self.item_nodes),
            "offered": self.items(torch.arange(len(self.offered), device=self.offered.device)),
            "own": torch.cat([self.own(self.own_features), self.own.bias[None]]),  # the last is any new buyer's
            "popularity": self.popularity,
            **self.layers,
            **{f"tree2vec.{name}": tensor for name, tensor in self.tree2vec.state_dict().items()},
        }
        return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


class Fitting:
    """A network in training, with the running average of its weights, which is what gets served."""

    def __init__(self, network: Gres, examples: Examples, tree_batch: TreeBatch, demand: Demand) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network, self.examples, self.tree_batch = network.to(self.device), examples, tree_batch
        self.average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.95))
        self.random, self.steps = np.random.default_rng(0), 0
        self.own = np.array([demand.buyer_row[buyer] for buyer in examples.buyers])
        starts = np.quantile(examples.at, np.arange(PERIODS) / PERIODS, method="lower")
        self.period = np.searchsorted(starts, examples.at, side="right") - 1
        self.trends = self._tensor(np.stack([demand.item_trends(start - 1) for start in starts]))
        self.paper = network.variant.recipe == "paper"
        # A buyer's past can tell the examples apart, so what reads it learns slowly, or it would memorise them.
        slow = [network.ordered, network.layers["standing"], *network.own.parameters()]
        rest = [each for each in network.parameters() if all(each is not other for other in slow)]
        groups: list[dict[str, Any]] = [{"params": slow, "lr": 0.0015}, {"params": rest}]
        self.optimizer = torch.optim.AdamW(
            groups,
            lr=0.0015 if self.paper else 0.005,
            weight_decay=0 if self.paper else 0.3,
            fused=True,
        )

    @property
    def served(self) -> Gres:
        assert isinstance(self.average.module, Gres)
        return self.average.module

    def epoch(self, chance: Floats) -> None:
        """Show each example with the given chance."""
        self.network.train()
        shown = self.random.permutation(np.flatnonzero(self.random.random(len(chance)) < chance))
        # Few examples get smaller batches, and so enough steps.
        for batch in np.array_split(shown, max(len(shown) // BATCH, min(len(shown) // 8, 12), 1)) if len(shown) else ():
            self.optimizer.zero_grad()
            self._loss(self.network, batch, self.random).backward()
            self.optimizer.step()
            self.average.update_parameters(self.network)
            self.steps += 1

    @torch.no_grad()
    def loss_on(self, chosen: Rows) -> float:
        random, batches = np.random.default_rng(0), np.array_split(chosen, len(chosen) // 1024 + 1)
        return float(np.mean([self._loss(self.served.eval(), batch, random).item() for batch in batches]))

    def _loss(self, network: Gres, batch: Rows, random: np.random.Generator) -> Tensor:
        context, wanted = self.examples.context, self.examples.wanted[batch]
        items = np.arange(wanted.shape[1])
        if len(items) > 2 * SOFTMAX_ITEMS:
            items = np.union1d(wanted.indices, random.choice(items, SOFTMAX_ITEMS))
            wanted = wanted[:, items]
        taste, rows = context.taste[batch], self._tensor(items)
        products = self._products(network, context.fresh[batch], context.standing[batch], random)
        logits = network.buyers(taste, self._tensor(self.own[batch]), *products) @ network.items(rows).T
        example, item = map(self._tensor, wanted.nonzero())
        if self.paper:
            others = logits[example[:, None], self._tensor(random.integers(len(items), size=(len(item), NEGATIVES)))]
            return (nn.functional.softplus(-logits[example, item]) + nn.functional.softplus(others).sum(1)).mean()

        # Popularity at the time and the buyer's repeats are given, so that the vectors learn what those do not explain.
        logits += (self.trends[:, rows] @ network.popularity).index_select(0, self._tensor(self.period[batch]))
        own = taste[:, items].tocoo()
        repeats = network.repeat[0] + 4 * network.repeat[1] * self._tensor(own.data)
        logits.index_put_((self._tensor(own.row).long(), self._tensor(own.col).long()), repeats, accumulate=True)
        weights = self._tensor(np.diff(wanted.indptr).astype(np.float32))[example] ** -0.5
        return -(logits.log_softmax(1)[example, item] * weights).sum() / weights.sum()

    def _products(
        self, network: Gres, fresh: csr_array, standing: csr_array, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        # A sample of about two standing products has the same mean as the whole menu, at a fraction of the cost.
        chance = np.minimum(2 * standing.data, 1)
        standing.data *= (random.random(standing.nnz) < chance) / chance
        standing.eliminate_zeros()
        chosen = np.union1d(fresh.indices, standing.indices)
        if not len(chosen):
            return (torch.zeros(fresh.shape[0], WIDTH, device=self.device),) * 2
        vectors = network.tree2vec.products(self.tree_batch, chosen)
        return pooled(fresh[:, chosen], vectors), pooled(standing[:, chosen], vectors)

    def _tensor(self, array: Floats | Rows) -> Tensor:
        return torch.as_tensor(array, device=self.device)
