import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.alerts.snoozes import Notice, Snoozes
from tests.watching import alert


def test_a_snooze_of_the_first_release_holds_its_alert_and_can_be_ended(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "store")  # written by 0.1.0
    snoozes, bolt = Snoozes(Settings(data=str(tmp_path))), alert("bolt", location="Lyon")
    assert snoozes.active()[Notice.of(bolt)].year == 2126
    assert Notice.of(bolt | {"notice": 0}) in snoozes.active()
    assert Notice.of(bolt | {"notice": 1}) not in snoozes.active()
    snoozes.set(bolt, timedelta(0))
    assert not snoozes.active() and len(list(tmp_path.glob("store/snoozes/*"))) == 1


def test_a_snooze_takes_a_time_and_replaces_that_of_an_earlier_notice(tmp_path):
    snoozes, until = Snoozes(Settings(data=str(tmp_path))), datetime(2100, 1, 1, tzinfo=UTC)
    for notice in 1, 2:
        snoozes.set(alert("bolt", notice=notice), until)
    assert snoozes.active() == {Notice(":bolt", 2): until}
    with pytest.raises(UserError, match="in the future"):
        snoozes.set(alert("bolt"), datetime(2020, 1, 1, tzinfo=UTC))
