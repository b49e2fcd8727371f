import asyncio
import json
import signal
import time
from base64 import b64decode
from pathlib import Path

import redis
from confluent_kafka import Consumer, TopicPartition

from purveyor.schemas.outputs import BackorderAlert, DeadLetter
from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, HISTORY_HEADER, ITEMS, ORDERS, PURCHASE_ORDERS, SNAPSHOTS
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.state.alerts import open_alerts_key
from tests.models.backorder.planted import trained
from tests.running import Subscriber, producer, purveyor, release, running, send, wait_for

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
        stocks = {1: AMPLE, 2: EMPTY, 3: EMPTY, 20: AMPLE, 21: MIDDLING, 26: EMPTY}
        bad = [
            b"\xff{",
            b'{"sku": "x"}',
            b"[]",
            None,
            json.dumps(snapshot("swings", AMPLE, as_of="2072-01-01")).encode(),
        ]
        send(settings, SNAPSHOTS, [*(snapshot("swings", stock, day) for day, stock in stocks.items()), *bad])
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

        assert story(found, "swings") == [("firing", 2), ("resolved", 20), ("firing", 26)]
        assert story(found, "corrected") == [("firing", 1), ("resolved", 1), ("firing", 1)]
        assert story(found, "two") == story(found, "committed") == [("firing", 1)]
        assert not {"late", "labelled", "history", "aborted"} & {alert["sku"] for alert in found}
        assert len(alerts.records) == len(found)
        assert all(BackorderAlert(**alert).basis == "days-of-cover" for alert in found)
        (traced,) = (dict(record.headers()) for record in alerts.records if record.key() == b"traced")
        assert traced["traceparent"] == b"00-abc-def-01"

        buried = [DeadLetter(**letter) for letter in letters.until(len(bad))]
        assert {letter.value and b64decode(letter.value) for letter in buried} == set(bad)
        for reason in "national_inv: Field required", "2072-01-01 is more than 2 days in the future":
            assert any(reason in letter.reason for letter in buried)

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
    expected = {f"s{n}" for n in range(0, 60_000, 5)}
    with running(settings) as worker:
        alerts = Subscriber(settings, ALERTS)
        settled(settings, alerts)
        worker.send_signal(signal.SIGSTOP)
        send(settings, SNAPSHOTS, (snapshot(f"s{n}", AMPLE if n % 5 else EMPTY) for n in range(60_000)))
        # It runs in short spells, so that the kill cannot come too late.
        while len(alerts.messages) <= settings.partitions:
            worker.send_signal(signal.SIGCONT)
            time.sleep(0.02)
            worker.send_signal(signal.SIGSTOP)
            alerts.poll(0.02)
            assert worker.poll() is None
    while (seen := len(alerts.records)) and (alerts.poll(0.5) or len(alerts.records) > seen):
        pass
    assert 0 < len(expected & {alert["sku"] for alert in alerts.messages}) < len(expected)
    with running(settings):
        found = settled(settings, alerts, "again")
    assert sorted(alert["sku"] for alert in found if alert["sku"].startswith("s")) == sorted(expected)


def shown(settings):
    with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
        return {alert["sku"]: alert for alert in map(json.loads, client.hvals(open_alerts_key(settings)))}


def test_from_counts_orders_and_a_catalogue_to_advice_as_score_gives_it(settings, tmp_path):
    here, client = {"location": "Lyon"}, redis.Redis.from_url(settings.redis.get_secret_value())
    given = {
        ITEMS: [{"item_id": sku, "name": sku.title(), "lead_time": 2, "unit_cost": 2} for sku in ("bolt", "nut")],
        ORDERS: [
            {"buyer_id": f"b{n % 3}", "ordered_at": f"2026-02-{n // 2 + 1:02}T12:00:00Z", "lines": lines} | here
            for n, lines in enumerate([[{"item_id": "bolt", "quantity": 5}, {"item_id": "nut", "quantity": 1}]] * 56)
        ],
        SNAPSHOTS: [
            {"sku": "bolt", "national_inv": 45, "as_of": "2026-03-01"} | here,
            {"sku": "nut", "national_inv": 35, "as_of": "2026-03-01"} | here,
            snapshot("bolt", AMPLE, location="Metz"),
            snapshot("BOLT", EMPTY, **here),
        ],
        PURCHASE_ORDERS: [{"order_id": "PO-1", "sku": "bolt", "quantity": 20, "due_at": "2026-03-10"} | here],
    }
    for topic, messages in given.items():
        (tmp_path / f"{topic.name}.jsonl").write_text("\n".join(map(json.dumps, messages)))
    by_score = {
        (line["sku"], line["location"]): line
        for line in map(json.loads, purveyor("plan", tmp_path).stdout.splitlines())
    }
    bolt = by_score["bolt", "Lyon"]
    assert (bolt["expedite"], bolt["transfer"]["location"], round(bolt["daily_demand"])) == ("PO-1", "Metz", 10)

    def agrees(alert, line):
        names = "name", "severity", "daily_demand", "runs_out_on", "order_quantity", "expedite", "transfer"
        return all(alert.get(name) == line[name] for name in names)

    with running(settings):
        alerts = Subscriber(settings, ALERTS)
        for topic in SNAPSHOTS, PURCHASE_ORDERS, ITEMS, ORDERS, ORDERS:  # the orders come late, and twice
            send(settings, topic, given[topic])
        wait_for(lambda: agrees(shown(settings).get("bolt", {}), bolt), shown=lambda: shown(settings))
        assert "BOLT is also published as bolt" in shown(settings)["BOLT"]["reasons"][-1]

        client.delete(*client.keys(f"{settings.prefix}*"))
        wait_for(lambda: agrees(shown(settings).get("bolt", {}), bolt), shown=lambda: shown(settings))
        lines = [json.loads(line) for line in purveyor("plan").stdout.splitlines()]
        assert len(lines) == len(by_score) == 3
        assert all(agrees(line, by_score[line["sku"], line["location"]]) for line in lines)

        release(settings, model := trained())
        wait_for(lambda: shown(settings)["BOLT"]["model_version"] == model.card.version)

        assert "BOLT at Lyon is retired" in purveyor("alerts", "close", "BOLT").stderr
        send(settings, ITEMS, [given[ITEMS][0] | {"discontinued": True}])
        alerts.until(lambda messages: sum(alert["change"] == "closed" for alert in messages) == 2)
        assert not shown(settings)


def test_the_first_releases_state_is_taken_over_and_what_it_had_wrong_is_put_right(settings):
    stored = json.loads((Path(__file__).parents[1] / "released" / "alert-state.json").read_text())
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    asyncio.run(ensure_topics(settings))
    for name, fields in stored["redis"].items():
        client.hset(settings.prefix + name, mapping={field: bytes.fromhex(value) for field, value in fields.items()})
    for alert in stored["alerts"]:
        send(settings, ALERTS, [alert["value"]], key=alert["key"], headers=alert["headers"], partition=0)
    send(settings, SNAPSHOTS, stored["snapshots"], partition=0)
    group = Consumer({"bootstrap.servers": settings.kafka, "group.id": settings.prefix + "backorder"})
    group.commit(
        offsets=[TopicPartition(settings.topic(SNAPSHOTS.name), 0, len(stored["snapshots"]))], asynchronous=False
    )
    group.close()

    with running(settings):
        found = Subscriber(settings, ALERTS).until(len(stored["alerts"]) + 4)
        wait_for(lambda: shown(settings).keys() == {"unchanged", "fell", "muted"})
    assert {alert["sku"]: alert["change"] for alert in found if "change" in alert} == {
        "fell": "worsened",
        "muted": "opened",
        "stuck open": "closed",
        "only a typo": "closed",
    }
    assert not client.exists(f"{settings.prefix}v1:alerts:seen")
