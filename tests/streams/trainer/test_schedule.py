from datetime import UTC, datetime, timedelta

import pytest

from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings.trainer import TrainerSettings
from purveyor.streams.registry.files import Releases
from purveyor.streams.trainer.run_log import ArchiveState, TrainingRun, TrainingRuns
from purveyor.streams.trainer.schedule import ScheduleState, due

THEN = datetime(2026, 1, 1, tzinfo=UTC)
DAY = 86_400


def is_due(*, after, rows=0, items=0, outcomes=("released",), quiet=True, waited=0, held=False, forgotten=0):
    """`after` seconds from a run on 10,000 orders and 50 items, with so many more of each."""
    now, seen = THEN + timedelta(seconds=after), ArchiveState(rows={"orders": 10_000, "items": 50}, newest=THEN)
    history = [
        TrainingRun(started_at=THEN, ended_at=THEN, trigger="", outcome=outcome, reason="") for outcome in outcomes
    ]
    released = [ModelRelease(id="1", kind="items", version="v", at=THEN, reason="")] * ("released" in outcomes)
    grown = ArchiveState(rows={"orders": 10_000 + rows, "items": 50 + items}, newest=now if rows or items else THEN)
    runs = TrainingRuns(history=history, seen=seen if outcomes else ArchiveState())
    standing = ScheduleState(runs, Releases(held=held, history=released), grown, forgotten)
    return due(standing, TrainerSettings(), now, quiet, waited) is not None


@pytest.mark.parametrize(
    ("expected", "case"),
    [
        (True, {"after": 0, "outcomes": ()}),
        (False, {"after": 0, "outcomes": (), "quiet": False, "waited": 30}),
        (True, {"after": 0, "outcomes": (), "quiet": False, "waited": 61}),
        (False, {"after": 100 * DAY}),
        (False, {"after": 100 * DAY, "outcomes": ["waiting"]}),
        (True, {"after": 10, "rows": 1, "outcomes": ["waiting"]}),
        (False, {"after": DAY - 1, "rows": 900}),
        (True, {"after": 3 * DAY, "rows": 1}),
        (True, {"after": 3600, "rows": 1000}),
        (False, {"after": 3600, "items": 10}),
        (True, {"after": 3600, "items": 40}),
        (True, {"after": 60, "rows": 200}),
        (False, {"after": 60, "rows": 200, "quiet": False, "waited": 100}),
        (False, {"after": 9, "outcomes": ["released", "failed"]}),
        (True, {"after": 10, "outcomes": ["released", "failed"]}),
        (False, {"after": 3000, "outcomes": ["failed"] * 50}),
        (True, {"after": 3600, "outcomes": ["failed"] * 50}),
        (True, {"after": 1, "forgotten": 1, "quiet": False}),
        (False, {"after": 3 * DAY, "rows": 5000, "held": True}),
    ],
)
def test_when_a_run_is_due(expected, case):
    assert is_due(**case) == expected
