"""`python -m tests.faults.patched HOW worker`: a worker with something wrong inside it."""

import os
import signal
import sys
import time
from dataclasses import replace

from purveyor.ops.cli.main import main
from purveyor.streams.agents.backorder import Backorder
from purveyor.streams.kafka.transport import Feed

SLOW, RAISES, HELD_UP = "slow", "raises", "held-up"  # SKUs
SLOW_SECONDS = 9


def launcher(how):
    return sys.executable, "-m", "tests.faults.patched", how.__name__


def acknowledging_early():
    """Offsets are committed when a batch is fetched, before it is answered."""
    batches = Feed.batches

    async def hasty(feed):
        async for batch in batches(feed):
            await feed._commit(replace(feed._assignment, done=batch.ends, committed={}))
            yield batch

    Feed.batches = hasty


def with_a_troubled_model():
    prepare = Backorder.prepare

    def troubled(job, batch):
        work = prepare(job, batch)
        if RAISES in work.skus:
            raise ArithmeticError("the model cannot score this")
        busy_until = time.monotonic() + SLOW_SECONDS * (SLOW in work.skus)
        while time.monotonic() < busy_until:
            pass
        return work

    Backorder.prepare = troubled


def holding_up_an_alert():
    """The worker stops itself between claiming the alert of HELD_UP and publishing it."""
    answer = Backorder.answer

    async def held_up(job, batch, work):
        reply = await answer(job, batch, work)
        if list(work.skus) == [HELD_UP] and reply.outputs:
            os.kill(os.getpid(), signal.SIGSTOP)
        return reply

    Backorder.answer = held_up


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
