"""Training, in two stages. Everything is fitted on the earlier orders, and the blend is weighed on the latest ones.

Then the signals learn those latest orders too, and the blend keeps its weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from purveyor.models.items.data.buyer_batch import ListedProduct, products_of
from purveyor.models.items.data.buyer_history import DAY
from purveyor.models.items.data.catalogue import SPARE, Catalogue, Floats, unit_rows
from purveyor.models.items.data.examples import Examples
from purveyor.models.items.data.holdout import Holdout
from purveyor.models.items.data.order_log import OrderLog
from purveyor.models.items.features.demand import Demand
from purveyor.models.items.features.similar_products import SimilarProducts
from purveyor.models.items.gres import node2vec
from purveyor.models.items.gres.bert import encode
from purveyor.models.items.gres.network import Fitting, Gres
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.model import ItemModel, digest
from purveyor.models.items.ranking.ranker import fit_ranker
from purveyor.models.items.variant import Variant
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import Card, ModelFile, Recipe
from purveyor.models.recency import latest
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of

LEAST_ORDERS = 20
EPOCHS, MOST_STEPS = 30, 700


def train(tables: Tables, settings: Settings, *, recipe: Recipe = "default", progress: Progress = silent) -> ModelFile:
    model = ItemTraining(tables, settings, Variant(settings.items.encoder, recipe), progress).run()
    times = table_of(topics.ORDERS, tables)["ordered_at"]
    card = Card(
        kind="items",
        recipe=recipe,
        rows=len(times),
        data_from=times.min(),
        data_until=times.max(),
        settings=settings.items.model_dump(),
    )
    return ModelFile(card, model.to_tensors())


@contextmanager
def _seeded_on_one_thread() -> Iterator[None]:
    """Threads that share a small product spin while they wait for each other, which on a busy machine is for long.

    Only BERT gains much from more cores, and it takes whole batches on threads of its own.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1), torch.random.fork_rng([]):
            torch.manual_seed(0)
            yield
    finally:
        torch.set_num_threads(threads)


class ItemTraining:
    def __init__(self, tables: Tables, settings: Settings, variant: Variant, progress: Progress = silent) -> None:
        self.variant, self.progress = variant, progress
        self._read = partial(
            encode, variant.encoder, level_positions=variant.level_positions, threads=torch.get_num_threads()
        )
        progress("Reading orders", 0)
        self.log = log = OrderLog.of(tables)
        if (orders := len(log.baskets)) < LEAST_ORDERS:
            raise NotEnoughData(f"Item recommendations need {LEAST_ORDERS} orders, and there are {orders}.")
        items = table_of(topics.ITEMS, tables).select("item_id", "name", "category").iter_rows()
        self.catalogue = Catalogue.of(
            {item: (name, category) for item, name, category in items},
            (item for basket in log.baskets for item in basket.items),
            [listing.tree for menu in log.menus.values() for listing in menu.listings()],
        )
        self.profiles = dict(table_of(topics.BUYERS, tables).select("buyer_id", "profile").iter_rows())
        self.buyers = sorted({*log.menus, *self.profiles})
        self.cases = log.cases(settings.items.horizon_days * DAY)
        self.nothing = Holdout(2**62, {})
        self.holdout = Holdout.of(log.baskets, self.cases) if variant.recipe == "default" else self.nothing
        taught = self.holdout.hidden_from(self.cases, log.baskets)
        self.examples = Examples.of(log, taught, self.catalogue, variant.recipe)

    @_seeded_on_one_thread()
    def run(self, blended: bool = True) -> ItemModel:
        fitting = self._prepare()
        epochs = self._fit_earlier(fitting)
        ranker = {}
        if self.variant.recipe == "default" and blended:
            self.progress("Weighing the blend", 0.7)
            earlier = self._with_gres(self._linear(self.holdout), fitting, self.examples.context.products)
            ranker = self._weigh(earlier)
        self._fit_latest(fitting, epochs)
        self.progress("Packing the model", 0.95)
        histories = self.log.histories
        served = {each: None for history in histories.values() for each in products_of(history, self.variant.recipe)}
        model = self._with_gres(self._linear(self.nothing), fitting, list(served))
        packed = {buyer: history.to_bytes() for buyer, history in histories.items()}
        return replace(model, ranker=ranker, histories=packed)

    @_seeded_on_one_thread()
    def without_gres(self) -> ItemModel:
        """The blend of the other signals, weighed anew."""
        return replace(self._linear(self.nothing), ranker=self._weigh(self._linear(self.holdout)))

    def _weigh(self, earlier: ItemModel) -> dict[str, Floats]:
        return fit_ranker(earlier, self._demand(self.nothing), self.holdout.cases(self.cases))

    def _demand(self, without: Holdout) -> Demand:
        baskets = [basket for basket in self.log.baskets if not without.holds(basket.buyer, basket.at)]
        return Demand(baskets, self.catalogue, self.buyers)

    def _held(self, holdout: Holdout) -> np.typing.NDArray[np.bool_]:
        return np.array(list(map(holdout.holds, self.examples.buyers, self.examples.at.tolist())))

    def _prepare(self) -> Fitting:
        catalogue, variant = self.catalogue, self.variant
        products, names = self.examples.context.products, [((0, name),) for name in catalogue.names]
        read = self._read(names, progress=lambda step, done: self.progress(step, 0.02 + 0.08 * done)).astype(np.float32)
        reading = partial(self._read, progress=lambda step, done: self.progress(step, 0.1 + 0.27 * done))
        tree_batch = TreeBatch.of(products, catalogue, variant, reading)
        self.progress("Walking the graph of orders", 0.37)
        earlier, profiles = self._demand(self.holdout), [self.profiles.get(buyer, "") for buyer in self.buyers]
        domain_a = node2vec.embed(catalogue, profiles, earlier.by_buyer(np.ones(len(earlier.at))))
        network = Gres(catalogue, variant, domain_a, np.pad(read, ((0, SPARE), (0, 0))))
        return Fitting(network, self.examples, tree_batch, self._demand(self.nothing))

    def _fit_earlier(self, fitting: Fitting) -> int:
        """Until the loss on the held-out orders stops falling. Gives the number of epochs."""
        held, losses = self._held(self.holdout), [np.inf]
        checked = np.flatnonzero(held)[:: held.sum() // 2048 + 1]
        for epoch in range(1, EPOCHS + 1):
            self.progress("Training GReS", 0.45 + 0.25 * max(epoch / EPOCHS, min(fitting.steps / MOST_STEPS, 1)))
            fitting.epoch(self.examples.chance * ~held)
            losses.append(fitting.loss_on(checked) if len(checked) else -epoch)
            if fitting.steps > MOST_STEPS or (epoch > 3 and losses[-1] > losses[-3] - 0.003):
                break
        return epoch

    def _fit_latest(self, fitting: Fitting, epochs: int) -> None:
        """The held-out examples, among earlier ones so that those are not forgotten."""
        held = self._held(self.holdout)
        for epoch in range(rounds := (epochs + 1) // 2 if held.any() else 0):
            self.progress("Learning the latest orders", 0.85 + 0.1 * epoch / rounds)
            fitting.epoch(self.examples.chance * np.where(held, 1, 2 * held.mean()))

    def _linear(self, without: Holdout) -> ItemModel:
        catalogue, examples, demand = self.catalogue, self.examples, self._demand(without)
        fresh, until = examples.context.fresh, int(latest(demand.at, 365 * DAY))
        taught = np.flatnonzero(examples.plainest & ~self._held(without) & (np.diff(fresh.indptr) > 0))
        terms = fresh[taught] @ catalogue.term_matrix([product.tree for product in examples.context.products])
        precedents = SimilarProducts.of(catalogue, unit_rows(terms), examples.ordered[taught])
        links = demand.neighbours(), demand.namesakes(catalogue), demand.factors(until)
        return ItemModel(
            catalogue, self.variant, self.buyers, demand.trends(until), *links, precedents, demand.usual_quantities()
        )

    def _with_gres(self, model: ItemModel, fitting: Fitting, products: list[ListedProduct]) -> ItemModel:
        model = replace(model, gres=fitting.served.export())
        if not self.examples.context.products:
            return model
        vectors = model.embed(TreeBatch.of(products, self.catalogue, self.variant, self._read))
        return replace(model, products=dict(zip(map(digest, products), vectors, strict=True)))
