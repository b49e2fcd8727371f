import stat
import subprocess
import sys
import threading

import pytest

from purveyor.ops.servers.discovery import announce, beside_up, claim, connected
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings

UP = {"kafka": "127.0.0.1:1", "redis": "redis://:hush@127.0.0.1:2/0", "prefix": "plant."}
DASHBOARD = "http://127.0.0.1:3/"


@pytest.fixture
def up():
    with claim(Settings()):
        announce(Settings(**UP), DASHBOARD)
        yield


def test_unset_settings_come_from_the_running_up(up):
    found = connected(Settings())
    assert (found.kafka, found.redis.get_secret_value(), found.prefix) == tuple(UP.values())
    assert "hush" not in repr(found)


def test_given_settings_win(up):
    found = connected(Settings(redis="redis://127.0.0.1:4", prefix="purveyor."))
    assert (found.kafka, found.redis.get_secret_value(), found.prefix) == (
        UP["kafka"],
        "redis://127.0.0.1:4",
        "purveyor.",
    )


def test_without_up_the_error_names_what_is_missing():
    with pytest.raises(UserError, match="Run `purveyor up`, or set PURVEYOR_KAFKA and PURVEYOR_REDIS"):
        connected(Settings())
    with pytest.raises(UserError, match=r"or set PURVEYOR_REDIS\."):
        connected(Settings(kafka="127.0.0.1:1"))
    assert connected(Settings(kafka="127.0.0.1:1"), redis=False).redis is None


def test_a_second_up_is_refused_and_leaves_the_first_findable(up):
    with pytest.raises(UserError, match="already running"), claim(Settings()):
        pass
    assert connected(Settings()).kafka == UP["kafka"]


def test_the_record_of_a_killed_up_is_private_and_not_trusted(tmp_path):
    script = f"""
import os
from purveyor.ops.servers.discovery import Settings, announce, claim
settings = Settings(data={str(tmp_path)!r}, **{UP!r})
with claim(settings):
    announce(settings, {DASHBOARD!r})
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script])
    assert stat.S_IMODE((tmp_path / "up.json").stat().st_mode) == 0o600
    settings = Settings(data=str(tmp_path))
    with pytest.raises(UserError, match="No `purveyor up`"):
        connected(settings)

    with claim(settings):  # while the next one starts, a command waits for its record
        later = Settings(data=str(tmp_path), **UP | {"kafka": "127.0.0.1:5"})
        threading.Timer(0.3, announce, (later, DASHBOARD)).start()
        assert connected(settings).kafka == "127.0.0.1:5"


def test_naming_the_kafka_of_up_still_brings_its_other_settings():
    mappings = {"orders": {"columns": {"buyer_id": "Customer"}}}
    with claim(Settings()):
        announce(up := Settings(**UP, mappings=mappings), DASHBOARD)
        for found in connected(Settings(kafka=UP["kafka"]), redis=False), beside_up(Settings()):
            assert (found.prefix, found.mappings) == (UP["prefix"], up.mappings)
        assert connected(Settings(kafka="elsewhere:1"), redis=False).prefix == "purveyor."
    assert beside_up(Settings()).kafka is None
