"""The public side of the latest rounds. It takes the roster, and no private key."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from aiokafka.errors import UnknownTopicOrPartitionError

from purveyor.schemas.federation import Round
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.crypto import InvalidMessage, read_round
from purveyor.streams.federation.roster import Roster
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import TopicReader, reading

LONGEST_SILENCE = 600  # seconds between a running coordinator's announcements


def genuine(records: Iterable[Record], roster: Roster) -> list[tuple[Round, bytes]]:
    """The rounds that the coordinator signed, each with its sealed part."""
    found = []
    for record in records:
        with suppress(InvalidMessage):
            found.append(read_round(record.value, roster))
    return found


def place(call: Round) -> tuple[str, int, datetime]:
    """The order in which the coordinator made its announcements. The topic's own may include replays."""
    return call.run, call.step, call.at


def share_done(call: Round) -> tuple[str, float]:
    """The round as a step's name and the share of the run that is done."""
    steps = {"train": "Training", "validate": "Validating", "done": "Finishing", "stopped": "The coordinator stopped"}
    step = "Waiting for a quorum" if call.state == "stalled" else steps.get(call.stage, "Waiting for the parties")
    return step, call.round / (call.plan.rounds + 2)


def trouble(call: Round) -> str | None:
    """Why the run cannot go on, if it cannot and was not stopped on purpose."""
    if call.ended or call.state == "stopped":
        return None
    if (silence := (datetime.now(UTC) - call.at).total_seconds()) > 2 * LONGEST_SILENCE:
        return f"The federation's coordinator has not been heard from for {silence / 60:.0f} minutes."
    if call.state == "stalled":
        return (
            f"The federated run has no quorum in round {call.round}: it has {len(call.present)} of the {call.quorum}"
            f" parties that it needs. Missing: {', '.join(call.missing) or 'none, but their terms do not fit the run'}."
        )
    return None


def described(call: Round) -> dict[str, Any]:
    """As `status --json` and the dashboard have it. `figures` and `failure` are of this run, once it has ended."""
    return call.model_dump(mode="json", exclude={"keys"}) | {
        "stage": call.stage,
        "roster": list(call.keys),
        "missing": call.missing,
        "trouble": trouble(call),
        "figures": call.ended.figures if call.ended else {},
        "failure": call.ended.failure if call.ended else None,
    }


async def latest(reader: TopicReader, roster: Roster, count: int) -> list[tuple[Round, bytes]]:
    """The genuine rounds among the topic's last `count` records, oldest first."""
    reader.seek({partition: end - count for partition, end in reader.end.items()})
    found = [call async for _, records in reader.catch_up() for call in genuine(records, roster)]
    return sorted(found, key=lambda each: place(each[0]))


async def recent_rounds(settings: Settings, count: int = 5) -> list[Round]:
    """Oldest first; none if no federation is known. The last one sums up its run. Each is about 150 kB to fetch."""
    if (roster := await asyncio.to_thread(Roster.known, settings)) is None:
        return []
    topics = FederationTopics.of(settings)
    try:
        async with reading(topics.cluster, topics.rounds) as reader:
            calls = await latest(reader, roster, 2 * count)
    except UnknownTopicOrPartitionError:
        return []
    return list({(call.run, call.round): call for call, _ in calls}.values())[-count:]
