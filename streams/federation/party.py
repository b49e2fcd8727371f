"""A party's process: it answers the calls of one run, and receives the final model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from time import monotonic

import polars as pl
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.memory import track_records
from purveyor.models.backorder.training import training_rows
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import ModelFile
from purveyor.schemas.federation import Round
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables
from purveyor.streams.federation.participant import Participant
from purveyor.streams.federation.roster import Roster
from purveyor.streams.federation.status import genuine, latest, place, share_done
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import TopicReader
from purveyor.streams.store import Store

_LOOK_BACK = 20  # records, for the call that is open


class NoRun(NotEnoughData):
    """The federation made no progress for as long as the caller would wait."""


async def join(
    rows: pl.DataFrame,
    settings: Settings,
    *,
    patience: float | None = None,
    watch: Callable[[Round], None] = lambda _: None,
) -> ModelFile:
    """Take part in the current or next run with these labelled rows. Raises NoRun after `patience` idle seconds."""
    party, topics = Participant(rows, settings), FederationTopics.of(settings)
    party.member.roster.remember(Store(settings))
    seen: tuple[str, int, datetime] | None = None
    async with topics.listening(topics.rounds) as reader, Publisher(topics.cluster, patience=patience) as publisher:
        moved_at = monotonic()
        with threadpool_limits(1):
            async for calls in _arrivals(reader, party.member.roster):
                for call, sealed in calls:
                    if call.ended and party.log.is_open(call):
                        watch(call)
                        return track_records.attach(party.finish(call, sealed), rows)
                for call, sealed in sorted(calls, key=lambda found: place(found[0]))[-1:]:  # only the newest is open
                    if party.log.is_open(call) and (seen is None or place(call) > seen):
                        moved_at = moved_at if seen and seen[:2] == (call.run, call.step) else monotonic()
                        seen = place(call)
                        watch(call)
                        if call.state != "stopped":
                            value = await asyncio.to_thread(party.reply, call, sealed)
                            await publisher.send(topics.updates, [(party.member.name.encode(), value, [])])
                if patience is not None and monotonic() - moved_at > patience:
                    break
    raise NoRun(f"No round opened on {topics.rounds} for {patience:g} s. Is the coordinator running, with a quorum?")


async def _arrivals(reader: TopicReader, roster: Roster) -> AsyncIterator[list[tuple[Round, bytes]]]:
    """A party that has missed the end of its run collects that model, unless a later run has begun."""
    calls = await latest(reader, roster, _LOOK_BACK)
    yield calls[-1:] if calls and calls[-1][0].state in ("running", "stalled") and not calls[-1][0].ended else calls
    while True:
        yield [call for _, records in await reader.poll() for call in genuine(records, roster)]


def train_together(
    tables: Tables, settings: Settings, *, progress: Progress = silent, patience: float | None = 3600
) -> tuple[ModelFile, pl.DataFrame]:
    """`join` for callers without an event loop: the model, and the labelled rows that it is still to be checked on."""
    rows = training_rows(tables, settings)
    progress("Waiting for the coordinator", 0)
    work = join(rows, settings, patience=patience, watch=lambda call: progress(*share_done(call)))
    return asyncio.run(work), rows
