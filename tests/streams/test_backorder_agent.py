import json
import signal
from base64 import b64decode

import redis

from purveyor.schemas.outputs import BackorderAlert, DeadLetter
from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, HISTORY_HEADER, SNAPSHOTS
from purveyor.streams.state.alerts import open_alerts_key
from tests.running import Subscriber, producer, running, send, wait_for

EMPTY, MIDDLING, AMPLE = 0, 130, 5000  # units in stock, against 100 a month and a lead time of a month


def snapshot(sku, stock, day=1, **more):
    return {
        "sku": sku,
        "national_inv": stock,
        "lead_time": 4,
        "sales_1_month": 100,
        "as_of": f"2026-03-{day:02}",
        **more,
    }


def story(alerts, sku):
    return [(alert["status"], int(alert["as_of"][8:10])) for alert in alerts if alert["sku"] == sku]


def settled(settings, alerts, name="last"):
    """Everything sent before has been answered, since a new alert has come through each partition."""
    skus = {f"{name}-{partition}" for partition in range(settings.partitions)}
    for partition, sku in enumerate(sorted(skus)):
        send(settings, SNAPSHOTS, [snapshot(sku, EMPTY)], partition=partition)
    alerts.until(lambda messages: skus <= {alert["sku"] for alert in messages})
    alerts.poll(0.3)
    return alerts.messages


def test_alerts_follow_the_newest_snapshot_and_bad_messages_are_buried(settings):
    with running(settings) as worker:
        alerts, letters = Subscriber(settings, ALERTS), Subscriber(settings, DEAD_LETTERS)
        stocks = [AMPLE, EMPTY, EMPTY, MIDDLING, EMPTY, AMPLE, MIDDLING, EMPTY]
        bad = [b"\xff{", b'{"sku": "x"}', b"[]", None]
        send(settings, SNAPSHOTS, [*(snapshot("swings", stock, day) for day, stock in enumerate(stocks, 1)), *bad])
        send(settings, SNAPSHOTS, [snapshot("late", AMPLE, 9), snapshot("late", EMPTY, 2)])
        send(settings, SNAPSHOTS, [snapshot("corrected", stock) for stock in (EMPTY, AMPLE, EMPTY)])
        send(settings, SNAPSHOTS, [snapshot("two", EMPTY, location="a"), snapshot("two", AMPLE, 2, location="b")])
        send(settings, SNAPSHOTS, [snapshot("labelled", EMPTY, went_on_backorder=False)])
        send(settings, SNAPSHOTS, [snapshot("history", EMPTY)], headers={HISTORY_HEADER: b"1"})
        send(settings, SNAPSHOTS, [snapshot("traced", EMPTY)], headers={"traceparent": b"00-abc-def-01"})
        transactional = producer(settings, **{"transactional.id": settings.prefix})
        transactional.init_transactions()
        for sku, end in ("aborted", transactional.abort_transaction), ("committed", transactional.commit_transaction):
            transactional.begin_transaction()
            transactional.produce(settings.topic(SNAPSHOTS.name), json.dumps(snapshot(sku, EMPTY)), partition=0)
            transactional.flush()
            end()
        found = settled(settings, alerts)

        assert story(found, "swings") == [("firing", 2), ("resolved", 6), ("firing", 8)]
        assert story(found, "corrected") == [("firing", 1), ("resolved", 1), ("firing", 1)]
        assert story(found, "two") == story(found, "committed") == [("firing", 1)]
        assert not {"late", "labelled", "history", "aborted"} & {alert["sku"] for alert in found}
        assert len(alerts.records) == len(found)
        assert all(BackorderAlert(**alert).basis == "days-of-cover" for alert in found)
        (traced,) = (dict(record.headers()) for record in alerts.records if record.key() == b"traced")
        assert traced["traceparent"] == b"00-abc-def-01"

        buried = [DeadLetter(**letter) for letter in letters.until(len(bad))]
        assert {letter.value and b64decode(letter.value) for letter in buried} == set(bad)
        assert any("national_inv: Field required" in letter.reason for letter in buried)

        worker.send_signal(signal.SIGTERM)
        assert worker.wait(20) == 0

    with running(settings):  # a clean stop committed everything, so nothing comes twice
        assert len(settled(settings, alerts, "again")) == len(alerts.records)
        letters.poll(0.2)
        assert len(letters.records) == len(bad)


def test_lost_state_comes_back_and_no_open_alert_fires_again(settings):
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    with running(settings):
        alerts = Subscriber(settings, ALERTS)
        send(settings, SNAPSHOTS, [snapshot("open", EMPTY, 1), snapshot("quiet", AMPLE, 9), snapshot("ends", EMPTY, 1)])
        settled(settings, alerts)
        wait_for(lambda: client.hlen(open_alerts_key(settings)) == 4)
        before = client.hgetall(open_alerts_key(settings))

        client.delete(*client.keys(f"{settings.prefix}*"))
        wait_for(lambda: client.hgetall(open_alerts_key(settings)) == before)

        client.delete(*client.keys(f"{settings.prefix}*"))
        send(settings, SNAPSHOTS, [snapshot("open", EMPTY, 2), snapshot("quiet", EMPTY, 3), snapshot("ends", AMPLE, 2)])
        found = settled(settings, alerts, "again")
    assert story(found, "open") == [("firing", 1)]
    assert story(found, "quiet") == []
    assert story(found, "ends") == [("firing", 1), ("resolved", 2)]
    assert len(alerts.records) == len(found)


def test_a_worker_killed_in_mid_stream_loses_no_alert(settings):
    with running(settings) as worker:
        alerts = Subscriber(settings, ALERTS)
        settled(settings, alerts)
        worker.send_signal(signal.SIGSTOP)
        send(settings, SNAPSHOTS, (snapshot(f"s{n}", AMPLE if n % 5 else EMPTY) for n in range(60_000)))
        worker.send_signal(signal.SIGCONT)
        alerts.until(10)
    expected = {f"s{n}" for n in range(0, 60_000, 5)}
    with running(settings):
        found = settled(settings, alerts, "again")
    assert sorted(alert["sku"] for alert in found if alert["sku"].startswith("s")) == sorted(expected)
