"""Faust as its documentation teaches it: `async for` or `take`, and `send`."""

import faust

from benchmarks.stream import peers
from benchmarks.stream.peers.jobs import UsualJob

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
job = UsualJob()


async def answer(values: list[bytes]) -> None:
    alerts, remember = job.decide(values)
    for delivery in [await sink.send(key=key, value=value) for key, value, _ in alerts]:
        await delivery
    remember()


@app.agent(source)
async def backorder(stream: faust.Stream) -> None:
    if peers.STYLE == "single":
        async for value in stream:
            await answer([value])
    else:
        async for values in stream.take(2000, within=0.005 if peers.AIM == "latency" else 0.1):
            await answer(values)


peers.tune_interpreter()
faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
