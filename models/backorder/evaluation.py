"""Parting snapshots into a past and recent cases, and judging a model on the recent ones."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.labels import KNOWN_AT, SETTLED_AT, item_hashes, labelled
from purveyor.models.backorder.scoring import BackorderScorer
from purveyor.models.backorder.snapshots import LABEL, Floats, matrix
from purveyor.models.backorder.training import training_rows
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables

RECENT = 0.15  # the share of labelled rows that is judged on, at most
FEWEST = 10  # recent rows of each outcome
GROUPS = 10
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
    """PR-AUC in each of up to ten groups, which get equal shares of each outcome."""
    rows = labelled(recent, settings.backorder)
    probabilities, y = BackorderScorer(model, settings.backorder).probabilities(matrix(rows)), rows[LABEL].to_numpy()
    rng = np.random.default_rng(0)
    if shuffled:
        y = rng.permutation(y)
    order = rng.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    groups = max(1, min(GROUPS, int(y.sum()) // 2))
    return np.array([pr_auc(y[order[group::groups]], probabilities[order[group::groups]]) for group in range(groups)])


def pr_auc(y: NDArray[np.bool_], probabilities: Floats) -> float:
    """Average precision, and 0 where there is no positive."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(y, probabilities)) if y.any() else 0.0
