"""Ways in which Faust and aiokafka applications are known to fail. docs/guarantees.md names the reports."""

import json
import os
import shutil
import signal
import subprocess
import time
from secrets import token_hex

import psutil
import pytest

from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, SNAPSHOTS
from purveyor.streams.archive.current import Current
from purveyor.streams.archive.origin import ENDS, GENERATION, Generation, KafkaEnds
from purveyor.streams.runtime.runner import AT_ONCE_BYTES
from purveyor.streams.store import Store
from tests.faults import patched
from tests.faults.catalogue import dismiss
from tests.faults.deployment import Deployment
from tests.faults.messages import PARTITIONS, Messages
from tests.faults.versions import trained
from tests.running import Subscriber, send

BACKORDER = {"backorder": [SNAPSHOTS]}


@pytest.fixture
def site(servers, tmp_path):
    launcher = patched.launcher(patched.with_a_troubled_model)
    with Deployment(servers, tmp_path / token_hex(4), launcher, session_timeout=6) as deployment:
        yield deployment


def run_out(site, *skus, padding=0, **record):
    empty = {"national_inv": 0, "lead_time": 4, "sales_1_month": 100} | ({"remark": "x" * padding} if padding else {})
    snapshots = [{"sku": sku, **empty} for sku in skus]
    send(site.settings, SNAPSHOTS, snapshots, **record)


def test_a_model_that_raises_or_hogs_the_core_costs_no_other_message(site):
    alerts, letters = Subscriber(site.settings, ALERTS), Subscriber(site.settings, DEAD_LETTERS)
    run_out(site, "a", patched.RAISES, "b", partition=0)
    site.start_worker()
    site.catch_up(BACKORDER)
    assert [(letter["stage"], letter["offset"]) for letter in letters.until(1)] == [("model", 1)]

    site.wait_for_workers()
    members = site.members()
    run_out(site, patched.SLOW, padding=AT_ONCE_BYTES, partition=0)  # a small batch is never slow, and gets no thread
    run_out(site, "c", partition=0)
    ends = site.ends([SNAPSHOTS])
    time.sleep(2)
    assert site.behind(ends, BACKORDER) == {"backorder": 2}  # nothing is committed past a message in hand
    site.catch_up(BACKORDER)
    assert site.members() == members  # it outlasted the session timeout, and heartbeats went on
    assert [alert["sku"] for alert in alerts.until(4)] == ["a", "b", patched.SLOW, "c"]


def test_a_rebalance_repeats_nothing_and_does_not_wait_for_a_stuck_batch(site):
    letters, sent = Subscriber(site.settings, DEAD_LETTERS), []  # unlike alerts, letters have no state to stop a repeat

    def joined_under_traffic():
        sent.extend(bad := [token_hex(4) for _ in range(20)])
        send(site.settings, SNAPSHOTS, bad)
        return all(len(ids) == len(site.workers) for ids in site.members())

    for _ in range(2):
        site.start_worker()
        site.until(joined_under_traffic, "the worker to join")
    site.catch_up(BACKORDER)
    letters.until(len(sent))
    letters.poll(0.3)
    assert len(letters.records) == len(sent)

    site.servers.cache.config_set("maxmemory", 1)
    try:
        run_out(site, *(skus := [f"s{number}" for number in range(50)]))
        dismiss(site.workers.pop())
        site.wait_for_workers()
    finally:
        site.servers.cache.config_set("maxmemory", 0)
    assert {alert["sku"] for alert in Subscriber(site.settings, ALERTS).until(len(skus))} == set(skus)


def test_a_frozen_workers_late_repeat_does_not_leave_an_alert_open_on_the_topic(site):
    alerts = Subscriber(site.settings, ALERTS)
    run_out(site, patched.HELD_UP)
    frozen = site.start_worker(patched.launcher(patched.holding_up_an_alert))
    site.until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED, "the worker to freeze")
    send(site.settings, SNAPSHOTS, [{"sku": patched.HELD_UP, "national_inv": 9000, "lead_time": 4, "sales_1_month": 1}])
    site.start_worker()
    site.catch_up(BACKORDER)
    os.kill(frozen.pid, signal.SIGCONT)
    alerts.until(lambda _: len(alerts.records) == 4, timeout=30)
    assert [json.loads(record.value())["status"] for record in alerts.records] == ["firing", "resolved"] * 2
    assert len(alerts.messages) == 2
    site.wait_for_workers()
    for partition in range(PARTITIONS):
        run_out(site, f"next-{partition}", partition=partition)
    site.catch_up(BACKORDER, patience=30)


def test_a_worker_that_cannot_reach_its_model_waits_for_it(site, tmp_path):
    site.stock(models := trained(tmp_path / "models", ["backorder"]), "later")
    site.servers.cache.flushall()
    with site.store_away():
        firing = Messages(0, models["backorder"].values(), 100, 100).transaction(committed=True)
        send(site.settings, SNAPSHOTS, [message.value for message in firing])
        worker = site.start_worker()
        site.until(lambda: "the store" in worker.log.read_text(), "the worker to try the store")
    site.catch_up(BACKORDER)
    assert {alert["model_version"] for alert in Subscriber(site.settings, ALERTS).until(len(firing))} == {"later"}


def test_alerts_come_back_when_kafka_is_put_back_to_an_older_copy_under_a_running_service(site, tmp_path):
    (broker,), skus = site.servers.brokers, [f"s{number}" for number in range(20)]
    site.start_worker()
    site.start_trainer()
    run_out(site, *skus[:10])
    site.catch_up(BACKORDER)
    os.kill(broker.child.pid, signal.SIGSTOP)
    subprocess.run(["cp", "-R", broker.folder / "data", tmp_path / "older"], check=True)  # which keeps files sparse
    os.kill(broker.child.pid, signal.SIGCONT)
    run_out(site, *skus[10:])
    store, alerts = Store(site.settings), ALERTS.name

    def is_all_archived():
        ends = store.document(KafkaEnds, ENDS).topics.get(alerts)
        return ends and sum(ends.ends.values()) == len(Current(site.settings).entries(ALERTS)) == len(skus)

    site.until(is_all_archived, "the archive")
    broker.kill()
    shutil.rmtree(broker.folder / "data")
    (tmp_path / "older").rename(broker.folder / "data")
    broker.start()
    site.until(lambda: store.document(Generation, GENERATION).name, "the loss to be noticed")
    run_out(site, *skus, "new")
    site.catch_up(BACKORDER)
    fired = Subscriber(site.settings, ALERTS).until(len(skus) + 1)
    assert sorted(alert["sku"] for alert in fired) == sorted([*skus, "new"])
