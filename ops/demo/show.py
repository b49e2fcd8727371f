"""Replays each scenario through the running service, and prints what the service answers."""

import asyncio
import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from purveyor.ops.cli.terminal import err, out, table
from purveyor.ops.demo.scenarios import SCENARIOS, Scenario
from purveyor.ops.demo.training import DemoTraining
from purveyor.ops.publishing import encoded, send
from purveyor.ops.results import render
from purveyor.ops.servers.service import Service
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.tables import Tables
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import TopicReader, reading
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.registry.releases import open_registry
from purveyor.streams.shutdown import cancel

_PAUSE = 9  # seconds between a scenario's steps
_PICK_UP = 1  # seconds for the worker to load a release
_PATIENCE = 120  # seconds for an answer that is sure to come
_SHOWN = 4  # entries of each list


class Show:
    def __init__(self, service: Service, training: DemoTraining, end: datetime, *, once: bool) -> None:
        self._service, self._settings, self._training = service, service.settings, training
        self._end, self._once = end, once

    async def run(self) -> None:
        """With `once`, until each scenario has shown an answer; otherwise until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                releases = {each.kind.name: group.create_task(self._release(each)) for each in SCENARIOS}
                others = [*releases.values(), group.create_task(self._supervise()), group.create_task(self._compare())]
                await asyncio.wait(
                    [group.create_task(self._play(each, releases[each.kind.name])) for each in SCENARIOS]
                )
                if self._once:
                    await cancel(*others)
                else:
                    err.print("The generated data has all been replayed. The service runs until Ctrl-C.")
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _supervise(self) -> None:
        while True:
            self._service.supervise()
            await asyncio.sleep(0.2)

    async def _release(self, scenario: Scenario) -> None:
        kind = scenario.kind.name
        try:
            model = await self._training.model(kind)
        except UserError as error:
            err.print(f"There is no {kind} model, so the plain rule answers. {error}")
            return
        async with open_registry(self._settings) as registry:
            await registry.publish(
                model, RegistryEntry(card=model.card, decision="released", reason="trained for the demo")
            )
        err.print(f"Released the {kind} model, trained on {model.card.rows:,} generated rows.")
        await asyncio.sleep(_PICK_UP)

    async def _compare(self) -> None:
        with suppress(UserError):  # `_release` has told of it
            figures = await self._training.figures()
            title = "On held-out generated data"
            out.print(table(("Job", "Figure", "Model", "Plain rule"), figures, title))

    async def _play(self, scenario: Scenario, release: asyncio.Task[None]) -> None:
        past, recent = scenario.tables(self._end)
        topic = scenario.kind.answers_on.name
        # A model has learned its history already, so that can follow the first answer. A plain rule needs it first.
        later = {name: rows for name, rows in past.items() if name in recent and scenario.waits_for_model}
        await self._publish({name: rows for name, rows in past.items() if name not in later}, history=True)
        if scenario.waits_for_model:
            await release
        elif not release.done():
            err.print(f"The {scenario.kind.name} model is still training. Until it is ready, a plain rule answers.")
        async with reading(Cluster.of(self._settings), self._settings.topic(topic)) as reader:
            for step in scenario.steps(recent):
                await self._publish(step.asked, history=False)
                if answers := await _answers(reader, _PATIENCE if scenario.always_answered else _PAUSE):
                    out.print()
                    out.print(render(topic, answers, title=step.title, most=_SHOWN))
                    if step.caption:
                        out.print(f"  {step.caption}")
                    if self._once:
                        return
                    await asyncio.sleep(_PAUSE)
                elif scenario.always_answered and (worker := self._service.worker.child):
                    raise worker.failure(f"gave no answer on {topic} in {_PATIENCE} s")
                await self._publish(later, history=True)
                await self._publish(step.told, history=True)
                later = {}

    async def _publish(self, tables: Tables, *, history: bool) -> None:
        for name, rows in tables.items():
            topic = topics.find(name, topics.INPUTS)
            await send(iter([encoded(topic, rows, err.print)]), topic, self._settings, history=history)


async def _answers(reader: TopicReader, seconds: float) -> list[dict[str, Any]]:
    """The next messages of a topic, with those that follow close behind them."""
    answers: list[dict[str, Any]] = []
    while chunks := await reader.poll(0.3 if answers else seconds):
        answers += [json.loads(record.value) for _, records in chunks for record in records if record.value]
    return answers
