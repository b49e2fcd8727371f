"""What a trainer leaves in the store."""

from datetime import UTC, datetime, timedelta

from purveyor.models.model_file import Card
from purveyor.schemas.outputs import ModelRelease
from purveyor.streams.registry.files import ROLLED_BACK, ModelFiles, RegistryEntry, Releases
from purveyor.streams.trainer.run_log import (
    ChangedAnswer,
    Claim,
    Comparison,
    Quality,
    QualityCheck,
    QualityChecks,
    RunLog,
    TrainingRun,
    TrainingRuns,
)


def plant_model(settings, outcome="released"):
    """An items model that has served, with its record. Its file is empty, so workers keep to the plain rule."""
    now, model_files, journal = datetime.now(UTC), ModelFiles(settings), RunLog(settings)
    model_files.put(
        RegistryEntry(card=Card(kind="items", version="v7", rows=900), decision="released", reason="better"), b""
    )
    release = ModelRelease(id="r", kind="items", version="v7", at=now, reason="better")
    model_files.write_releases("items", Releases(history=[release]))
    checks = [
        QualityCheck(
            at=now - timedelta(hours=hours),
            serving="v7",
            quality=[Quality(version="v7", figure="ndcg10_next_order", value=value, cases=300)],
            drift={"basket size": 0.4},
        )
        for hours, value in ((2, 0.5), (1, 0.625))
    ]
    journal.write_checks("items", QualityChecks(history=checks))
    run = TrainingRun(started_at=now, ended_at=now, trigger="a day has passed", outcome=outcome, reason="a reason")
    journal.write_runs("items", TrainingRuns(history=[run]))


def plant_troubles(settings):
    """After `plant_model`: a rollback from v8, a shadow, a run whose trainer has died, and too little data."""
    now, files, log = datetime.now(UTC), ModelFiles(settings), RunLog(settings)
    files.put(RegistryEntry(card=Card(kind="items", version="v8", rows=950), decision="released", reason="better"), b"")
    steps = enumerate([("v7", "better"), ("v8", "better"), ("v7", ROLLED_BACK + "v8")])
    history = [
        ModelRelease(id=str(n), kind="items", version=version, at=now + timedelta(seconds=n), reason=reason)
        for n, (version, reason) in steps
    ]
    files.write_releases("items", Releases(held=True, history=history))
    files.put(RegistryEntry(card=Card(kind="items", version="v9", rows=990), decision="shadowed", reason="a try"), b"")
    files.set_shadow("items", "v9")
    changed = [ChangedAnswer(key="b1", serving=["bolt"], shadow=["nut"])]
    figures = {"figure": "ndcg10", "cases": 90, "figures": {"serving": 0.5, "shadow": 0.75}, "better": "shadow"}
    compared = Comparison(serving="v7", shadow="v9", since=now, answers=40, changed=10, examples=changed, **figures)
    log.write_checks("items", log.checks("items").model_copy(update={"comparison": compared}))
    claim = Claim(token="gone", started_at=now, trigger="a day has passed")
    log.write_runs("items", log.runs("items").model_copy(update={"running": claim}))
    runs = [
        TrainingRun(started_at=now, ended_at=now, trigger="a day has passed", outcome=outcome, reason=reason)
        for outcome, reason in [("waiting", "only 12 events have winners"), *[("unchanged", "nothing is new")] * 12]
    ]
    log.write_runs("suppliers", TrainingRuns(history=runs))
