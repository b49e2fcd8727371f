"""Parting snapshots into a past and recent cases, and judging a model on the recent ones."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models import gate
from purveyor.models.backorder.alerts.scorer import BackorderScorer, Scored
from purveyor.models.backorder.alerts.status import CLOSED
from purveyor.models.backorder.labels import KNOWN_AT, SETTLED_AT, SHORT_AT, item_hashes, labelled
from purveyor.models.backorder.memory.track_records import IN_STOCK
from purveyor.models.backorder.snapshots import LABEL, Floats
from purveyor.models.backorder.training import training_rows
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables

RECENT = 0.15  # the share of labelled rows that is judged on, at most
FEWEST = 10  # recent rows of each outcome
GROUPS = 10
MISCALIBRATION = 2.5  # the factor by which a candidate may be wrong about the number of stock-outs
_DATED = timedelta(days=2)  # times closer than this are those of a file's upload, not of its snapshots


def split(tables: Tables, settings: Settings, since: datetime | None = None) -> tuple[Tables, Tables]:
    """The latest snapshots are the recent ones or, where times tell nothing, those of some items drawn at random."""
    rows = training_rows(tables, settings)
    fresh = (pl.col(KNOWN_AT) > since).fill_null(False) if since else pl.repeat(True, pl.len())
    fresh_rows = rows.select(fresh).to_series().to_numpy()
    wanted = min(int(RECENT * len(rows)), int(fresh_rows.sum()))
    times = rows["as_of"].filter(fresh_rows).drop_nulls().sort(descending=True)
    start = times[wanted - 1] if 0 < wanted <= len(times) else None
    if start and (rows["as_of"] <= start - _DATED).sum() >= len(rows) / 2:
        recent = rows.filter(fresh & (pl.col("as_of") >= start))
        # A label that looks beyond the start would tell the model about the recent cases.
        past = rows.filter(((pl.col("as_of") < start) & (pl.col(SETTLED_AT) <= start)).fill_null(True))
    else:
        drawn = fresh_rows & (item_hashes(rows, "recent") < 2**32 * wanted / max(1, fresh_rows.sum()))
        recent, past = rows.filter(drawn), rows.filter(~drawn)
    positives = int(recent[LABEL].sum())
    if min(positives, len(recent) - positives) < FEWEST:
        raise NotEnoughData(
            f"Judging a model needs {FEWEST} recent snapshots that went on backorder and {FEWEST} that did not;"
            f" there are {positives} and {len(recent) - positives}."
        )
    return {topics.SNAPSHOTS.name: past}, {topics.SNAPSHOTS.name: recent}


def judge(
    model: ModelFile | None, past: Tables, recent: Tables, settings: Settings, *, shuffled: bool = False
) -> NDArray[np.float64]:
    """PR-AUC on the items in stock, in each of up to ten groups, which get equal shares of each outcome."""
    rows = cases(labelled(recent, settings.backorder))
    probabilities, y = BackorderScorer(model, settings.backorder).labelled(rows).probabilities, rows[LABEL].to_numpy()
    if shuffled:
        y = np.random.default_rng(1).permutation(y)
    return np.array([pr_auc(y[group], probabilities[group]) for group in _groups(y)])


def review(
    verdict: gate.Verdict, model: ModelFile, rivals: Sequence[gate.Rival], recent: Tables, settings: Settings
) -> gate.Verdict:
    """A candidate that ranks well enough must also warn well at its real threshold, and be calibrated."""
    if verdict.fault:
        return verdict
    rows = cases(labelled(recent, settings.backorder))
    y, ours = rows[LABEL].to_numpy(), BackorderScorer(model, settings.backorder).labelled(rows)
    groups = _groups(y)

    def warned(scored: Scored) -> gate.Figures:
        return np.array([f1(y[group], scored.calls[group] > CLOSED) for group in groups])

    # A threshold that the user set is theirs to answer for, and means something else for the rule.
    chosen = settings.backorder.threshold or settings.backorder.cost_ratio
    others = [
        replace(rival, figures=warned(BackorderScorer(rival.model, settings.backorder).labelled(rows)))
        for rival in rivals
        if rival.model or not chosen
    ]
    verdict = gate.also(verdict, "f1", warned(ours), others)
    expected, observed = float(ours.probabilities.sum()), int(y.sum())
    verdict.figures["expected_over_observed"] = expected / max(observed, 1)
    if not verdict.fault and abs(np.log((expected + FEWEST) / (observed + FEWEST))) > np.log(MISCALIBRATION):
        reason = f"it expects {expected:,.0f} stock-outs among the recent cases, and there were {observed:,}"
        return gate.Verdict("unclear", reason, verdict.figures)
    return verdict


def cases(rows: pl.DataFrame) -> pl.DataFrame:
    """A model's job is the items in stock, so those are judged on wherever enough of them went short."""
    stocked = rows.filter(IN_STOCK)
    return stocked if FEWEST <= stocked[LABEL].sum() < len(stocked) else rows


def days_of_notice(warned: pl.DataFrame) -> pl.DataFrame:
    """For each stock-out among labelled rows that had an alert, the first of those rows, with `notice` in days."""
    rows = warned.filter(IN_STOCK, pl.col(SHORT_AT).is_not_null()).sort("as_of")
    rows = rows.unique(("sku", "location", SHORT_AT), keep="first", maintain_order=True)
    return rows.with_columns(notice=(pl.col(SHORT_AT) - pl.col("as_of")).dt.total_seconds() / 86_400)


def _groups(y: NDArray[np.bool_]) -> list[NDArray[np.int64]]:
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    count = max(1, min(GROUPS, int(y.sum()) // 2))
    return [order[group::count] for group in range(count)]


def f1(y: NDArray[np.bool_], fired: NDArray[np.bool_]) -> float:
    return 2 * int((y & fired).sum()) / max(int(y.sum() + fired.sum()), 1)


def pr_auc(y: NDArray[np.bool_], probabilities: Floats) -> float:
    """Average precision, and 0 where there is no positive."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(y, probabilities)) if y.any() else 0.0
