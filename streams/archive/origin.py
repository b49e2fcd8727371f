"""What the store knows of the Kafka that it is filled from, so that a lost or older Kafka is noticed.

kafka/ends.json         each topic's id and end offsets, as last seen
kafka/generation.json   when each topic was last found to have lost records
kafka/missed.json       records that expired before they were read
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

ENDS, GENERATION, MISSED = "kafka/ends.json", "kafka/generation.json", "kafka/missed.json"


class TopicEnds(BaseModel):
    id: str = ""  # empty where it is not known
    ends: dict[int, int]

    def has_lost(self, earlier: "TopicEnds") -> bool:
        """Whether the topic is another than it was, or has gone back."""
        if not any(earlier.ends.values()):
            return False
        replaced = bool(self.id and earlier.id and self.id != earlier.id)
        return replaced or any(self.ends.get(partition, 0) < end for partition, end in earlier.ends.items())


class KafkaEnds(BaseModel):
    format: Literal[1] = 1
    at: datetime | None = None
    topics: dict[str, TopicEnds] = {}


class Generation(BaseModel):
    """Offsets of different generations cannot be compared. A new one begins whenever Kafka or the store goes back."""

    format: Literal[1] = 1
    name: str = ""
    at: datetime | None = None
    since: dict[str, datetime] = {}  # by topic: rows archived before this have offsets of an earlier generation


class Gap(BaseModel):
    at: datetime
    job: str
    topic: str
    partition: int
    start: int
    stop: int


class Missed(BaseModel):
    format: Literal[1] = 1
    gaps: list[Gap] = []
