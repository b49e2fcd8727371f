"""Whether a party serves the federation's model: only if it does no worse on the party's own held-out rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from purveyor.models.backorder.evaluation import pr_auc
from purveyor.models.backorder.party import held_out
from purveyor.models.backorder.scoring import BackorderScorer
from purveyor.models.backorder.snapshots import LABEL, matrix
from purveyor.models.model_file import ModelFile
from purveyor.schemas.settings import Settings
from purveyor.streams.registry.files import ModelFiles, RegistryEntry
from purveyor.streams.registry.releases import open_registry


@dataclass(frozen=True)
class Acceptance:
    passed: bool
    reason: str
    figures: dict[str, float]


def check(model: ModelFile, serving: ModelFile | None, rows: pl.DataFrame, settings: Settings) -> Acceptance:
    """Compare with the serving model, or with the plain rule if there is none."""
    held = rows.filter(held_out(rows))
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
    return Acceptance(passed, reason, {name: ours, f"serving_{name}": theirs})


async def adopt(model: ModelFile, rows: pl.DataFrame, settings: Settings) -> Acceptance:
    """Publish the model to the party's own registry if it passes, and record the decision either way."""
    shelf = ModelFiles(settings)
    async with open_registry(settings) as registry:
        releases = shelf.releases("backorder")
        serving = await registry.load("backorder", releases.serving) if releases.serving else None
        verdict = check(model, serving, rows, settings)
        if verdict.passed and releases.held:
            verdict = Acceptance(False, f"a rollback holds; {verdict.reason}", verdict.figures)
        entry = RegistryEntry(
            card=model.card,
            decision="released" if verdict.passed else "refused",
            reason=f"from the federation: {verdict.reason}",
            figures=verdict.figures,
        )
        if verdict.passed:
            await registry.publish(model, entry)
        else:
            shelf.record(entry)
    return verdict
