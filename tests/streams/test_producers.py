"""Other people's Kafka clients, against one real worker."""

import json
import shutil
import subprocess
from base64 import b64encode

import pytest

from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, SNAPSHOTS
from tests.running import Subscriber, producer, running, send

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
PASSED_ON = ("traceparent", "X-Correlation-ID", "kafka_correlationId")
TRACE = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def empty(sku):
    # The padding compresses well; a client sends a batch as it is unless compression shrinks it.
    return {"sku": sku, "national_inv": 0, "lead_time": 4, "sales_1_month": 90, "note": " " * 2000}


def skus(alerts, count):
    return {alert["sku"] for alert in alerts.until(count)}


def test_confluent_kafka_with_codecs_transactions_envelopes_and_no_keys(settings):
    topic = settings.topic(SNAPSHOTS.name)
    event = {"specversion": "1.0", "id": "1", "source": "erp", "type": "stock"}
    wrapped = {
        "framed": b"\0\0\0\0\x07" + json.dumps(empty("framed")).encode(),
        "event": event | {"data": empty("event")},
        "base64": event | {"data_base64": b64encode(json.dumps(empty("base64")).encode()).decode()},
        "change": {"before": None, "after": empty("change"), "op": "c"},
        "connect": {"schema": {"fields": []}, "payload": {"before": None, "after": empty("connect"), "op": "r"}},
    }
    with running(settings):
        alerts, letters = Subscriber(settings, ALERTS), Subscriber(settings, DEAD_LETTERS)
        for codec in CODECS:
            client = producer(settings, **{"compression.type": codec})
            client.produce(topic, json.dumps(empty(codec)))
            assert client.flush(30) == 0
        client = producer(settings, **{"transactional.id": settings.prefix, "compression.type": "zstd"})
        client.init_transactions()
        for sku, end in ("aborted", client.abort_transaction), ("committed", client.commit_transaction):
            client.begin_transaction()
            client.produce(topic, json.dumps(empty(sku)), partition=0)
            client.flush()
            end()
        send(settings, SNAPSHOTS, [*wrapped.values(), b"\0\0\0\0\x07\x06Avro"], headers=dict.fromkeys(PASSED_ON, TRACE))
        expected = {*CODECS, "committed", *wrapped}
        assert skus(alerts, len(expected)) == expected
        assert ["Avro" in letter["reason"] for letter in letters.until(1)] == [True]

    for record in alerts.records:
        headers, alert = dict(record.headers()), json.loads(record.value())
        assert headers["ce_id"].decode() == alert["id"]
        assert (headers["ce_specversion"], headers["ce_type"]) == (b"1.0", b"purveyor.backorder-alerts")
        assert {headers.get(name) for name in PASSED_ON} == {TRACE if alert["sku"] in wrapped else None}


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_kcat_with_codecs_and_a_transaction(settings):
    flags = {codec: ["-X", f"compression.codec={codec}"] for codec in CODECS}
    flags["transaction"] = ["-X", f"transactional.id={settings.prefix}"]
    with running(settings):
        for sku, own in flags.items():
            command = ["kcat", "-P", "-b", settings.kafka, "-t", settings.topic(SNAPSHOTS.name), *own]
            subprocess.run(command, input=json.dumps(empty(sku)) + "\n", text=True, check=True, timeout=60)
        assert skus(Subscriber(settings, ALERTS), len(flags)) == set(flags)
