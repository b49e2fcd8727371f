import asyncio
import json
import signal
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.coordinator import Coordinator, plan
from purveyor.models.backorder.party import RESCORE_AT, Party
from purveyor.models.backorder.training import deal, simulate, train
from purveyor.models.federated.rounds import Update
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas.errors import UserError
from purveyor.streams.federation.acceptance import adopt, check
from purveyor.streams.federation.coordinator import coordinate
from purveyor.streams.federation.party import NoRun, join, train_together
from purveyor.streams.federation.status import recent_rounds
from purveyor.streams.federation.topics import FederationTopics
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.registry.releases import open_registry
from purveyor.streams.shutdown import cancel
from tests.models.backorder.planted import planted, quick, tables, trained
from tests.running import purveyor, running, wait_for
from tests.streams.federation.members import Members

ROWS = planted()[0]
SHARES = deal(ROWS, 3, None)


class Killed(Exception):
    pass


def dies_at(number):
    def watch(call):
        if call.round >= number:
            raise Killed

    return watch


@pytest.fixture
def members(settings, tmp_path):
    # Rounding depends on BLAS's threads. Sharing this process, a member that ends would lift the others' limit.
    with threadpool_limits(1):
        yield Members(tmp_path / "keys", settings, rounds=18)


def joined(members, name, **options):
    return join(SHARES[name], members.settings(name), **options)


def same_model(first, second):
    return all(np.array_equal(tensor, second.tensors[name]) for name, tensor in first.tensors.items())


async def test_a_run_equals_its_simulation_through_a_coordinators_crash_and_a_partys(members):
    async def coordinator():
        with pytest.raises(Killed):
            await coordinate(members.settings("coordinator"), watch=dies_at(4))
        return await coordinate(members.settings("coordinator"))

    async def unsteady():
        with pytest.raises(Killed):
            await joined(members, "party-3", watch=dies_at(RESCORE_AT[0]))  # a restart rescores its rows
        return await joined(members, "party-3")

    models = await asyncio.gather(coordinator(), unsteady(), joined(members, "party-1"), joined(members, "party-2"))
    expected = simulate(SHARES, members.settings("coordinator"))
    assert all(same_model(model, expected) for model in models)
    last = (await recent_rounds(members.settings("party-1")))[-1]
    assert (last.stage, last.heard, last.refusals) == ("done", list(SHARES), [])
    assert last.outcome.figures["pr_auc"] == expected.card.metrics["pr_auc"]


async def test_a_quorum_goes_on_and_the_lost_party_still_gets_the_model(members):
    async def lost():
        with suppress(Killed):
            await joined(members, "party-3", watch=dies_at(3))

    calls = []
    model, *_ = await asyncio.gather(
        coordinate(members.settings("coordinator", deadline=2), watch=calls.append),
        lost(),
        *(join(SHARES[name], members.settings(name, quorum=2)) for name in ("party-1", "party-2")),
    )
    assert calls[-1].heard == ["party-1", "party-2"]
    assert same_model(await joined(members, "party-3"), model)


async def test_no_round_closes_without_a_quorum(members):
    calls = []
    leading = asyncio.create_task(coordinate(members.settings("coordinator", deadline=0.2), watch=calls.append))
    with pytest.raises(NoRun):
        await joined(members, "party-1", patience=2)
    leading.cancel()
    await asyncio.wait([leading])
    assert {(call.round, call.since) for call in calls} == {(0, calls[0].since)}
    assert ("stalled", ["party-2", "party-3"]) in [(call.state, call.missing) for call in calls]
    without_roster = members.settings("party-1", roster=None)
    assert (await recent_rounds(without_roster))[-1].stage == "stopped"


async def test_a_finished_run_cannot_be_replayed_to_a_party_and_the_next_one_works(members):
    def whole_run():
        return asyncio.gather(
            coordinate(members.settings("coordinator", rounds=1)), *(joined(members, n) for n in SHARES)
        )

    first, *_ = await whole_run()
    topics = FederationTopics.of(members.settings("party-1"))
    async with topics.listening(topics.rounds) as reader, Publisher(topics.cluster) as publisher:
        old = [(b"rounds", record.value, []) async for _, records in reader.catch_up() for record in records]
        await publisher.send(topics.rounds, [*old[:2], (None, b"junk", []), *old])
    with pytest.raises(NoRun):
        await joined(members, "party-1", patience=0.5, watch=dies_at(0))
    assert {model.card.version for model in await whole_run()}.isdisjoint([first.card.version])


async def test_too_little_data_ends_the_run_for_everybody(members):
    parties = (join(rows[:40], members.settings(name)) for name, rows in SHARES.items())
    results = await asyncio.gather(coordinate(members.settings("coordinator")), *parties, return_exceptions=True)
    assert [type(result) for result in results] == [NotEnoughData] * 4


async def test_the_trainer_meets_on_the_federations_cluster_and_its_epsilon_adds_up(settings, tmp_path):
    elsewhere = settings.model_copy(update={"kafka": None, "prefix": "own."})
    members = Members(
        tmp_path / "keys", elsewhere, ["only"], kafka=settings.kafka, prefix=settings.prefix, rounds=2, quorum=1
    )
    for _ in range(2):
        party = asyncio.to_thread(train_together, tables(ROWS), members.settings("only", epsilon=20))
        _, (model, _) = await asyncio.gather(coordinate(members.settings("coordinator")), party)
    assert 19.9 < model.card.metrics["epsilon"] <= 20 < 28 < model.card.metrics["epsilon_all_runs"] < 40
    with pytest.raises(UserError, match="past its cap of 35"):
        await asyncio.gather(
            leading := asyncio.create_task(coordinate(members.settings("coordinator"))),
            join(ROWS, members.settings("only", epsilon=20, lifetime_epsilon=35)),
        )
    await cancel(leading)


async def test_a_party_serves_only_a_model_that_is_no_worse_and_respects_a_rollback(settings):
    def renamed(model, version):
        return replace(model, card=model.card.model_copy(update={"version": version}))

    files, weak = ModelFiles(settings), train(tables(ROWS), quick(rounds=1))
    verdicts = [await adopt(model, ROWS, settings) for model in (trained(), weak, renamed(trained(), "same"))]
    assert [verdict.passed for verdict in verdicts] == [True, False, True]
    assert files.releases("backorder").serving == "same"
    async with open_registry(settings) as registry:
        await registry.rollback("backorder")
    assert "rollback holds" in (await adopt(renamed(trained(), "later"), ROWS, settings)).reason
    assert files.releases("backorder").serving == trained().card.version


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda stage, values: values, None),
        (lambda stage, values: values * (-100 if stage == "train" else 1), "pr_auc"),
        (lambda stage, values: values[::-1] * 50 if stage == "validate" else values, "it expects"),
    ],
    ids=["nothing", "weights", "calibration"],
)
def test_a_party_turns_away_what_another_has_spoiled_in_a_sum(spoil, reason):
    coordinator, parties = Coordinator(plan(quick())), [Party(*share) for share in SHARES.items()]
    while (task := coordinator.task).stage != "done":
        first, *rest = (party.answer(task) for party in parties)
        coordinator.advance_by_sum(
            Update.total([replace(first, values=spoil(task.stage, first.values)), *rest]), SHARES
        )
    verdict = check(coordinator.model(), None, SHARES["party-2"], quick())
    assert verdict.passed if reason is None else not verdict.passed and verdict.reason.startswith(reason)


@pytest.mark.parametrize("threshold", [0.0001, 0.9999])
def test_a_party_turns_away_a_threshold_that_alerts_on_everything_or_nothing(threshold):
    spoiled = replace(trained(), tensors=trained().tensors | {"threshold": np.array([threshold])})
    verdict = check(spoiled, None, ROWS, quick())
    assert not verdict.passed and "alert threshold" in verdict.reason


def test_the_commands_from_keygen_to_a_published_model_with_a_killed_coordinator(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, shares = ["party-1", "party-2"], deal(ROWS, 2, None)
    lines = [purveyor("federate", "keygen", name).stdout for name in (*names, "coordinator")]
    (tmp_path / "roster.toml").write_text("".join(lines))
    monkeypatch.setenv("PURVEYOR_FEDERATION__ROSTER", "roster.toml")
    monkeypatch.setenv("PURVEYOR_FEDERATION__QUORUM", "2")
    lead = ("federate", "coordinate", "--key=coordinator.key", "--set=federation.rounds=40")
    watched = type(settings)()
    with ExitStack() as stack:
        parties = []
        for name in names:
            shares[name].write_csv(f"{name}.csv")
        purveyor("publish", "inventory-snapshots", "party-1.csv")
        for name, source in zip(names, ([], ["party-2.csv", "--out=model.safetensors"]), strict=True):
            parties.append(stack.enter_context(running(settings, "federate", "join", f"--key={name}.key", *source)))
        with running(settings, *lead):
            wait_for(lambda: any(call.round > 2 for call in asyncio.run(recent_rounds(watched))))
        with running(settings, *lead, "--repeat") as again:
            assert [party.wait(120) for party in parties] == [0, 0]
            wait_for(lambda: asyncio.run(recent_rounds(watched))[-1].stage == "idle")
            again.send_signal(signal.SIGTERM)
            assert again.wait(30) == 0 and "resuming" in Path(again.log).read_text()
    model = ModelFile.from_bytes((tmp_path / "model.safetensors").read_bytes(), "it")
    assert model.card.rows == len(ROWS) and model.card.metrics["roc_auc"] > 0.8
    assert ModelFiles(settings).releases("backorder").serving == model.card.version
    monkeypatch.delenv("PURVEYOR_FEDERATION__ROSTER")
    summary = json.loads(purveyor("status", "--json", check=False).stdout)
    shown = summary["federation"][0]
    assert (shown["stage"], shown["outcome"]["contributors"], summary["processes"]) == ("stopped", names, [])
