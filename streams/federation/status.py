"""The public side of the latest rounds. It takes the roster, and no private key."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from aiokafka.errors import UnknownTopicOrPartitionError

from purveyor.schemas.federation import Round
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.crypto import InvalidMessage, read_round
from purveyor.streams.federation.roster import Roster
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import TopicReader, reading


def genuine(records: Iterable[Record], roster: Roster) -> list[tuple[Round, bytes]]:
    """The rounds that the coordinator signed, each with its sealed part."""
    found = []
    for record in records:
        with suppress(InvalidMessage):
            found.append(read_round(record.value, roster))
    return found


def place(found: tuple[Round, bytes]) -> tuple[str, int, datetime]:
    """The order in which the coordinator made its announcements. The topic's own may include replays."""
    call = found[0]
    return call.run, call.round, call.at


def share_done(call: Round) -> tuple[str, float]:
    """The round as a step's name and the share of the run that is done."""
    steps = {"survey": "Waiting for the parties", "train": "Training", "validate": "Validating"}
    return steps.get(call.stage, "Finishing"), call.round / (call.plan.rounds + 2)


async def latest(reader: TopicReader, roster: Roster, count: int) -> list[tuple[Round, bytes]]:
    """The genuine rounds among the topic's last `count` records, oldest first."""
    reader.seek({partition: end - count for partition, end in reader.end.items()})
    found = [call async for _, records in reader.catch_up() for call in genuine(records, roster)]
    return sorted(found, key=place)


async def recent_rounds(settings: Settings, count: int = 5) -> list[Round]:
    """Oldest first; none if no federation is set. The last one sums up its run. Each is about 130 kB to fetch."""
    if settings.federation.roster is None:
        return []
    venue, roster = FederationTopics.of(settings), Roster.of(settings.federation)
    try:
        async with reading(venue.cluster, venue.rounds) as reader:
            calls = await latest(reader, roster, count)
    except UnknownTopicOrPartitionError:
        return []
    return list({(call.run, call.round, call.stage): call for call, _ in calls}.values())
