"""Each peer is a program: `python -m benchmarks.stream.peers.NAME STYLE AIM`, with Purveyor's variables set.

STYLE is `single` (a message at a time), `usual` (batches, with the job as a skilled user writes it), `no-memory`
(the same, but keeping no readings) or `ours` (batches, with Purveyor's own job code). AIM is `throughput` or
`latency`, and picks the settings that suit it.
"""

import gc
import sys

from purveyor.schemas import topics
from purveyor.schemas.settings import Settings

STYLE, AIM = sys.argv[1:3]
SETTINGS = Settings()
SOURCE, SINK = SETTINGS.topic(topics.SNAPSHOTS.name), SETTINGS.topic(topics.ALERTS.name)
GROUP = SETTINGS.prefix + "peer"
BATCH = 16_000  # the best of 2,000, 8,000 and this, or as good

LIBRDKAFKA_CONSUMER = {
    # By default it stops fetching for a second whenever its queue is full.
    "fetch.queue.backoff.ms": 5,
    "queued.max.messages.kbytes": 32_000,
}
LIBRDKAFKA_PRODUCER = {"enable.idempotence": True, "linger.ms": 0 if AIM == "latency" else 2}


def tune_interpreter() -> None:
    """The garbage collector's settings in a Purveyor worker."""
    gc.freeze()
    gc.set_threshold(100_000)
