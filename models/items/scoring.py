"""`purveyor score items`: an answer for each buyer in the orders or the products."""

from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from purveyor.models.items.data.assortment import Assortment, add_stock, sold_out
from purveyor.models.items.data.order_log import OrderLog
from purveyor.models.items.data.questions import DEFAULT_K, Question
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.fallback import Popularity
from purveyor.models.items.ranking.recommender import Recommender
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of, to_messages

BATCH = 4096


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
    """What the tables say of a buyer is added to what the model knows."""
    log, version = OrderLog.of(tables, written=1), model.card.version if model else None
    asked_k: dict[str, int] = {}
    for topic in (topics.PRODUCTS, topics.ORDERS):
        asked_k.update(table_of(topic, tables).select("buyer_id", "k").drop_nulls().iter_rows())
    questions = [Question(buyer, told, asked_k.get(buyer, DEFAULT_K)) for buyer, told in log.histories.items()]
    ranker, available = ranker_of(model, log), _available(table_of(topics.SNAPSHOTS, tables))
    assortment = Assortment(sold_out=sold_out(available))
    assortment.update({item.item_id: item for item in to_messages(topics.ITEMS, table_of(topics.ITEMS, tables))})
    for start in range(0, len(questions), BATCH):
        asked = questions[start : start + BATCH]
        if isinstance(ranker, Recommender):
            asked = [Question(buyer, ranker.model.history(buyer).merge(told), k) for buyer, told, k in asked]
        answers = ranker.recommend(asked, assortment)
        add_stock(answers, available)
        for question, lists in zip(asked, answers, strict=True):
            answer_id = topics.message_id(question.buyer, version, msgspec.json.encode(lists))
            yield lists.as_answer(answer_id, question.buyer, version)


def _available(snapshots: pl.DataFrame) -> dict[str, float]:
    """Each SKU's free units, by its latest snapshot at each location. A location that discontinued it has none."""
    latest = snapshots.sort("as_of", nulls_last=True, maintain_order=True).unique(["sku", "location"], keep="last")
    free = (pl.col("national_inv") - pl.col("reserved_qty").fill_null(0).clip(0)).clip(0)
    free *= pl.col("discontinued").ne_missing(True)
    return dict(latest.group_by("sku").agg(free.sum()).iter_rows())


def ranker_of(model: ModelFile | None, log: OrderLog) -> Recommender | Popularity:
    return Recommender(ItemModel.from_tensors(model.tensors)) if model else Popularity(log.buyer_counts())
