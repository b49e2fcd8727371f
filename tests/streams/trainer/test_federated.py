import asyncio
from datetime import UTC, datetime

from purveyor.models.kinds import silent
from purveyor.schemas import topics
from purveyor.streams.federation.coordinator import coordinate
from purveyor.streams.federation.party import join
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.trainer.run import run_by_hand
from tests.models.backorder.planted import planted
from tests.streams.archive.records import Log
from tests.streams.federation.members import Members


async def test_the_federations_own_model_goes_through_the_gate(settings, tmp_path):
    members = Members(tmp_path / "keys", settings, ("ours", "theirs"), rounds=18, quorum=2)
    Log(settings.data).add(topics.SNAPSHOTS, planted()[0].to_dicts(), at=datetime.now(UTC))
    run, shared, _ = await asyncio.gather(
        run_by_hand(members.settings("ours"), "backorder", "default", silent),
        coordinate(members.settings("coordinator")),
        join(planted(seed=1)[0], members.settings("theirs")),
    )
    assert run.outcome == "released" and "chance" in run.reason, run.reason
    assert ModelFiles(settings).releases("backorder").serving == shared.card.version
