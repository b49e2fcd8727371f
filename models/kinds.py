"""The catalogue of models, and the shape that they share.

Each kind is a package with the modules `training`, `scoring` and `evaluation`. They are imported when first
used, because training needs torch and serving mostly does not.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from purveyor.models.model_file import Kind, ModelFile, Recipe
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.inputs import Message
from purveyor.schemas.outputs import Answer
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables

Progress = Callable[[str, float], None]
"""Told the name of the current step, and the share of the whole work that is done."""


def silent(step: str, done: float) -> None:
    """The Progress of a caller that shows none."""


class NotEnoughData(UserError):
    """There is too little to learn from, or to judge on. The text says what is needed."""


class Training(Protocol):
    def train(
        self, tables: Tables, settings: Settings, *, recipe: Recipe = "default", progress: Progress = silent
    ) -> ModelFile:
        """Learn from all of the tables, the same way each time. Raises NotEnoughData."""


class Scoring(Protocol):
    def score(self, model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
        """Answer in the output topic's form, through the stream's own batch function. None is the plain rule."""


class Evaluation(Protocol):
    """A kind that is held to more than one figure also has `review`, as backorders do."""

    def split(self, tables: Tables, settings: Settings, since: datetime | None = None) -> tuple[Tables, Tables]:
        """Part the tables into a past to train on and recent cases, with their outcomes, to judge on.

        With `since`, the recent cases are all ones whose outcome was received after it, and so are unknown to a
        model trained then. Raises NotEnoughData.
        """

    def judge(
        self, model: ModelFile | None, past: Tables, recent: Tables, settings: Settings, *, shuffled: bool = False
    ) -> NDArray[np.float64]:
        """The kind's figure for each recent case, or fixed group of cases, in an order that is the same for any model.

        None is the plain rule. With `shuffled`, outcomes are dealt out to the cases at random, which shows what
        chance scores.
        """


@dataclass(frozen=True)
class ModelKind:
    name: Kind
    learns_from: tuple[topics.Topic[Message], ...]  # the first is the one that it cannot do without
    answers_on: topics.Topic[Answer]
    figure: str  # what `judge` measures; higher is better
    also_scores_from: tuple[topics.Topic[Message], ...] = ()

    @property
    def scores_from(self) -> tuple[topics.Topic[Message], ...]:
        return self.learns_from + self.also_scores_from

    @property
    def training(self) -> Training:
        return cast(Training, import_module(f"purveyor.models.{self.name}.training"))

    @property
    def scoring(self) -> Scoring:
        return cast(Scoring, import_module(f"purveyor.models.{self.name}.scoring"))

    @property
    def evaluation(self) -> Evaluation:
        return cast(Evaluation, import_module(f"purveyor.models.{self.name}.evaluation"))


KINDS: dict[str, ModelKind] = {
    kind.name: kind
    for kind in (
        ModelKind(
            "suppliers",
            (topics.EVENTS, topics.PARTICIPATIONS, topics.SUPPLIERS, topics.DECISIONS),
            topics.RANKINGS,
            "ndcg10",
        ),
        ModelKind(
            "items",
            (topics.ORDERS, topics.PRODUCTS, topics.ITEMS, topics.BUYERS),
            topics.RECOMMENDATIONS,
            "ndcg10",
            (topics.SNAPSHOTS,),
        ),
        ModelKind(
            "backorder",
            (topics.SNAPSHOTS, topics.OUTCOMES, topics.ORDERS, topics.ITEMS, topics.PURCHASE_ORDERS),
            topics.ALERTS,
            "pr_auc",
        ),
    )
}
