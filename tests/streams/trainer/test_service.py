"""Real trainer processes."""

import json
import os
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import redis

from purveyor.models.kinds import KINDS
from purveyor.ops.demo import freight
from purveyor.schemas import topics
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.archiver import Archiver
from purveyor.streams.archive.files import Archive
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.state.redis import connect_redis, redis_key
from purveyor.streams.store import Store
from purveyor.streams.trainer import service
from purveyor.streams.trainer.run_log import RunLog
from tests.running import purveyor, running, send, wait_for

EVENTS = freight.generate(200)[topics.EVENTS.name].to_dicts()


def archived(settings, topic):
    return len(read_archive(settings, [topic]).get(topic.name, ()))


def outcomes(settings):
    return [run.outcome for run in RunLog(settings).runs("suppliers").history]


def frozen_child(trainer):
    """The process of its next run, stopped before it can finish."""

    def runs():
        with suppress(psutil.NoSuchProcess):  # libraries start short-lived processes too
            children = psutil.Process(trainer.pid).children()
            return [child for child in children if "purveyor.streams.trainer.tasks" in child.cmdline()]

    (child,) = wait_for(runs)
    child.suspend()
    return child


def test_nothing_is_committed_while_the_store_is_away_and_a_crash_loses_nothing(settings, monkeypatch):
    monkeypatch.setenv("PURVEYOR_TRAINER__START_AFTER_SECONDS", "1000")
    in_the_way = Path(Archive(settings).store.locate("archive/inventory-snapshots"))
    in_the_way.parent.mkdir(parents=True)
    in_the_way.symlink_to(in_the_way.with_name("unmounted"))
    snapshots = [{"sku": str(number), "national_inv": 1} for number in range(500)]
    with running(settings, "trainer") as trainer:
        send(settings, topics.SNAPSHOTS, [*snapshots, b"not JSON"])
        wait_for(lambda: "writing the archive" in Path(trainer.log).read_text())
    in_the_way.unlink()
    with running(settings, "trainer") as trainer:
        wait_for(lambda: archived(settings, topics.SNAPSHOTS) == 500)
        send(settings, topics.SNAPSHOTS, [*snapshots, {"sku": "last", "national_inv": 1}], keyed=False)
        wait_for(lambda: sum(file.rows for file in Archive(settings).files(topics.SNAPSHOTS)) >= 1001)
        trainer.terminate()
        assert trainer.wait(30) == 0
    assert archived(settings, topics.SNAPSHOTS) == 501


def test_a_killed_run_is_reported_and_tried_again_and_a_hold_during_a_run_stands(settings):
    model_files = ModelFiles(settings)
    with running(settings, "trainer") as trainer:
        send(settings, topics.EVENTS, EVENTS[:120])
        frozen_child(trainer).kill()
        wait_for(lambda: outcomes(settings) == ["failed", "released"], 200, lambda: outcomes(settings))
        first = model_files.releases("suppliers").serving
        wait_for(lambda: RunLog(settings).checks("suppliers").history)

        send(settings, topics.EVENTS, EVENTS[120:])
        wait_for(lambda: RunLog(settings).runs("suppliers").running)
        child = frozen_child(trainer)
        purveyor("models", "rollback", "suppliers", "--to", first)
        child.resume()
        wait_for(lambda: outcomes(settings)[-1] == "withheld", 200, lambda: outcomes(settings))
        assert model_files.releases("suppliers").serving == first
        assert "rollback holds" in purveyor("train", "suppliers", check=False).stderr

        model_files.lift_hold("suppliers")
        wait_for(lambda: outcomes(settings)[-1] == "released", 200, lambda: outcomes(settings))
    latest = json.loads(purveyor("models", "list").stdout.splitlines()[-1])
    assert (latest["status"], latest["rows"]) == ("serving", 200) and "serving_ndcg10" in latest["figures"]


def test_a_lease_outlasts_an_emptied_redis_and_a_frozen_trainer_releases_nothing(settings):
    client, lease = redis.Redis.from_url(settings.redis.get_secret_value()), redis_key(settings, "lease", "suppliers")
    with running(settings, "trainer") as frozen:
        send(settings, topics.EVENTS, EVENTS)
        child = frozen_child(frozen)
        token = client.getdel(lease)
        assert wait_for(lambda: client.get(lease)) == token
        os.kill(frozen.pid, signal.SIGSTOP)
        child.resume()
        with running(settings, "trainer"):
            wait_for(lambda: outcomes(settings) == ["failed", "released"], 200, lambda: outcomes(settings))
            wait_for(lambda: not client.exists(lease))
        os.kill(frozen.pid, signal.SIGCONT)
        wait_for(lambda: "another trainer has taken over" in Path(frozen.log).read_text())
    assert len(ModelFiles(settings).releases("suppliers").history) == 1


def test_a_run_ends_with_its_trainer_and_gives_way(settings, monkeypatch):
    monkeypatch.setenv("PURVEYOR_TRAINER__NICENESS", "1")
    with running(settings, "trainer") as trainer:
        send(settings, topics.EVENTS, EVENTS)
        (child,) = wait_for(psutil.Process(trainer.pid).children)
        wait_for(lambda: child.nice() > os.nice(0))
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 20)
    assert RunLog(settings).runs("suppliers").running


async def test_an_idle_trainer_lists_nothing(settings, monkeypatch):
    """An object store charges for each listing."""
    listed, names = [], Store.names
    monkeypatch.setattr(Store, "names", lambda store, folder: listed.append(folder) or names(store, folder))
    monkeypatch.setattr(service, "_LIST_EVERY", 10**9)
    async with connect_redis(settings) as client:
        trainer = service.Trainer(settings, client, Archiver(settings, "archive", "test", []), {})
        steps = trainer._tidy, trainer._retrainer(KINDS["items"]), partial(trainer._measure, KINDS["items"])

        async def listings():
            listed.clear()
            for step in steps:
                await step()
            return set(listed)

        assert await listings() and not await listings()
        trainer._archiver.written["orders"] += 1
        assert "archive/orders" in await listings()
