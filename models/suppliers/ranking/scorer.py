"""What the shortlist asks of a model, or of the plain rule that stands in for one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.fm.model import Floats
from purveyor.schemas.settings.suppliers import SupplierSettings

FORCED = 1e6  # the promise of a supplier that has to be a candidate

Picks = Sequence[Sequence[int]]
"""For each query, some positions among its candidates."""
Reasons = list[list[list[str]]]
"""By query and pick."""


def largest(scores: Floats, count: int) -> NDArray[np.intp]:
    """Along the last axis, the positions of the `count` largest scores, in no order."""
    start = max(scores.shape[-1] - count, 0)
    return scores.argpartition(start)[..., start:]


@dataclass(frozen=True, slots=True)
class Limits:
    """Which of a scorer's suppliers can be one query's candidates, and which must."""

    allowed: NDArray[np.bool_] | None = None  # None allows all
    forced: Sequence[int] = ()
    newcomers: NDArray[np.intp] | None = None
    newcomer_count: int = 0  # so many of the most promising newcomers are forced too

    def apply(self, promise: Floats) -> None:
        if self.allowed is not None:
            np.putmask(promise, ~self.allowed[: len(promise)], -np.inf)
        if self.newcomer_count and self.newcomers is not None and len(self.newcomers):
            promise[self.newcomers[largest(promise[self.newcomers], self.newcomer_count)]] += FORCED
        if self.forced:
            promise[self.forced] = FORCED


@dataclass(frozen=True)
class ScoredSuppliers:
    suppliers: NDArray[np.intp]  # queries by candidates
    scores: Floats  # the same, from 0 to 1; -1 where the limits left too few
    explain: Callable[[Picks], Reasons]
    guesses: Sequence[bool] = ()  # by query: no known event is like it. Empty where a scorer cannot tell


class SupplierScorer(Protocol):
    @property
    def suppliers(self) -> list[str]: ...

    @property
    def event_counts(self) -> NDArray[np.int32]:
        """How many events each supplier has taken part in."""

    @property
    def factors(self) -> Floats:
        """A row for each supplier of training. Those that bid for the same things point the same way."""

    def commonness(self, word: str) -> float:
        """The share of past events that hold the word."""

    def learn(self, outcomes: Sequence[EventOutcome], settings: SupplierSettings) -> None:
        """Count outcomes that came after training. New suppliers are added to the end of `suppliers`."""

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        """At least `count` candidates for each query, if there are so many suppliers."""


def best_within(scores: Floats, limits: Sequence[Limits], count: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The candidates of each row, and whether the limits allow them. `scores` is spoilt."""
    for row, limit in zip(scores, limits, strict=False):
        limit.apply(row)
    chosen = np.sort(largest(scores, count), axis=1)
    return chosen, scores[np.arange(len(scores))[:, None], chosen] > -np.inf


def events_in_words(count: int) -> str:
    return "1 event" if count == 1 else f"{count} events"
