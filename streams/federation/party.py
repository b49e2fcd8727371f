"""A party's process: it answers the rounds of one run, and receives the final model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Literal

import polars as pl
import safetensors.numpy
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.party import Party
from purveyor.models.backorder.training import noise_for, training_rows
from purveyor.models.federated import privacy
from purveyor.models.federated.rounds import Task
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import ModelFile
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Reply, Round
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables
from purveyor.streams.federation.crypto import InvalidMessage, open_round, write_update
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.status import genuine, latest, place, share_done
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import TopicReader
from purveyor.streams.store import Store

_LOOK_BACK = 20  # records, for the round that is open


class NoRun(UserError):
    """The federation made no progress for as long as the caller would wait."""


class PartyLog(BaseModel):
    """What a party remembers across restarts, so that old rounds cannot be replayed to it nor its budget reset."""

    format: Literal[1] = 1
    run: str = ""
    finished: bool = True
    releases: privacy.NoisySums = privacy.NoisySums()  # noisy sums sent in that run
    earlier: list[tuple[float, int]] = []  # for the accountant: the noise multipliers of past runs, with their counts


@dataclass
class _Participation:
    member: Member
    rows: pl.DataFrame
    settings: Settings
    store: Store
    path: str
    diary: PartyLog
    party: Party | None = None
    answered: int = -1

    def wants(self, call: Round) -> bool:
        if call.run == self.diary.run:
            return not self.diary.finished and (call.round > self.answered or call.stage == "failed")
        return call.run > self.diary.run and call.stage not in ("done", "failed")

    def open(self, call: Round, sealed: bytes) -> bytes:
        try:
            return open_round(self.member, call, sealed)
        except InvalidMessage:
            raise UserError(f"The coordinator's roster does not have this key for {self.member.name}.") from None

    def answer(self, call: Round, sealed: bytes) -> bytes:
        tensors = safetensors.numpy.load(self.open(call, sealed))
        if call.run != self.diary.run:
            earlier = self.diary.earlier + self.diary.releases.history
            self.diary, self.party = PartyLog(run=call.run, finished=False, earlier=earlier), None
            self._save()
        if self.party is None:
            self.party = Party(self.member.name, self.rows, noise_for(call.plan, self.settings, self.diary.releases))
        update = self.party.answer(Task(call.plan, call.round, tensors))
        if self.party.noise:
            self._save()  # before the update leaves
        self.answered = call.round
        return write_update(self.member, Reply(run=call.run, round=call.round), update)

    def finish(self, call: Round, sealed: bytes) -> ModelFile:
        self.diary.finished = True
        self._save()
        if call.failure:
            raise NotEnoughData(f"The federation's run {call.run} failed: {call.failure}.")
        model = ModelFile.from_bytes(self.open(call, sealed), "The federation's model")
        if spent := self.diary.releases.history:
            delta = self.settings.federation.delta
            model.card.metrics["epsilon"] = privacy.epsilon(spent, delta)
            model.card.metrics["epsilon_all_runs"] = privacy.epsilon(self.diary.earlier + spent, delta)
        return model

    def _save(self) -> None:
        self.store.write(self.path, self.diary.model_dump_json().encode())


async def join(
    rows: pl.DataFrame,
    settings: Settings,
    *,
    patience: float | None = None,
    watch: Callable[[Round], None] = lambda _: None,
) -> ModelFile:
    """Take part in the current or next run with these labelled rows. Raises NoRun after `patience` idle seconds."""
    member, venue, store = (
        Member.of(settings.federation, coordinating=False),
        FederationTopics.of(settings),
        Store(settings),
    )
    path = f"federation/{venue.rounds}/party-{member.roster.parties[member.name][:16]}.json"
    try:
        diary = PartyLog.model_validate_json(store.read(path))
    except FileNotFoundError:
        diary = PartyLog()
    seat, active = _Participation(member, rows, settings, store, path, diary), monotonic()
    async with venue.listening(venue.rounds) as reader, Publisher(venue.cluster, patience=patience) as publisher:
        with threadpool_limits(1):
            async for calls in _arrivals(reader, member):
                for call, sealed in calls:
                    if call.stage in ("done", "failed") and seat.wants(call):
                        watch(call)
                        return seat.finish(call, sealed)
                newest = max(calls, key=place, default=None)  # of several rounds, the only one still open
                if newest and seat.wants(newest[0]):
                    watch(newest[0])
                    value = await asyncio.to_thread(seat.answer, *newest)
                    await publisher.send(venue.updates, [(member.name.encode(), value, [])])
                    active = monotonic()
                if patience is not None and monotonic() - active > patience:
                    break
    raise NoRun(f"No round opened on {venue.rounds} for {patience:g} s. Is the coordinator running, with a quorum?")


async def _arrivals(reader: TopicReader, member: Member) -> AsyncIterator[list[tuple[Round, bytes]]]:
    yield await latest(reader, member.roster, _LOOK_BACK)
    while True:
        yield [call for _, records in await reader.poll() for call in genuine(records, member.roster)]


def train_together(
    tables: Tables, settings: Settings, *, progress: Progress = silent, patience: float | None = 3600
) -> ModelFile:
    """`join` for callers without an event loop. The model is not yet checked or published."""
    rows = training_rows(tables, settings)
    progress("Waiting for the coordinator", 0)
    return asyncio.run(join(rows, settings, patience=patience, watch=lambda call: progress(*share_done(call))))
