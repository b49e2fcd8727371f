"""The batch function that the stream, `score` and `evaluate` share: histories in, two ranked lists out."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from purveyor.models.items.data.assortment import Assortment
from purveyor.models.items.data.buyer_batch import BuyerBatch, ListedProduct
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.catalogue import Floats, Rows
from purveyor.models.items.data.questions import Lists, Question
from purveyor.models.items.features.assemble import CANDIDATES, NEVER, ItemFeatures
from purveyor.models.items.features.names import SIGNALS
from purveyor.models.items.gres.attention import ranker
from purveyor.models.items.gres.bert import Read, encode
from purveyor.models.items.gres.tree_batch import TreeBatch
from purveyor.models.items.model import ItemModel, digest
from purveyor.models.items.ranking.reasons import explain

T = TypeVar("T")

CELLS = 2**19  # buyers times items, in one pass
REMEMBERED = 50_000  # vectors of products that the model does not carry


class EncoderAway(Exception):
    """Raised by a `read` that would rather have an answer go without BERT than fail."""


class Recommender:
    def __init__(self, model: ItemModel, read: Read | None = None) -> None:
        """`read` runs BERT on products that the model has not seen. By default it does so in this process."""
        self.model = model
        self._read = read or partial(encode, model.variant.encoder, level_positions=model.variant.level_positions)
        self._vectors: dict[bytes, NDArray[np.float16]] = {}

    def recommend(self, questions: Sequence[Question], assortment: Assortment | None = None) -> list[Lists]:
        """An answer does not depend on what else is asked with it."""
        assortment = assortment or Assortment()
        not_new = assortment.discontinued | assortment.sold_out
        counts = [max(question.k, CANDIDATES) for question in questions]
        answers: dict[int, Lists] = {}
        for count in set(counts):
            for chunk in self.chunks([place for place, needed in enumerate(counts) if needed == count]):
                asked = [questions[place] for place in chunk]
                signals = self.signals([each.buyer for each in asked], [each.history for each in asked])
                barred = signals.marked(assortment.removed)
                if not_new:
                    barred |= signals.marked(not_new) & (signals.entry < 0)
                answers.update(zip(chunk, self._rank(signals, asked, count, barred), strict=True))
        for place, question in enumerate(questions):
            assortment.describe(answers[place], question.history.purchases())
        return [answers[place] for place in range(len(questions))]

    def chunks(self, things: Sequence[T]) -> Iterator[Sequence[T]]:
        size = int(np.clip(CELLS // self.model.catalogue.width, 32, 256))
        return (things[start : start + size] for start in range(0, len(things), size))

    def signals(self, buyers: Sequence[str], histories: Sequence[BuyerHistory]) -> ItemFeatures:
        context = BuyerBatch.of(histories, self.model.catalogue, self.model.trends.until, self.model.variant.recipe)
        # A model that never saw a product has nothing to say of one through Tree2vec.
        learned = context.products and self.model.products and self.model.gres
        return ItemFeatures(self.model, context, buyers, self._product_vectors(context.products) if learned else None)

    def _product_vectors(self, products: list[ListedProduct]) -> Floats:
        if len(self._vectors) > REMEMBERED:
            self._vectors.clear()
        carried, keyed = self.model.products, {digest(product): product for product in products}
        found = {key: vector for key in keyed if (vector := carried.get(key, self._vectors.get(key))) is not None}
        if missing := [product for key, product in keyed.items() if key not in found]:
            # A fresh product will stand after the next order, which should then not have to wait for BERT.
            missing += [ListedProduct(tree, False) for tree, fresh in missing if fresh]
            try:
                embedded = self._embed(missing, self._read)
                self._vectors |= embedded
            except EncoderAway:
                embedded = self._embed(missing, lambda walks: np.zeros((len(walks), self.model.read_width), np.float16))
            found = embedded | found
        return np.array([found[key] for key in keyed], np.float32)

    def _embed(self, products: list[ListedProduct], read: Read) -> dict[bytes, NDArray[np.float16]]:
        tree_batch = TreeBatch.of(products, self.model.catalogue, self.model.variant, read)
        return dict(zip(map(digest, products), self.model.embed(tree_batch), strict=True))

    def _rank(self, signals: ItemFeatures, asked: list[Question], count: int, barred: NDArray[np.bool_]) -> list[Lists]:
        columns, filled = signals.candidates(count, barred, blended=bool(self.model.ranker))
        values = signals.at(columns, filled)
        logits = np.stack([values[SIGNALS.index("gres")]] * 2, 2)
        if self.model.ranker:
            logits = ranker(self.model.ranker, values.reshape(len(values), -1).T).reshape(logits.shape)
        k = max(question.k for question in asked)
        new, lists = columns.shape[1] - count, []
        for listed in (np.where(filled, logits[..., 0], NEVER)[:, :new], np.where(filled, logits[..., 1], NEVER)):
            places, scores = _best(listed, k)
            chosen = values[:, signals.rows, places]
            lengths = np.minimum((listed > NEVER).sum(1), [question.k for question in asked])
            lists.append(explain(signals, columns[signals.rows, places], scores, chosen, lengths))
        return list(map(Lists, *lists))


def _best(logits: Floats, k: int) -> tuple[Rows, Floats]:
    """The places of each row's k highest, and their shares of the row's softmax."""
    places = np.argsort(-logits, axis=1)[:, :k]
    odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -50))
    return places, np.take_along_axis(odds, places, 1) / odds.sum(1, keepdims=True)
