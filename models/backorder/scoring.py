"""Backorder risk for a batch of snapshots. The stream, `score` and `evaluate` all come through `Scorer`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from purveyor.models.backorder import reasons
from purveyor.models.backorder.network import Network, sigmoid
from purveyor.models.backorder.snapshots import COLUMNS, Floats, cover_rule, days_of_cover, matrix, shortfall
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.outputs import SEVERITIES
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.schemas.tables import Tables, table_of

__all__ = ["COLUMNS", "BackorderScorer", "matrix", "score"]

RULE = "days-of-cover"
_MODEL_STEPS = (0.1, 0.3, 0.5)  # the probabilities at which medium, high and critical begin
_RULE_STEPS = (0.5, 0.75, 1.0)  # supply for the whole lead time, for a third of it, and none
_SLICE = 20_000  # rows


class BackorderScorer:
    """An alert fires at a probability of `threshold` or more, and resolves under `clear`. No model is the rule."""

    def __init__(self, model: ModelFile | None, settings: BackorderSettings) -> None:
        self._network = Network(model.tensors) if model else None
        self.version = model.card.version if model else None
        self.basis = "model" if model else RULE
        if settings.threshold is not None:
            threshold = settings.threshold
        elif model is None:
            threshold = 0.5  # a cost ratio needs real probabilities
        else:
            threshold = 1 / (1 + settings.cost_ratio) if settings.cost_ratio else model.tensors["threshold"][0]
        # Exact as float32, so that a comparison comes out the same in either precision.
        self.threshold = float(np.float32(threshold))
        self.clear = float(np.float32(min(threshold / (2 - threshold), 0.8 * threshold)))  # half of the odds, or less

    def probabilities(self, x: Floats) -> Floats:
        """[rows, COLUMNS] to [rows]."""
        return sigmoid(self._network.logits(x)) if self._network else cover_rule(x)

    def explain(self, x: Floats, probabilities: Floats) -> list[dict[str, Any]]:
        """For each row its severity, reasons, days_of_cover and shortfall. Only rows at the threshold have reasons."""
        covers = days_of_cover(x)
        firing = np.flatnonzero(probabilities >= self.threshold)
        steps = np.array(_MODEL_STEPS if self._network else _RULE_STEPS, np.float32).searchsorted(
            probabilities, "right"
        )
        explained: list[dict[str, Any]] = [
            {"severity": SEVERITIES[step], "reasons": [], "days_of_cover": cover, "shortfall": short}
            for step, cover, short in zip(steps.tolist(), _rounded(covers), _rounded(shortfall(x)), strict=True)
        ]
        if not firing.size:
            return explained
        facts = reasons.strongest(self._network, x[firing]) if self._network else None
        rows = np.column_stack([x[firing], covers[firing]]).tolist()
        for place, (index, values) in enumerate(zip(firing.tolist(), rows, strict=True)):
            row = {name: value for name, value in zip((*COLUMNS, "cover"), values, strict=True) if value == value}
            explained[index]["reasons"] = [fact.say(row) for fact in facts[place]] if facts else reasons.of_rule(row)
        return explained


def _rounded(values: np.ndarray[Any, Any]) -> list[float | None]:
    return [value if value == value else None for value in values.astype(np.float64).round(1).tolist()]


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
    """An undated row is as of now, as it would be if it were published."""
    scorer, now = BackorderScorer(model, settings.backorder), datetime.now(UTC)
    for table in table_of(topics.SNAPSHOTS, tables).iter_slices(_SLICE):
        x = matrix(table)
        probabilities = scorer.probabilities(x)
        items = zip(*(table[name].to_list() for name in ("sku", "location", "as_of")), strict=True)
        for (sku, location, as_of), probability, explained in zip(
            items, probabilities.tolist(), scorer.explain(x, probabilities), strict=True
        ):
            status = "firing" if probability >= scorer.threshold else "resolved"
            yield {
                "id": topics.message_id(sku, location, as_of.isoformat() if as_of else probability, status),
                "model_version": scorer.version,
                "basis": scorer.basis,
                "sku": sku,
                "location": location,
                "status": status,
                "probability": probability,
                "as_of": as_of or now,
                **explained,
            }
