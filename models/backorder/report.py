"""What `purveyor evaluate backorder` shows. Test rows are never resampled."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from purveyor.models.backorder.alerts.scorer import RULE
from purveyor.models.backorder.alerts.status import CLOSED
from purveyor.models.backorder.evaluation import cases, days_of_notice, f1, pr_auc, split
from purveyor.models.backorder.memory import track_records
from purveyor.models.backorder.scoring import BackorderScorer
from purveyor.models.backorder.snapshots import LABEL, Floats
from purveyor.models.backorder.training import deal, simulate, training_rows
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables

ReportLine = dict[str, str | float | int | None]

BUDGETS = (0.005, 0.01, 0.02, 0.05)  # shares of rows that raise an alert
_BANDS = (0.001, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7)  # edges, for calibration


@dataclass
class Report:
    training_rows: int
    test_rows: int
    test_backorders: int
    quality: list[ReportLine] = field(default_factory=list)
    in_stock: list[ReportLine] = field(default_factory=list)  # the warnings, at the real threshold
    empty: list[ReportLine] = field(default_factory=list)
    budgets: list[ReportLine] = field(default_factory=list)
    calibration: list[ReportLine] = field(default_factory=list)  # of the first model
    parties: list[ReportLine] = field(default_factory=list)


def of_model(model: ModelFile, tables: Tables, settings: Settings) -> Report:
    """Test a trained model on all of the labelled rows."""
    return _compare({"model": model, RULE: None}, model.card.rows, training_rows(tables, settings), settings)


def of_training(
    tables: Tables, settings: Settings, parties: int, split_by: str | None, *, paper: bool, progress: Progress = silent
) -> Report:
    """Train on the past, together and each party alone, and test on the recent rows."""
    past, recent = (part[topics.SNAPSHOTS.name] for part in split(tables, settings))
    test = pl.col("_test")
    shares = deal(pl.concat([past.with_columns(_test=False), recent.with_columns(_test=True)]), parties, split_by)
    training = {name: rows.filter(~test) for name, rows in shares.items()}
    progress("Training together", 0)
    models: dict[str, ModelFile | None] = {"model": track_records.attach(simulate(training, settings), past)}
    if paper:
        progress("Training the paper's recipe", 0.2)
        models["paper's recipe"] = simulate(training, settings, recipe="paper")
    report = _compare(models | {RULE: None}, len(past), recent, settings)
    for done, (name, rows) in enumerate(shares.items() if len(shares) > 1 else ()):
        progress(f"Training {name} alone", 0.3 + 0.7 * done / len(shares))
        report.parties.append(_gain(name, training[name], cases(rows.filter(test)), models["model"], settings))
    return report


def _compare(models: dict[str, ModelFile | None], trained_on: int, rows: pl.DataFrame, settings: Settings) -> Report:
    y, stocked = rows[LABEL].to_numpy(), rows.select(track_records.IN_STOCK).to_series().to_numpy()
    if y.all() or not y.any():
        raise NotEnoughData("The test rows all have the same outcome, so no order of them is better than another.")
    report = Report(trained_on, len(y), int(y.sum()))
    for name, model in models.items():
        scored = BackorderScorer(model, settings.backorder).labelled(rows)
        p, fired = scored.probabilities, scored.calls > CLOSED
        if stocked.any():
            warnings = _warnings(y[stocked], p[stocked], fired[stocked])
            report.in_stock.append({"model": name, **warnings, **_notice(rows.filter(stocked), fired[stocked])})
        if not stocked.all():
            report.empty.append({"model": name, **_warnings(y[~stocked], p[~stocked], fired[~stocked])})
        report.quality.append(
            {
                "model": name,
                "pr_auc": pr_auc(y, p),
                "pr_auc_in_stock": pr_auc(y[stocked], p[stocked]) if y[stocked].any() else None,
                "roc_auc": float(roc_auc_score(y, p)),
                "f1": f1(y, fired),
                "alerted": float(fired.mean()),
                "brier_skill": float(1 - np.mean((p - y) ** 2) / y.var()) if model else None,
            }
        )
        for share in BUDGETS:
            alerts = max(1, round(share * len(y)))
            found = hits(y, p, alerts)
            figures = {"recall": found / int(y.sum()), "precision": found / alerts}
            report.budgets.append({"model": name, "budget": f"{share:.1%}", **figures})
        report.calibration = report.calibration or _calibration(y, p)
    return report


def _warnings(y: NDArray[np.bool_], p: Floats, fired: NDArray[np.bool_]) -> ReportLine:
    return {
        "rows": len(y),
        "pr_auc": pr_auc(y, p) if y.any() else None,
        "precision": float(y[fired].mean()) if fired.any() else None,
        "recall": float(fired[y].mean()) if y.any() else None,
        "f1": f1(y, fired),
    }


def _notice(rows: pl.DataFrame, fired: NDArray[np.bool_]) -> ReportLine:
    """Only a series tells when an item ran out."""
    happened, warned = len(days_of_notice(rows)), days_of_notice(rows.filter(fired))["notice"]
    median = float(np.median(warned)) if len(warned) else None
    return {"stock_outs": happened or None, "warned_of": len(warned) if happened else None, "days_of_notice": median}


def hits(y: NDArray[np.bool_], p: Floats, alerts: int) -> float:
    """Backorders among the riskiest rows. Rows that tie at the cut share what is left of the budget."""
    cut = np.partition(p, -alerts)[-alerts]
    return float(y[p > cut].sum() + y[p == cut].mean() * (alerts - (p > cut).sum()))


def _calibration(y: NDArray[np.bool_], p: Floats) -> list[ReportLine]:
    bands, edges = np.digitize(p, _BANDS), (0, *_BANDS, 1)
    return [
        {
            "probability": f"{edges[band]:g} to {edges[band + 1]:g}",
            "rows": int((bands == band).sum()),
            "predicted": float(p[bands == band].mean()),
            "observed": float(y[bands == band].mean()),
        }
        for band in np.unique(bands)
    ]


def _gain(
    name: str, past: pl.DataFrame, test: pl.DataFrame, together: ModelFile | None, settings: Settings
) -> ReportLine:
    """PR-AUC on the party's own test cases. A party with too little data to train alone has the plain rule."""
    y = test[LABEL].to_numpy()
    line: ReportLine = {"party": name, "training_rows": len(past), "test_backorders": int(y.sum())}
    if not y.any():
        return line | dict.fromkeys(("alone_with", "alone", "together", "gain"))
    try:
        # Rows that stay at home need no noise.
        unshared = settings.federation.model_copy(update={"epsilon": None})
        own = track_records.attach(simulate({name: past}, settings.model_copy(update={"federation": unshared})), past)
    except NotEnoughData:
        own = None
    scorers = (
        BackorderScorer(model, settings.backorder) for model in (own, together and track_records.attach(together, past))
    )
    alone, joint = (pr_auc(y, scorer.labelled(test).probabilities) for scorer in scorers)
    return line | {"alone_with": "model" if own else RULE, "alone": alone, "together": joint, "gain": joint - alone}
