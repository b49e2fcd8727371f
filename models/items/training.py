"""Training, in two stages. Everything is fitted on the earlier orders, and the blend is weighed on the latest ones.

Then the signals learn those latest orders too, and the blend keeps its weights.
"""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import torch

from purveyor.models.items import graph
from purveyor.models.items.blend import fit_ranker
from purveyor.models.items.catalogue import SPARE, Catalogue, scale_rows
from purveyor.models.items.context import products_of
from purveyor.models.items.encoder import encode
from purveyor.models.items.gres import Fitting, Gres
from purveyor.models.items.history import DAY
from purveyor.models.items.item_model import ItemModel, digest
from purveyor.models.items.ledger import Case, Ledger
from purveyor.models.items.lessons import Lessons, halved, told_in_depths
from purveyor.models.items.linear import Demand, ridge
from purveyor.models.items.recommender import Recommender
from purveyor.models.items.tree2vec import Forest
from purveyor.models.items.variant import Variant
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import Card, ModelFile, Recipe
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of

LEAST_ORDERS = 20
HELD_OUT, MOST_HELD_OUT = 0.15, 4_000  # orders that the blend is weighed on
EPOCHS, MOST_STEPS = 30, 700


def train(tables: Tables, settings: Settings, *, recipe: Recipe = "default", progress: Progress = silent) -> ModelFile:
    model = Training(tables, settings, Variant(settings.items.encoder, recipe), progress).run()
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


class Training:
    def __init__(self, tables: Tables, settings: Settings, variant: Variant, progress: Progress = silent) -> None:
        self.variant, self.progress = variant, progress
        progress("Reading orders", 0)
        self.ledger = ledger = Ledger.of(tables)
        if len(ledger.baskets) < LEAST_ORDERS:
            raise NotEnoughData(
                f"Item recommendations need {LEAST_ORDERS} orders, and there are {len(ledger.baskets)}."
            )
        items = table_of(topics.ITEMS, tables).select("item_id", "name", "category").iter_rows()
        self.catalogue = Catalogue.of(
            {item: (name, category) for item, name, category in items},
            (item for basket in ledger.baskets for item in basket.items),
            [listing.tree for menu in ledger.menus.values() for listing in menu.listings()],
        )
        self.profiles = dict(table_of(topics.BUYERS, tables).select("buyer_id", "profile").iter_rows())
        self.buyers = sorted({*ledger.menus, *self.profiles})
        self.cases = ledger.cases(settings.items.horizon_days * DAY)
        self.lessons = Lessons.of(ledger, self.cases, self.catalogue, variant.recipe)
        self.end = ledger.baskets[-1].at
        # The earlier orders end at `cut`. Where all share one time, none can be held out.
        cut = ledger.baskets[-1 - min(int(len(ledger.baskets) * HELD_OUT), MOST_HELD_OUT)].at
        earlier = max((basket.at for basket in ledger.baskets if basket.at < self.end), default=self.end)
        self.cut = self.end if variant.recipe == "paper" else min(cut, earlier)

    def run(self) -> ItemModel:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            fitting = self._prepare()
            epochs = self._fit_earlier(fitting)
            ranker = {}
            if self.variant.recipe == "default":
                self.progress("Weighing the blend", 0.75)
                self.earlier = self._with_gres(self._linear(self.cut), fitting)
                ranker = self.weigh(self.earlier)
                self._fit_latest(fitting, epochs)
        self.progress("Packing the model", 0.95)
        histories = self.ledger.histories()
        model = self._with_gres(self._linear(self.end), fitting, serving=True)
        packed = {buyer: msgspec.msgpack.encode(history) for buyer, history in histories.items()}
        return replace(model, ranker=ranker, histories=packed)

    def weigh(self, earlier: ItemModel) -> dict[str, np.ndarray]:
        """The ranker for a model that was fitted up to the cut."""
        return fit_ranker(Recommender(earlier), list(self._held_out()))

    def _held_out(self) -> Iterator[Case]:
        cases = ([case for case in self.cases if case.at > self.cut] or self.cases)[-MOST_HELD_OUT:]
        one_off = sum(bool(case.history.ordered) for case in cases) < len(cases) / 20
        for tellings in told_in_depths(cases, {"categories": MOST_HELD_OUT, "items": 300}):
            yield from map(halved, tellings) if one_off else tellings

    def _prepare(self) -> Fitting:
        catalogue, variant = self.catalogue, self.variant
        self.forest = Forest.of(
            self.lessons.context.products, catalogue, variant, lambda step, done: self.progress(step, 0.02 + 0.3 * done)
        )
        self.progress("Reading products and items", 0.32)
        read = encode(
            variant.encoder, [((0, name),) for name in catalogue.names], level_positions=variant.level_positions
        )
        self.progress("Walking the graph of orders", 0.37)
        earlier = Demand([basket for basket in self.ledger.baskets if basket.at <= self.cut], catalogue, self.buyers)
        profiles = [self.profiles.get(buyer, "") for buyer in self.buyers]
        domain_a = graph.embed(catalogue, profiles, earlier.by_buyer(np.ones(len(earlier.at))))
        network = Gres(catalogue, variant, domain_a, np.pad(read.astype(np.float32), ((0, SPARE), (0, 0))))
        demand = Demand(self.ledger.baskets, catalogue, self.buyers)
        return Fitting(network, self.lessons, self.forest, demand)

    def _fit_earlier(self, fitting: Fitting) -> int:
        """Until the loss on the latest orders stops falling. Gives the number of epochs."""
        earlier, losses = self.lessons.at <= self.cut, [np.inf]
        checked = np.flatnonzero(~earlier)[-2048:]
        for epoch in range(1, EPOCHS + 1):
            self.progress("Training GReS", 0.45 + 0.3 * max(epoch / EPOCHS, fitting.steps / MOST_STEPS))
            fitting.epoch(self.lessons.chance * earlier)
            losses.append(fitting.loss_on(checked) if len(checked) else -epoch)
            if DEBUG:
                print(epoch, fitting.steps, losses[-1], flush=True)
            if fitting.steps > MOST_STEPS or (epoch > 3 and losses[-1] > losses[-3] - 0.003):
                break
        return epoch

    def _fit_latest(self, fitting: Fitting, epochs: int) -> None:
        """The latest lessons, with as many earlier ones so that those are not forgotten."""
        latest = self.lessons.at > self.cut
        for epoch in range(rounds := (epochs + 1) // 2):
            self.progress("Learning the latest orders", 0.85 + 0.1 * epoch / rounds)
            fitting.epoch(self.lessons.chance * np.where(latest, 1, 2 * latest.mean()))

    def _linear(self, until: int) -> ItemModel:
        catalogue, lessons = self.catalogue, self.lessons
        demand = Demand([basket for basket in self.ledger.baskets if basket.at <= until], catalogue, self.buyers)
        terms = lessons.context.fresh @ catalogue.term_matrix([product.tree for product in lessons.context.products])
        weights = np.sqrt(lessons.chance * ((lessons.at <= until) | (until == self.end)))
        term_items = ridge(scale_rows(terms, weights), scale_rows(lessons.wanted, weights))
        return ItemModel(
            catalogue,
            self.variant,
            until,
            self.buyers,
            demand.trend(until),
            demand.neighbours(),
            term_items,
            {},
            {},
            {},
        )

    def _with_gres(self, model: ItemModel, fitting: Fitting, serving: bool = False) -> ItemModel:
        products, forest = self.lessons.context.products, self.forest
        if serving and products:
            histories = self.ledger.histories().values()
            products = list({each: None for history in histories for each in products_of(history, self.variant.recipe)})
            forest = Forest.of(products, self.catalogue, self.variant)
        vectors = fitting.served.tree2vec.vectors(forest) if products else ()
        return replace(
            model, gres=fitting.served.export(), products=dict(zip(map(digest, products), vectors, strict=True))
        )


DEBUG = False
