"""FastStream, on either of its Kafka clients, with a parser and a decoder that leave the job its raw records."""

import asyncio
import sys
from typing import Any

import uvloop
from faststream import AckPolicy, FastStream, confluent, kafka

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import OurJob, UsualJob, confluent_columns

CONFLUENT = sys.argv[3] == "confluent"
plain = {"logger": None, "apply_types": False}
if CONFLUENT:
    config = peers.LIBRDKAFKA_CONSUMER | peers.LIBRDKAFKA_PRODUCER | {"log_level": 3}
    broker = confluent.KafkaBroker(peers.SETTINGS.kafka, config=config, allow_auto_create_topics=False, **plain)
    waiting = {"polling_interval": 0.002 if peers.AIM == "latency" else 0.1}
else:
    broker = kafka.KafkaBroker(peers.SETTINGS.kafka, enable_idempotence=True, **plain)
    waiting = {"batch_timeout_ms": 2000}  # it returns with the first records, and sleeps this long after none
usual, ours = UsualJob(), OurJob()


async def parse(records: Any, original: Any) -> Any:
    """Its own batch parser reads every record's headers, which the job does not need."""
    message = await original(records[-1:] if peers.STYLE != "single" else records)
    message.body = records if peers.STYLE != "single" else [records]
    return message


async def undecoded(message: Any) -> Any:
    return message.body


@broker.subscriber(
    peers.SOURCE,
    group_id=peers.GROUP,
    auto_offset_reset="earliest",
    parser=parse,
    decoder=undecoded,
    # A commit for each message would be a round trip for each, so those are committed in the background.
    ack_policy=AckPolicy.ACK_FIRST if peers.STYLE == "single" else AckPolicy.ACK,
    **({} if peers.STYLE == "single" else {"batch": True, "max_records": peers.BATCH, **waiting}),
)
async def answer(records: Any) -> None:
    if peers.STYLE != "ours":
        alerts, remember = usual.decide([record.value() if CONFLUENT else record.value for record in records])
    elif CONFLUENT:
        alerts, remember = await ours.decide(*confluent_columns(records))
    else:
        alerts, remember = await ours.decide(
            [record.value for record in records],
            [record.timestamp for record in records],
            [record.offset for record in records],
            [record.headers for record in records],
        )
    sending = [await broker.publish(value, peers.SINK, key=key, no_confirm=True) for key, value, _ in alerts]
    await asyncio.gather(*sending)
    await remember() if peers.STYLE == "ours" else remember()


peers.tune_interpreter()
uvloop.run(FastStream(broker, logger=None).run())
