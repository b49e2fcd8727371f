"""The coordinator's process. A round is saved before it is announced, so a restart goes on where it stopped."""

import asyncio
from collections.abc import Callable
from time import monotonic

import safetensors.numpy
import structlog
from safetensors import SafetensorError
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.coordinator import plan
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile, Recipe
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Round
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.crypto import write_round
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.run import FederationRun
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import TopicReader
from purveyor.streams.store import Store

PUBLIC_FIGURES = ("pr_auc", "roc_auc", "brier_skill")
_LONGEST_SILENCE = 3600  # seconds between announcements of a round that lacks its quorum

log = structlog.get_logger()


async def coordinate(
    settings: Settings,
    *,
    recipe: Recipe = "default",
    fresh: bool = False,
    watch: Callable[[Round], None] = lambda _: None,
) -> ModelFile:
    """Finish the saved run or, if there is none or `fresh` is set, a new one. `watch` sees each announcement."""
    member, venue = Member.of(settings.federation, coordinating=True), FederationTopics.of(settings)
    quorum = settings.federation.quorum or len(member.roster.parties) // 2 + 1
    if quorum > len(member.roster.parties):
        raise UserError(f"federation.quorum is {quorum}, and the roster has {len(member.roster.parties)} parties.")
    store, path = Store(settings), f"federation/{venue.rounds}/run-{member.roster.coordinator[:16]}.safetensors"

    async with venue.listening(venue.updates) as reader, Publisher(venue.cluster) as publisher:
        saved = None if fresh else _saved(store, path, member)
        run = saved or FederationRun.begin(member, plan(settings, recipe), reader.end.copy())
        # An offset beyond the end is from a topic that has since been made anew.
        reader.seek({number: at for number, at in run.minutes.offsets.items() if at <= reader.end.get(number, 0)})

        async def announce(call: Round, content: bytes) -> None:
            await publisher.send(venue.rounds, [(b"rounds", write_round(member, call, content), [])])
            watch(call)

        try:
            with threadpool_limits(1):
                while run.coordinator.task.stage != "done":
                    await asyncio.to_thread(store.write, path, run.to_bytes())
                    content, silence = safetensors.numpy.save(run.coordinator.public), settings.federation.deadline
                    await announce(run.call(), content)
                    while not await _collect(run, reader, quorum, settings.federation.deadline, silence):
                        log.warning("waiting for a quorum", quorum=quorum, heard=sorted(run.updates))
                        await announce(run.call(), content)  # for parties that find only other records at the end
                        silence = min(2 * silence, _LONGEST_SILENCE)
                    run.close_round()
            model = run.coordinator.model()
        except NotEnoughData:
            await announce(run.call(failure="the parties have too few labelled snapshots between them"), b"")
            store.remove(path)
            raise
        figures = {name: value for name, value in model.card.metrics.items() if name in PUBLIC_FIGURES}
        await announce(run.call(figures), model.to_bytes())
        store.remove(path)
        return model


def _saved(store: Store, path: str, member: Member) -> FederationRun | None:
    try:
        run = FederationRun.from_bytes(member, store.read(path))
    except FileNotFoundError:
        return None
    except (SafetensorError, KeyError, ValueError):
        raise UserError(f"The saved run {store.locate(path)} cannot be read. Start anew with --fresh.") from None
    log.info("resuming", run=run.minutes.run, round=run.minutes.round)
    return run


async def _collect(run: FederationRun, reader: TopicReader, quorum: int, deadline: float, silence: float) -> bool:
    """Take updates until the round can close, or give up after `silence` seconds without a quorum."""
    until, quorate = monotonic() + silence, False
    while (run.awaited or not quorate) and (left := until - monotonic()) > 0:
        for partition, records in await reader.poll(min(left, 1)):
            for record in records:
                run.receive(record.value)
            run.minutes.offsets[partition] = records[-1].offset + 1
        if not quorate and len(run.updates) >= quorum:
            until, quorate = monotonic() + deadline, True
    return quorate
