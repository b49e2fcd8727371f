"""The coordinator's process. A step is saved before it is announced, so a restart goes on where it stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import safetensors.numpy
import structlog
from safetensors import SafetensorError
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.coordinator import plan
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile, Recipe
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import MOST_MASKING, Round
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.federation import FederationSettings
from purveyor.streams.federation.crypto import write_round
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.run import FederationRun, RunFailed, SavedRun
from purveyor.streams.federation.status import LONGEST_SILENCE, recent_rounds
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import TopicReader
from purveyor.streams.retry import TRANSIENT
from purveyor.streams.store import Store

PUBLIC_FIGURES = ("pr_auc", "roc_auc", "brier_skill")
_FAREWELL = 3  # seconds to announce that the coordinator is stopping

log = structlog.get_logger()


async def coordinate(
    settings: Settings,
    *,
    recipe: Recipe = "default",
    fresh: bool = False,
    on_demand: bool = False,
    watch: Callable[[Round], None] = lambda _: None,
) -> ModelFile:
    """Finish the saved run or, if there is none or `fresh` is set, a new one. `watch` sees each announcement.

    A run summons the members' trainers at once or, `on_demand`, when the first party enrols.
    """
    member, topics = Member.of(settings.federation, coordinating=True), FederationTopics.of(settings)
    quorum = _quorum(settings.federation, len(member.roster.parties))
    store, path = Store(settings), f"federation/{topics.rounds}/run-{member.roster.coordinator[:16]}.safetensors"
    member.roster.remember(store)

    async with topics.listening(topics.updates) as reader, Publisher(topics.cluster) as publisher:
        if not (run := None if fresh else _resumed(store, path, member, quorum)):
            saved = SavedRun(
                plan=plan(settings, recipe),
                private_plan=plan(settings, recipe, private=True),
                idle=on_demand,
                offsets=reader.end.copy(),
                outcome=next((call.outcome for call in reversed(await recent_rounds(settings))), None),
            )
            run = FederationRun.begin(member, quorum, saved)
        # An offset beyond the end is from a topic that has since been made anew.
        reader.seek({number: at for number, at in run.saved.offsets.items() if at <= reader.end.get(number, 0)})

        async def announce(content: bytes | None = None, *, stopped: bool = False) -> None:
            call = run.call(stopped=stopped)
            value = write_round(member, call, run.instruction() if content is None else content)
            await publisher.send(topics.rounds, [(b"rounds", value, [])])
            watch(call)

        try:
            with threadpool_limits(1):
                while run.coordinator.task.stage != "done":
                    await asyncio.to_thread(store.write, path, run.to_bytes())
                    await _collect(run, reader, settings.federation, announce)
                    run.close_step()
            model = run.coordinator.model()
        except (NotEnoughData, RunFailed) as error:
            # What is lacking is said in counts, which are not for everyone who can read the topic.
            lost = isinstance(error, RunFailed)
            run.end({}, "too many parties left at once" if lost else "the parties have too few labelled snapshots")
            await announce(b"")
            store.remove(path)
            raise
        except asyncio.CancelledError:
            with suppress(*TRANSIENT):
                await asyncio.wait_for(announce(b"", stopped=True), _FAREWELL)
            raise
        run.end({name: value for name, value in model.card.metrics.items() if name in PUBLIC_FIGURES})
        await announce(model.to_bytes())
        store.remove(path)
        return model


def _quorum(settings: FederationSettings, parties: int) -> int:
    if settings.aggregation == "secure" and parties > MOST_MASKING:
        raise UserError(
            f"Secure aggregation takes up to {MOST_MASKING} parties, and the roster has {parties}. A larger group needs"
            ' federation.aggregation = "mean" here, and federation.trust_coordinator at each party.'
        )
    if (quorum := settings.quorum or parties // 2 + 1) > parties:
        raise UserError(f"federation.quorum is {quorum}, and the roster has {parties} parties.")
    return quorum


def _resumed(store: Store, path: str, member: Member, quorum: int) -> FederationRun | None:
    try:
        content = store.read(path)
        if "minutes" in safetensors.numpy.load(content):
            log.warning("the interrupted run was without secure aggregation, so a new one begins")  # format 1
            return None
        run = FederationRun.from_bytes(member, quorum, content)
    except FileNotFoundError:
        return None
    except (SafetensorError, KeyError, ValueError):
        raise UserError(f"The saved run {store.locate(path)} cannot be read. Start anew with --fresh.") from None
    if run.saved.idle:  # nothing is lost, and a new run has today's settings
        return None
    log.info("resuming", run=run.saved.run, round=run.saved.round)
    return run


async def _collect(
    run: FederationRun, reader: TopicReader, settings: FederationSettings, announce: Callable[[], Awaitable[None]]
) -> None:
    """Announce the step, and take answers until it can close. While it cannot, say who is there and ask again."""
    is_opening = run.saved.phase == "enrol"
    silence, deadline = settings.deadline, settings.opening_deadline if is_opening else settings.deadline
    until, closing, shown = monotonic() + silence, False, None
    while not closing or (run.awaited and monotonic() < until):
        if lapsed := not closing and monotonic() >= until:
            run.lapse()
            silence = min(2 * silence, LONGEST_SILENCE)
            until = monotonic() + silence
            if not run.saved.idle:
                log.warning("waiting for a quorum", round=run.saved.round, present=run.present)
        if lapsed or shown != (run.present, run.stalled):
            shown = run.present, run.stalled
            await announce()
        was_idle = run.saved.idle
        for partition, records in await reader.poll(min(max(until - monotonic(), 0), 1)):
            for record in records:
                run.receive(record.value)
            run.saved.offsets[partition] = records[-1].offset + 1
        if was_idle and not run.saved.idle:  # the other trainers have yet to start and read their archives
            silence, until = settings.deadline, monotonic() + deadline
        if not closing and run.can_close:
            until, closing, run.stalled = monotonic() + deadline, True, False
