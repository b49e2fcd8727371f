"""Where a federation meets: its cluster and its two topics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import TopicReader, reading
from purveyor.streams.retry import TRANSIENT, retry_forever

_PATIENCE = 20  # seconds, for the first contact
_CONFIG = {"retention.ms": str(7 * 24 * 3600 * 1000)}


@dataclass(frozen=True)
class FederationTopics:
    cluster: Cluster
    rounds: str
    updates: str
    replication: int | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        own = settings.federation
        named = settings if own.prefix is None else settings.model_copy(update={"prefix": own.prefix})
        return cls(
            Cluster(own.kafka, own.kafka_security) if own.kafka else Cluster.of(settings),
            named.topic(topics.FEDERATION_ROUNDS),
            named.topic(topics.FEDERATION_UPDATES),
            None if own.kafka else settings.replication,
        )

    @asynccontextmanager
    async def listening(self, topic: str) -> AsyncIterator[TopicReader]:
        """Read one of the topics from its beginning, creating both if they are missing."""
        wanted = dict.fromkeys((self.rounds, self.updates), (1, _CONFIG))
        try:
            await retry_forever(
                "reaching the federation",
                lambda: self.cluster.create_missing(wanted, self.replication),
                patience=_PATIENCE,
            )
        except TRANSIENT as error:
            raise UserError(f"The federation's Kafka at {self.cluster.servers} cannot be used: {error!r}") from None
        async with reading(self.cluster, topic) as reader:
            yield reader
