"""Inputs that get no answer still get checked, so that a bad one reaches `dead-letters` and is not just skipped."""

from purveyor.schemas import topics
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.runtime.job import Job, JobResult


class Validation(Job[None]):
    name = "checks"
    topics = (topics.SUPPLIERS, topics.DECISIONS, topics.ITEMS, topics.BUYERS, topics.OUTCOMES, topics.PURCHASE_ORDERS)
    batch_size = 2000

    def prepare(self, batch: Batch) -> None:
        batch.messages()

    async def answer(self, batch: Batch, work: None) -> JobResult:
        return JobResult()
