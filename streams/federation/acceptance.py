"""Whether a party serves the federation's model, by its own held-out rows.

Nobody can check a masked update, so this is what turns away a model that a dishonest party has spoiled. It may have
spoiled the weights or, through its validation counts, only the calibration or the threshold.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.evaluation import FEWEST, cases, f1, pr_auc
from purveyor.models.backorder.labels import examples
from purveyor.models.backorder.party import held_out
from purveyor.models.backorder.scoring import BackorderScorer
from purveyor.models.backorder.snapshots import LABEL, Floats, matrix
from purveyor.models.model_file import ModelFile
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.streams.registry.files import ModelFiles, RegistryEntry
from purveyor.streams.registry.releases import open_registry

_MISCALIBRATION = 3  # a factor between the backorders expected and those seen, each with as many added
_LEAST_F1 = 0.5  # of the best that any threshold would give


@dataclass(frozen=True)
class Acceptance:
    passed: bool
    reason: str
    figures: dict[str, float]

    def entry(self, model: ModelFile) -> RegistryEntry:
        return RegistryEntry(
            card=model.card,
            decision="released" if self.passed else "refused",
            reason=f"from the federation: {self.reason}",
            figures=self.figures,
        )


def check(model: ModelFile, serving: ModelFile | None, rows: pl.DataFrame, settings: Settings) -> Acceptance:
    """Compare with the serving model, or with the plain rule if there is none."""
    rows = examples(rows)
    held = cases(rows.filter(held_out(rows)))
    if held.is_empty():
        return Acceptance(False, "there are no held-out rows to check it on", {})
    x, y = matrix(held), held[LABEL].to_numpy()
    new, old = (BackorderScorer(each, settings.backorder).probabilities(x) for each in (model, serving))
    if not np.isfinite(new).all():
        return Acceptance(False, "its probabilities are not all numbers", {})
    if y.any() and not y.all():
        name, ours, theirs = "pr_auc", pr_auc(y, new), pr_auc(y, old)
        passed = ours >= theirs
    else:  # with one outcome there is no order to get right
        name, ours, theirs = "brier", float(np.mean((new - y) ** 2)), float(np.mean((old - y) ** 2))
        passed = ours <= theirs
    rival = serving.card.version if serving else "the days-of-cover rule"
    reason = f"{name} {ours:.3f} on {len(y):,} held-out rows, against {theirs:.3f} for {rival}"
    rule = BackorderScorer(None, BackorderSettings())
    if passed and (
        fault := _poor_alerts(y, new, model.tensors["threshold"][0], rule.probabilities(x) >= rule.threshold)
    ):
        passed, reason = False, f"{fault}; {reason}"
    return Acceptance(passed, reason, {name: ours, f"serving_{name}": theirs})


def _poor_alerts(
    y: NDArray[np.bool_], probabilities: Floats, threshold: float, by_rule: NDArray[np.bool_]
) -> str | None:
    expected, observed = float(probabilities.sum()), int(y.sum())
    if abs(np.log((expected + _MISCALIBRATION) / (observed + _MISCALIBRATION))) > np.log(_MISCALIBRATION):
        return f"it expects {expected:,.0f} backorders, and there were {observed:,}"
    alerts, are_many = probabilities >= threshold, observed >= 3 * FEWEST
    if are_many and f1(y, alerts) < f1(y, by_rule):
        return f"its alert threshold gives an F1 of {f1(y, alerts):.3f}, and the plain rule {f1(y, by_rule):.3f}"
    # Few outcomes would make the best threshold a matter of luck. The model's own probabilities then stand in.
    order = np.argsort(-probabilities)
    found = np.r_[0, np.cumsum((y if are_many else probabilities)[order], dtype=float)]
    f1s = 2 * found / np.maximum(np.arange(len(found)) + found[-1], 1e-9)
    if (ours := f1s[alerts.sum()]) < _LEAST_F1 * f1s.max() and expected >= _MISCALIBRATION:
        return f"its alert threshold gives an F1 of {ours:.3f}, where {f1s.max():.3f} can be had"
    return None


async def adopt(model: ModelFile, rows: pl.DataFrame, settings: Settings) -> Acceptance:
    """Publish the model to the party's own registry if it passes, and record the decision either way."""
    files = ModelFiles(settings)
    async with open_registry(settings) as registry:
        releases = files.releases("backorder")
        serving = await registry.load("backorder", releases.serving) if releases.serving else None
        verdict = check(model, serving, rows, settings)
        if verdict.passed and releases.held:
            verdict = Acceptance(False, f"a rollback holds; {verdict.reason}", verdict.figures)
        if verdict.passed:
            await registry.publish(model, verdict.entry(model))
        else:
            files.record(verdict.entry(model))
    return verdict
