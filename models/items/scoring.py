"""`purveyor score items`: an answer for each buyer in the orders or the products."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from purveyor.models.items import plain_rule
from purveyor.models.items.item_model import ItemModel
from purveyor.models.items.ledger import Ledger
from purveyor.models.items.questions import DEFAULT_K, Lists, Question
from purveyor.models.items.recommender import Recommender
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of

BATCH = 4096


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
    """What the tables say of a buyer is added to what the model knows, and outranks it."""
    ledger, version = Ledger.of(tables, written=1), model.card.version if model else None
    asked_k: dict[str, int] = {}
    for topic in (topics.PRODUCTS, topics.ORDERS):
        asked_k.update(table_of(topic, tables).select("buyer_id", "k").drop_nulls().iter_rows())
    questions = [Question(buyer, told, asked_k.get(buyer, DEFAULT_K)) for buyer, told in ledger.histories().items()]
    recommender = Recommender(ItemModel.from_tensors(model.tensors)) if model else None
    popular = [] if model else most_popular(ledger)
    for start in range(0, len(questions), BATCH):
        asked = questions[start : start + BATCH]
        if recommender:
            asked = [Question(buyer, told.merge(recommender.model.history(buyer)), k) for buyer, told, k in asked]
        for (buyer, history, k), lists in zip(asked, answer(recommender, asked, popular), strict=True):
            yield lists.as_answer(topics.message_id(buyer, k, repr(history)), buyer, version)


def answer(recommender: Recommender | None, questions: Sequence[Question], popular: list[str]) -> list[Lists]:
    if recommender:
        return recommender.recommend(questions)
    return [plain_rule.recommend(question, popular) for question in questions]


def most_popular(ledger: Ledger) -> list[str]:
    """Items by how many buyers have ordered them."""
    buyers = Counter(item for _, item in {(basket.buyer, item) for basket in ledger.baskets for item in basket.items})
    return sorted(buyers, key=lambda item: (-buyers[item], item))
