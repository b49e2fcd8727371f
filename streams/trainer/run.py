"""A run from the trainer's side: take the lease, have the child do the work, release its model, and record it all."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import structlog
from redis.asyncio import Redis

from purveyor.models.kinds import KINDS, ModelKind, Progress, silent
from purveyor.models.model_file import ModelFile, Recipe
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams import metrics
from purveyor.streams.archive.files import Archive
from purveyor.streams.federation import summons
from purveyor.streams.registry.releases import Registry
from purveyor.streams.retry import retry_forever
from purveyor.streams.runtime.continuity import archive_now
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.lease import RENEW_EVERY, Lease
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.trainer.run_log import Claim, RunLog, TrainingRun, TrainingRuns
from purveyor.streams.trainer.schedule import ScheduleState
from purveyor.streams.trainer.tasks import Failed, Retrain, TaskResult, in_child

_LONGEST_RUN = 24 * 3600  # seconds
_PATIENCE = 600  # seconds that a finished model waits for Kafka, Redis or the store

log = structlog.get_logger()


class Superseded(Exception):
    """Another trainer has taken the run over."""


class TrainingRunner:
    """Runs one kind of model."""

    def __init__(self, settings: Settings, redis: Redis, kind: ModelKind) -> None:
        self.kind, self._settings, self._redis = kind, settings, redis
        self._registry, self._run_log = Registry(settings, redis), RunLog(settings)
        self._read = partial(ScheduleState.read, kind, Archive(settings), self._run_log, self._registry.model_files)

    async def state(self, listed: ScheduleState | None = None) -> ScheduleState:
        """With `listed`, the store's folders are taken to be as they were then."""
        if listed is None:
            return await asyncio.to_thread(self._read)
        runs = await asyncio.to_thread(self._run_log.runs, self.kind.name)
        return replace(
            listed, runs=runs, releases=await asyncio.to_thread(self._registry.model_files.releases, self.kind.name)
        )

    async def run(
        self,
        trigger: Callable[[ScheduleState], str | None],
        *,
        by_hand: bool = False,
        recipe: Recipe = "default",
        progress: Progress = silent,
    ) -> TrainingRun | None:
        """None if another trainer is at it, or if `trigger`, asked under the lease, sees no reason."""
        lease = Lease(self._redis, self._settings, self.kind.name)
        if not await lease.is_free():
            return None
        if (await self.state()).runs.running:  # if Redis was just emptied, its holder will take the lease again
            await asyncio.sleep(3 * RENEW_EVERY)
        if not await lease.hold():
            return None
        keeping = asyncio.create_task(lease.keep())
        working = asyncio.create_task(self._under(lease, trigger, by_hand, recipe, progress))
        try:
            await asyncio.wait([keeping, working], return_when=asyncio.FIRST_COMPLETED)
            with suppress(Superseded):
                if working.done():
                    return working.result()
            log.warning("another trainer has taken over", kind=self.kind.name)
            return None
        finally:
            await cancel(keeping, working)
            await lease.release()

    async def _under(
        self,
        lease: Lease,
        trigger: Callable[[ScheduleState], str | None],
        by_hand: bool,
        recipe: Recipe,
        progress: Progress,
    ) -> TrainingRun | None:
        state = await self.state()
        if (why := trigger(state)) is None:
            return None
        runs = state.runs
        if runs.running:
            self._note(
                runs, runs.running, TaskResult(outcome="failed", reason="its trainer stopped before it was done")
            )
        runs.running = claim = Claim(token=lease.token, started_at=datetime.now(UTC), trigger=why)
        await asyncio.to_thread(self._run_log.write_runs, self.kind.name, runs)
        log.info("training", kind=self.kind.name, because=why)
        task = Retrain(
            kind=self.kind.name,
            serving=state.releases.serving,
            digest=runs.digest,
            forgotten=state.forgotten,
            suspect=runs.suspect,
            recipe=recipe,
            by_hand=by_hand,
            summoned=why == summons.REASON,
        )
        try:
            async with asyncio.timeout(_LONGEST_RUN):
                niceness = 0 if by_hand else self._settings.trainer.niceness
                result, content = await in_child(self._settings, task, progress, niceness)
            release = partial(self._release, lease, state, result, content)
            result = await retry_forever("releasing a model", release, patience=_PATIENCE)
        except Superseded:
            raise
        except Exception as error:
            result = TaskResult(outcome="failed", reason=str(error) if isinstance(error, Failed) else repr(error))
        return await retry_forever(
            "recording a run", partial(self._record, lease, state, claim, result), patience=_PATIENCE
        )

    async def _fence(self, lease: Lease) -> TrainingRuns:
        """A trainer that was frozen may find the lease free again. The claim in the store is then no longer its own."""
        runs = await asyncio.to_thread(self._run_log.runs, self.kind.name)
        if runs.running is None or runs.running.token != lease.token or not await lease.hold():
            raise Superseded
        return runs

    async def _release(self, lease: Lease, before: ScheduleState, result: TaskResult, content: bytes) -> TaskResult:
        if (entry := result.entry) is None:
            return result
        model_files, kind = self._registry.model_files, self.kind.name
        model = await asyncio.to_thread(ModelFile.from_bytes, content, "The new model") if content else None
        await self._fence(lease)
        if (await asyncio.to_thread(model_files.releases, kind)).serving == entry.card.version:
            return result  # released by an attempt that then failed to announce it; workers look in the store too
        if not (model and await self._registry.publish(model, entry, over=before.releases)):
            if model:
                releases = await asyncio.to_thread(model_files.releases, kind)
                why = "a rollback holds" if releases.held else f"{releases.serving} was released meanwhile"
                entry = entry.model_copy(update={"decision": "refused", "reason": f"{why}; {entry.reason}"})
                result = TaskResult(outcome="withheld", reason=entry.reason, entry=entry)
            await asyncio.to_thread(model_files.record, entry)
        await asyncio.to_thread(model_files.prune, kind, self._settings.trainer.keep_versions)
        return result

    async def _record(self, lease: Lease, before: ScheduleState, claim: Claim, result: TaskResult) -> TrainingRun:
        runs = await self._fence(lease)
        run = self._note(runs, claim, result)
        if result.outcome not in ("failed", "withheld"):
            runs.forgotten = before.forgotten, run.version if result.outcome == "released" else before.releases.serving
        if result.digest is not None:
            runs.seen, runs.digest = before.seen, result.digest
        if result.suspect is not None:
            runs.suspect = result.suspect
        await asyncio.to_thread(self._run_log.write_runs, self.kind.name, runs)
        return run

    def _note(self, runs: TrainingRuns, claim: Claim, result: TaskResult) -> TrainingRun:
        run = TrainingRun(
            started_at=claim.started_at,
            ended_at=datetime.now(UTC),
            trigger=claim.trigger,
            outcome=result.outcome,
            reason=result.reason,
            version=result.entry and result.entry.card.version,
        )
        runs.history.append(run)
        runs.running = None
        metrics.TRAINING_RUNS.labels(self.kind.name, run.outcome).inc()
        say = {"failed": log.error, "refused": log.warning}.get(run.outcome, log.info)
        say("a run ended", kind=self.kind.name, outcome=run.outcome, version=run.version, reason=run.reason)
        return run


async def run_by_hand(settings: Settings, name: str, recipe: Recipe, progress: Progress) -> TrainingRun:
    """On all that has been published, whether or not a trainer is running, and whether or not anything is new."""

    def trigger(state: ScheduleState) -> str:
        if state.releases.held:
            raise UserError(f"A rollback holds {name} at {state.releases.serving}. See `purveyor models resume`.")
        return "it was asked for"

    async with connect_redis(settings) as redis:
        runner = TrainingRunner(settings, redis, KINDS[name])
        progress("Archiving the latest messages", 0)
        await archive_now(settings, runner.kind.learns_from)
        while not (run := await runner.run(trigger, by_hand=True, recipe=recipe, progress=progress)):
            progress("Waiting for a trainer's own run to end", 0)
            await asyncio.sleep(RENEW_EVERY)
        return run
