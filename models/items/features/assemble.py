"""The signals of the blend for a batch of buyers: a few over the whole catalogue, and all for the candidates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from purveyor.models.items.data.buyer_batch import BuyerBatch
from purveyor.models.items.data.catalogue import Floats, Rows, dense_product, incidence, unit_rows
from purveyor.models.items.features.repeats import BUYER_SIGNALS, REPEAT_SIGNALS
from purveyor.models.items.features.trends import TRENDS
from purveyor.models.items.gres.attention import tower
from purveyor.models.items.model import ItemModel

CANDIDATES = 80  # of new items, and as many of the buyer's own
NEVER = np.float32(-1e9)

ORDER_SIGNALS = ("gres", "gres_lift", "ease", "peers", "namesakes", "category_taste")
PRODUCT_SIGNALS = (
    *("has_fresh", "has_categories", "has_items", "fresh_item", "fresh_category", "standing_item", "standing_category"),
    *("name_match", "ridge", "alike", "likeness", "chance", "gres_in_category", "chance_in_category"),
)
SIGNALS = (*ORDER_SIGNALS, *TRENDS, *REPEAT_SIGNALS, *BUYER_SIGNALS, *PRODUCT_SIGNALS)


class ItemFeatures:
    def __init__(self, model: ItemModel, context: BuyerBatch, buyers: Sequence[str], vectors: Floats | None) -> None:
        """`vectors` are Tree2vec's for `context.products`, if the model has them."""
        self.model, self.context, self.rows = model, context, np.arange(context.size)[:, None]
        repeats, catalogue = context.repeats, model.catalogue
        self.entry = np.full(context.taste.shape, -1, np.int32)  # in `repeats`
        self.entry[repeats.buyer, repeats.item] = np.arange(len(repeats.item))
        self.lift = self._gres(buyers, vectors) if model.gres else np.zeros(context.taste.shape, np.float32)
        self.ease = dense_product(context.taste, model.neighbours)
        self.namesakes = dense_product(context.taste, model.namesakes)
        self.peers = np.log(1 + model.trends.among_peers(context.taste))  # log1p is ten times as slow
        if context.products:
            trees = [product.tree for product in context.products]
            categories = incidence([tree.branches() for tree in trees], catalogue.category_row)
            self.fresh_category, self.standing_category = (
                (weights @ categories).toarray() > 0 for weights in (context.fresh, context.standing)
            )
            self.fresh_item, self.standing_item = self._ingredients(True), self._ingredients(False)
            fresh = np.unique(context.fresh.indices)
            weights, trees = context.fresh[:, fresh], [trees[column] for column in fresh]
            self.name_match = np.minimum((weights.sign() @ catalogue.name_matches(trees)).toarray(), 1)
            predicted = model.precedents.predict(catalogue, trees)
            self.ridge, self.alike, self.likeness = (unit_rows(weights, norm=1) @ each for each in predicted)

    def _gres(self, buyers: Sequence[str], vectors: Floats | None) -> Floats:
        gres, context = self.model.gres, self.context
        domain_a = context.taste @ gres["ordered"] + gres["own"][[self.model.buyer_row.get(b, -1) for b in buyers]]
        domain_b = np.zeros_like(domain_a)
        if vectors is not None:
            domain_b = context.fresh @ vectors + context.standing @ vectors @ gres["standing"]
        return np.asarray(tower(gres, "buyer", domain_a, domain_b) @ gres["offered"].T)

    def _ingredients(self, fresh: bool) -> NDArray[np.bool_]:
        named, row = np.zeros(self.entry.shape, bool), self.model.catalogue.row
        for marks, menu, spare in zip(named, self.context.menus, self.context.unknown_items, strict=True):
            items = {item for product in menu if product.fresh == fresh for _, item in product.tree.ingredients}
            marks[[column for item in items if (column := row.get(item, spare.get(item))) is not None]] = True
        return named

    def marked(self, items: set[str]) -> NDArray[np.bool_]:
        """(buyers, width): the columns of these items."""
        marks, row = np.zeros(self.entry.shape, bool), self.model.catalogue.row
        marks[:, [row[item] for item in items if item in row]] = True
        for own, spare in zip(marks, self.context.unknown_items, strict=True):
            if spare:
                own[[column for item, column in spare.items() if item in items]] = True
        return marks

    def candidates(self, count: int, removed: NDArray[np.bool_], blended: bool) -> tuple[Rows, NDArray[np.bool_]]:
        """(buyers, 2 * count) columns, items never ordered and then the buyer's own, and which places are filled."""
        repeats, known = self.context.repeats, len(self.model.catalogue.ids)
        score = self.lift + self.model.popularity
        if blended:
            score += 8 * self.ease + 0.7 * self.peers + 2 * self.namesakes
        if blended and self.context.products:
            needed = self.fresh_category[:, self.model.catalogue.category_of]
            score += 3 * (self.ridge + self.alike + self.name_match + needed) + np.float32(20) * self.fresh_item
            score += np.float32(3) * self.standing_item
        score[:, known:] = NEVER
        for spare, row in zip(self.context.unknown_items, score, strict=True):
            if spare:
                row[list(spare.values())] = row.max() if blended else 0
        score[removed] = NEVER

        own_score = score[repeats.buyer, repeats.item]
        keep = np.flatnonzero(own_score > NEVER)
        if not blended or self.context.fresh.nnz:
            by_repeats = blended & (np.diff(self.context.fresh.indptr) == 0)
            keep = keep[np.lexsort((np.where(by_repeats[repeats.buyer], 0, -own_score)[keep], repeats.buyer[keep]))]
        buyer = repeats.buyer[keep]
        place = np.arange(len(keep)) - np.searchsorted(buyer, np.arange(len(score)))[buyer]
        own = np.full((len(score), count), -1)
        own[buyer[place < count], place[place < count]] = repeats.item[keep[place < count]]

        score[repeats.buyer, repeats.item] = NEVER
        new = np.argpartition(score, -count, axis=1)[:, -count:] if count < score.shape[1] else np.argsort(score)
        return np.hstack([new, own]), np.hstack([score[self.rows, new] > NEVER, own >= 0])

    def at(self, columns: Rows, filled: NDArray[np.bool_]) -> Floats:
        """(SIGNALS, buyers, candidates)"""
        model, repeats, cells = self.model, self.context.repeats, self.rows * self.entry.shape[1] + columns
        category_of, categories = model.catalogue.category_of, len(model.catalogue.categories)
        groups = self.rows * categories + category_of[columns]
        taste = np.bincount(
            repeats.buyer * categories + category_of[repeats.item], repeats.strength, len(columns) * categories
        )
        lift = self.lift.take(cells)
        gres = np.where(filled, lift + model.popularity[columns], NEVER)
        gres = np.maximum(gres - gres.max(1, keepdims=True), -30)
        gres -= np.log(np.exp(gres).sum(1, keepdims=True))
        signals = [
            gres,
            lift
            - (lift * filled).sum(1, keepdims=True) / np.maximum(filled.sum(1, keepdims=True), 1, dtype=np.float32),
            np.arcsinh(40 * self.ease.take(cells)),
            self.peers.take(cells),
            np.arcsinh(20 * self.namesakes.take(cells)),
            np.log1p(taste.take(groups).astype(np.float32)),
            *model.trends.items.T[:, columns],
            *np.vstack([repeats.signals, np.zeros(len(REPEAT_SIGNALS), np.float32)]).T[:, self.entry.take(cells)],
            *repeats.buyer_signals.T[:, :, None],
        ]
        if self.context.products:
            ridge, has_fresh = self.ridge.take(cells), np.diff(self.context.fresh.indptr)[:, None] > 0
            alike = self.alike.take(cells)
            chance = np.maximum(ridge + alike, 0) / 2
            signals += [
                has_fresh,
                self.fresh_category.any(1, keepdims=True),
                self.fresh_item.any(1, keepdims=True),
                self.fresh_item.take(cells),
                self.fresh_category.take(groups),
                self.standing_item.take(cells),
                self.standing_category.take(groups),
                self.name_match.take(cells),
                np.arcsinh(30 * ridge),
                np.arcsinh(30 * alike),
                self.likeness[:, None],
                chance,
                _share(np.exp(gres) * filled, groups) * has_fresh,
                _share(chance * filled, groups),
            ]
        stacked = np.zeros((len(SIGNALS), *columns.shape), np.float32)
        for layer, signal in zip(stacked, signals, strict=False):
            layer[:] = signal
        if any(self.context.unknown_items):
            _impute(
                stacked[: len(ORDER_SIGNALS) + len(TRENDS)],
                filled,
                columns < len(model.catalogue.ids),
                self.entry.take(cells) >= 0,
            )
        return stacked


def _impute(learned: Floats, filled: NDArray[np.bool_], known: NDArray[np.bool_], own: NDArray[np.bool_]) -> None:
    """An item that came after training is not unpopular, but unknown. It is taken to be like the buyer's others."""
    like = filled & known & (own | ~(filled & known & own).any(1, keepdims=True))
    mean = (learned * like).sum(2, keepdims=True) / np.maximum(like.sum(1, keepdims=True), 1)
    np.copyto(learned, mean, where=~known)


def _share(amounts: Floats, groups: Rows) -> Floats:
    return np.asarray(amounts / (np.bincount(groups.ravel(), amounts.ravel())[groups] + 1e-6), np.float32)
