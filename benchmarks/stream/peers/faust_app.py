"""Faust as its documentation teaches it: `async for` or `take`, and `send`."""

from collections.abc import Sequence

import faust

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import OurJob, UsualJob
from purveyor.streams.kafka.producer import Outgoing

app = faust.App(
    peers.GROUP,
    broker=f"kafka://{peers.SETTINGS.kafka}",
    datadir=f"{peers.SETTINGS.data}/faust",
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    broker_max_poll_records=peers.BATCH,
    stream_buffer_maxsize=4 * peers.BATCH,
)
source, sink = (app.topic(name, key_serializer="raw", value_serializer="raw") for name in (peers.SOURCE, peers.SINK))
job, ours = UsualJob(), OurJob()


async def publish(alerts: Sequence[Outgoing]) -> None:
    for delivery in [await sink.send(key=key, value=value) for key, value, _ in alerts]:
        await delivery


async def answer(values: list[bytes]) -> None:
    alerts, remember = job.decide(values)
    await publish(alerts)
    remember()


@app.agent(source)
async def backorder(stream: faust.Stream) -> None:
    within = 0.005 if peers.AIM == "latency" else 0.1
    if peers.STYLE == "single":
        async for value in stream:
            await answer([value])
    elif peers.STYLE == "ours":
        async for events in stream.take_events(2000, within=within):
            rows = [(one.value, one.message.timestamp * 1000, one.message.offset, one.headers) for one in events]
            alerts, remember = await ours.decide(*zip(*rows, strict=True))
            await publish(alerts)
            await remember()
    else:
        async for values in stream.take(2000, within=within):
            await answer(values)


peers.tune_interpreter()
faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
