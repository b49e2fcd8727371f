"""The signals of the blend for a batch of buyers: a few over the whole catalogue, and all for the candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.items.data.buyer_batch import BuyerBatch
from purveyor.models.items.data.catalogue import Floats, Rows, dense_product, incidence, unit_rows
from purveyor.models.items.features.names import LEARNED_ROWS, SIGNALS, TRAITS, TRENDS
from purveyor.models.items.gres.attention import tower
from purveyor.models.items.model import ItemModel

CANDIDATES = 80  # of new items, and as many of the buyer's own
NEVER = np.float32(-1e9)


Signals = dict[str, NDArray[Any]]  # each broadcasts to (buyers, candidates)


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
        """(SIGNALS, buyers, candidates). Without products, their signals are 0."""
        model, catalogue = self.model, self.model.catalogue
        cells = self.rows * catalogue.width + columns
        groups = self.rows * len(catalogue.categories) + catalogue.category_of[columns]
        entries, lift = self.entry.take(cells), self.lift.take(cells)
        gres = np.where(filled, lift + model.popularity[columns], NEVER)
        gres = np.maximum(gres - gres.max(1, keepdims=True), -30)
        gres -= np.log(np.exp(gres).sum(1, keepdims=True))
        mean_lift = (lift * filled).sum(1, keepdims=True) / np.maximum(
            filled.sum(1, keepdims=True), 1, dtype=np.float32
        )
        signals = {
            "gres": gres,
            "gres_lift": lift - mean_lift,
            "ease": np.arcsinh(40 * self.ease.take(cells)),
            "peers": self.peers.take(cells),
            "namesakes": np.arcsinh(20 * self.namesakes.take(cells)),
            "low_rank": np.arcsinh(self._low_rank(columns)),
            "usual_quantity": model.log_quantities[columns],
            **dict(zip(TRENDS, model.trends.items.take(columns, 0).transpose(2, 0, 1), strict=True)),
            **dict(zip(TRAITS, model.trends.traits.take(columns, 0).transpose(2, 0, 1), strict=True)),
            **self._of_repeats(entries),
            **self._of_categories(groups, entries),
            **(self._of_products(cells, groups, filled, gres) if self.context.products else {}),
        }
        stacked = np.zeros((len(SIGNALS), *columns.shape), np.float32)
        for name, signal in signals.items():
            stacked[SIGNALS.index(name)] = signal
        if any(self.context.unknown_items):
            stacked[LEARNED_ROWS] = _imputed(stacked[LEARNED_ROWS], filled, columns < len(catalogue.ids), entries >= 0)
        return stacked

    def _low_rank(self, columns: Rows) -> Floats:
        """In units of its spread over the catalogue, so that long and short histories compare."""
        repeats, factors = self.context.repeats, self.model.factors
        starts = np.searchsorted(repeats.buyer, np.arange(repeats.buyers + 1))
        buyers = csr_array((np.sqrt(repeats.strength), repeats.item, starts), self.entry.shape) @ factors
        buyers /= np.sqrt(np.square(buyers) @ self.model.factor_variances + 1e-12)[:, None]
        return np.array([factors.take(own, 0) @ buyer for own, buyer in zip(columns, buyers, strict=True)])

    def _of_repeats(self, entries: Rows) -> Signals:
        repeats = self.context.repeats
        usual = self.model.log_quantities[repeats.item]
        known = (repeats.quantity > 0) & (usual > 0)
        above_usual = (repeats.quantity - usual) * known
        total, count = (np.bincount(repeats.buyer, each, repeats.buyers) for each in (above_usual, known))
        own = repeats.signals | {
            "quantity": above_usual,
            "quantity_for_buyer": (above_usual - (total / np.maximum(count, 1))[repeats.buyer]) * known,
        }
        about = {name: signal[:, None] for name, signal in repeats.buyer_signals.items()}
        return about | {name: _or_zero(signal, entries) for name, signal in own.items()}

    def _of_categories(self, groups: Rows, entries: Rows) -> Signals:
        """What the buyer has ordered from each candidate's category. A group is a buyer and a category."""
        repeats, catalogue = self.context.repeats, self.model.catalogue
        group = repeats.buyer * len(catalogue.categories) + catalogue.category_of[repeats.item]
        count = repeats.buyers * len(catalogue.categories)
        strength, variety, lately = (
            np.bincount(group, weights, count).take(groups).astype(np.float32)
            for weights in (repeats.strength, None, 0.7**repeats.orders_ago)
        )
        days_ago = np.full(count, np.log1p(400), np.float32)
        np.minimum.at(days_ago, group, repeats.signals["days_ago"])
        total = np.bincount(repeats.buyer, repeats.strength, repeats.buyers).astype(np.float32)
        return {
            "category_taste": np.log(1 + strength),
            "category_share": np.log((strength + 0.3) / (total[:, None] + 10)),
            "category_variety": np.log(1 + variety),
            "category_days_ago": days_ago.take(groups),
            "category_lately": np.log(1 + lately),
            "strength_in_category": _or_zero(repeats.strength, entries) / (strength + 0.3),
        }

    def _of_products(self, cells: Rows, groups: Rows, filled: NDArray[np.bool_], gres: Floats) -> Signals:
        ridge, alike = self.ridge.take(cells), self.alike.take(cells)
        has_fresh, chance = np.diff(self.context.fresh.indptr)[:, None] > 0, np.maximum(ridge + alike, 0) / 2
        return {
            "has_fresh": has_fresh,
            "has_categories": self.fresh_category.any(1, keepdims=True),
            "has_items": self.fresh_item.any(1, keepdims=True),
            "fresh_item": self.fresh_item.take(cells),
            "fresh_category": self.fresh_category.take(groups),
            "standing_item": self.standing_item.take(cells),
            "standing_category": self.standing_category.take(groups),
            "name_match": self.name_match.take(cells),
            "ridge": np.arcsinh(30 * ridge),
            "alike": np.arcsinh(30 * alike),
            "likeness": self.likeness[:, None],
            "chance": chance,
            "gres_in_category": _share(np.exp(gres) * filled, groups) * has_fresh,
            "chance_in_category": _share(chance * filled, groups),
        }


def _or_zero(of_entries: NDArray[np.floating], entries: Rows) -> Floats:
    """An entry of -1 is an item that the buyer has never ordered."""
    return np.concatenate([of_entries, [0]], dtype=np.float32).take(entries)


def _imputed(learned: Floats, filled: NDArray[np.bool_], known: NDArray[np.bool_], own: NDArray[np.bool_]) -> Floats:
    """An item that came after training is not unpopular, but unknown. It is taken to be like the buyer's others."""
    like = filled & known & (own | ~(filled & known & own).any(1, keepdims=True))
    mean = (learned * like).sum(2, keepdims=True) / np.maximum(like.sum(1, keepdims=True), 1)
    return np.where(known, learned, mean)


def _share(amounts: Floats, groups: Rows) -> Floats:
    return np.asarray(amounts / (np.bincount(groups.ravel(), amounts.ravel())[groups] + 1e-6), np.float32)
