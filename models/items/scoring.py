"""`purveyor score items`: an answer for each buyer in the orders or the products."""

from collections.abc import Iterator
from typing import Any

from purveyor.models.items.data.order_log import OrderLog
from purveyor.models.items.data.questions import DEFAULT_K, Question
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.fallback import Popularity
from purveyor.models.items.ranking.recommender import Recommender
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of

BATCH = 4096


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
    """What the tables say of a buyer is added to what the model knows."""
    log, version = OrderLog.of(tables, written=1), model.card.version if model else None
    asked_k: dict[str, int] = {}
    for topic in (topics.PRODUCTS, topics.ORDERS):
        asked_k.update(table_of(topic, tables).select("buyer_id", "k").drop_nulls().iter_rows())
    questions = [Question(buyer, told, asked_k.get(buyer, DEFAULT_K)) for buyer, told in log.histories().items()]
    ranker = ranker_of(model, log)
    for start in range(0, len(questions), BATCH):
        asked = questions[start : start + BATCH]
        if isinstance(ranker, Recommender):
            asked = [Question(buyer, ranker.model.history(buyer).merge(told), k) for buyer, told, k in asked]
        for (buyer, history, k), lists in zip(asked, ranker.recommend(asked), strict=True):
            yield lists.as_answer(topics.message_id(buyer, k, history.to_bytes()), buyer, version)


def ranker_of(model: ModelFile | None, log: OrderLog) -> Recommender | Popularity:
    return Recommender(ItemModel.from_tensors(model.tensors)) if model else Popularity(log.buyer_counts())
