import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime

from purveyor.models.backorder.coordinator import contributors
from purveyor.models.backorder.training import deal
from purveyor.models.kinds import silent
from purveyor.schemas import topics
from purveyor.streams.federation.coordinator import coordinate
from purveyor.streams.federation.status import recent_rounds
from purveyor.streams.federation.summons import REASON
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.shutdown import cancel
from purveyor.streams.trainer.run import run_by_hand
from purveyor.streams.trainer.run_log import RunLog
from purveyor.streams.trainer.tasks import is_federated
from tests.models.backorder.planted import planted
from tests.running import running, wait_for
from tests.streams.archive.records import Log
from tests.streams.federation.members import Members


def test_a_roster_alone_leaves_training_at_home(settings, tmp_path):
    members = Members(tmp_path, settings)
    assert is_federated(members.settings("party-1"), "backorder")
    assert not is_federated(members.settings("party-1", key=None), "backorder")


async def test_a_run_that_one_party_asks_for_summons_the_trainers_that_are_not_due(settings, tmp_path):
    shares = deal(planted(12_000)[0], 3, None)
    members, homes = Members(tmp_path / "keys", settings, list(shares), rounds=18, prefix=settings.prefix), {}
    for name, rows in shares.items():
        own = {"data": str(tmp_path / name), "prefix": f"{settings.prefix}{name}."}
        homes[name] = members.settings(name).model_copy(update=own)
        Log(own["data"]).add(topics.SNAPSHOTS, rows.to_dicts(), at=datetime.now(UTC))
    asking, *others = homes.values()

    def trainer(home):
        never_due = {"trainer.settle_seconds": 10**5, "trainer.start_after_seconds": 0}
        chosen = never_due | {
            f"federation.{name}": getattr(home.federation, name) for name in ("roster", "key", "prefix")
        }
        flags = (f"--set={name}={value}" for name, value in chosen.items())
        return running(home, "trainer", f"--data={home.data}", f"--prefix={home.prefix}", *flags)

    async def repeat():
        while True:
            await coordinate(members.settings("coordinator"), on_demand=True)

    def runs():
        return [run for home in others for run in RunLog(home).runs("backorder").history]

    leading = asyncio.create_task(repeat())
    with ExitStack() as stack:
        for home in others:
            await asyncio.to_thread(stack.enter_context, trainer(home))
        asked = await run_by_hand(asking, "backorder", "default", silent)
        await asyncio.to_thread(wait_for, lambda: len(runs()) == 2)
        last = (await recent_rounds(asking))[-1]
    await cancel(leading)
    assert (asked.outcome, last.stage, last.outcome.contributors) == ("released", "idle", list(shares)), asked.reason
    assert [(run.trigger, run.version) for run in runs()] == [(REASON, asked.version)] * 2
    assert contributors(ModelFiles(asking).model("backorder", asked.version)) == list(shares)
