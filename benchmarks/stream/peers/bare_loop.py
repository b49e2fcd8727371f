"""No framework: confluent-kafka in a loop."""

import uvloop
from confluent_kafka import Consumer, Producer

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import OurJob, UsualJob, confluent_columns


async def main() -> None:
    servers = {"bootstrap.servers": peers.SETTINGS.kafka}
    group = {"group.id": peers.GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(servers | group | peers.LIBRDKAFKA_CONSUMER)
    producer = Producer(servers | peers.LIBRDKAFKA_PRODUCER)
    consumer.subscribe([peers.SOURCE])
    ours, usual = OurJob(), UsualJob()
    peers.tune_interpreter()
    while True:
        first = consumer.poll(1)
        if first is None:
            continue
        messages = [first, *consumer.consume(peers.BATCH, 0)]
        if peers.STYLE == "ours":
            alerts, remember = await ours.decide(*confluent_columns(messages))
        else:
            alerts, remember = usual.decide([message.value() for message in messages])
        for key, value, headers in alerts:
            producer.produce(peers.SINK, value, key, headers=headers)
        producer.flush()
        await remember() if peers.STYLE == "ours" else remember()
        consumer.commit(asynchronous=True)


uvloop.run(main())
