import json
from base64 import urlsafe_b64decode
from copy import deepcopy
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from purveyor.models.backorder.coordinator import contributors, plan
from purveyor.models.backorder.training import simulate
from purveyor.models.federated.rounds import Update
from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import MOST_MASKING, MOST_PARTIES, Envelope, Reply
from purveyor.schemas.settings import Settings
from purveyor.streams.federation import crypto, status
from purveyor.streams.federation.crypto import InvalidMessage, write_reply
from purveyor.streams.federation.roster import Member, generate_key
from purveyor.streams.federation.run import FederationRun, RunFailed, SavedRun
from purveyor.streams.federation.steps import Answer, Instruction
from tests.models.backorder.planted import quick, trained
from tests.streams.federation.members import Members, Rehearsal

END = 5  # of three training rounds
ALL = [f"party-{number}" for number in range(1, 6)]


@pytest.fixture
def members(tmp_path):
    return Members(tmp_path, Settings())


@pytest.fixture
def trusting(tmp_path):
    """Three parties in their first training round, without masks."""
    return Rehearsal(tmp_path, 3, aggregation="mean", trust_coordinator=True, quorum=2).until(1)


def update(run, member, /, values=None, rows=100, **reply):
    values = run.coordinator.public["weights"] if values is None else values
    answer = msgspec.msgpack.encode(Answer(rows=rows, values=values.tobytes()))
    return write_reply(member, Reply(**{"run": run.saved.run, "step": run.saved.step} | reply), answer)


def refusals(run):
    return [(refusal.party, refusal.reason) for refusal in run.call().refusals]


@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_a_run_equals_its_simulation_though_it_is_saved_and_resumed_at_every_step(tmp_path, aggregation):
    rehearsal = Rehearsal(tmp_path, aggregation=aggregation, trust_coordinator=aggregation != "secure").until(END)
    model, expected = rehearsal.run.coordinator.model(), simulate(rehearsal.shares, rehearsal.members.settings(ALL[0]))
    assert all(np.array_equal(tensor, expected.tensors[name]) for name, tensor in model.tensors.items())
    assert model.card.settings["contributors"] == dict.fromkeys(ALL, END) and model.card.rows == 6000


@pytest.mark.parametrize(
    ("phase", "dead", "summed"),
    [("update", 1, ALL[1:]), ("reveal", 1, ALL), ("update", 2, ALL[2:]), ("reveal", 2, [])],
)
def test_parties_can_die_at_any_step_and_come_back(tmp_path, phase, dead, summed):
    rehearsal = Rehearsal(tmp_path).until(1, phase).until(2, without=ALL[:dead])
    assert rehearsal.run.call().heard == summed
    if summed:
        alone = Rehearsal(tmp_path / "alone").until(1).run.coordinator
        updates = [rehearsal.parties[name]._party.answer(alone.task) for name in summed]
        alone.advance_by_sum(Update.total(updates), summed)
        np.testing.assert_array_equal(rehearsal.run.coordinator.public["weights"], alone.public["weights"])
    for name in ALL[:dead]:
        rehearsal.restart(name)
    assert rehearsal.until(END).run.call().heard == ALL


@pytest.mark.parametrize("seed", range(3))
def test_whoever_is_absent_or_restarts_every_sum_is_exact_and_the_run_ends(tmp_path, seed):
    rng, rehearsal, updates = np.random.default_rng(seed), Rehearsal(tmp_path, rounds=8).until(1), {}
    for _ in range(200):
        run = rehearsal.run
        if run.coordinator.task.stage != "train":
            break
        for name in ALL:
            if (luck := rng.random()) < 0.06:
                rehearsal.restart(name)
            if luck < 0.85:
                run.receive(rehearsal.reply(name))
            if name in run.answers and run.saved.phase == "update" and (party := rehearsal.parties[name]._party):
                updates[name] = party.answer(run.coordinator.task)
        if not run.can_close:
            run.lapse()
            continue
        expected = deepcopy(run.coordinator)
        run.close_step()
        if run.saved.round > expected.round and (heard := run.saved.heard):
            expected.advance_by_sum(Update.total([updates[name] for name in heard]), heard)
            np.testing.assert_array_equal(run.coordinator.public["weights"], expected.public["weights"])
            assert len(heard) >= 3
    assert rehearsal.run.saved.round == 9 and not refusals(rehearsal.run)


@pytest.mark.parametrize("round", [0, 1, 4], ids=["survey", "gradient", "validation"])
def test_a_masked_update_of_random_words_does_not_stop_the_coordinator(tmp_path, round):
    rehearsal = Rehearsal(tmp_path).until(round, "update")
    run, words = rehearsal.run, np.prod(rehearsal.run.coordinator.shape) + 1
    noise = msgspec.msgpack.encode(Answer(masked=np.random.default_rng(0).bytes(4 * words)))
    run.receive(write_reply(rehearsal.members["party-1"], Reply(run=run.saved.run, step=run.saved.step), noise))
    model = rehearsal.until(END).run.coordinator.model()
    assert all(np.isfinite(tensor).all() for tensor in model.tensors.values())
    assert len(model.to_bytes()) < limits.MESSAGE_BYTES / 2


def test_a_latecomer_is_taken_in_and_an_absentee_is_no_contributor(tmp_path):
    rehearsal = Rehearsal(tmp_path).until(2, without=ALL[:2]).until(END, without=ALL[:1])
    model = rehearsal.run.coordinator.model()
    assert contributors(model) == ALL[1:] and model.card.settings["contributors"]["party-2"] == 2


def test_a_survey_whose_shares_are_lost_is_not_repeated(tmp_path):
    with pytest.raises(RunFailed):
        Rehearsal(tmp_path).until(0, "reveal").step(without=ALL[:2])


def test_a_party_that_wants_more_company_sits_out_and_the_others_go_on(tmp_path):
    rehearsal = Rehearsal(tmp_path, terms={"party-2": {"quorum": 5}}).until(1, "update").until(2, without=ALL[:1])
    assert rehearsal.run.call().heard == ALL[2:]


def test_a_stalled_run_names_who_is_missing_and_keeps_its_age(tmp_path):
    rehearsal = Rehearsal(tmp_path, 3).until(1, "update")
    run, before = rehearsal.run, rehearsal.run.call()
    for present in ALL[:2], ALL[:1]:
        for name in present:
            run.receive(rehearsal.reply(name))
        run.lapse()
        call = run.call()
        assert not run.can_close and (call.state, call.since) == ("stalled", before.since)
        assert call.missing == ALL[len(present) : 3] and f"{len(present)} of the 3" in status.trouble(call)
    assert status.trouble(before) is None and status.trouble(run.call(stopped=True)) is None
    rehearsal.until(2)


def test_bad_updates_are_refused_and_reported(trusting, tmp_path):
    run, members = trusting.run, trusting.members
    party, weights = members["party-1"], run.coordinator.public["weights"]
    outsiders = Members(tmp_path / "other", Settings(), ("party-1", "stranger"))
    theirs = Envelope.model_validate_json(update(run, members["party-2"]))
    cases = [
        (None, None, "unreadable"),
        (b'{"sender": []}', None, "unreadable"),
        (update(run, outsiders["stranger"]), None, "unknown"),
        (update(run, outsiders["party-1"]), None, "forged"),
        (update(run, party, step=0).replace(b'step\\":0', b'step\\":2'), None, "forged"),
        (update(run, party, run="an-earlier-run"), "party-1", "stale"),
        (update(run, party, step=0), "party-1", "stale"),
        (trusting.received[0], "party-1", "replayed"),
        (crypto._signed(party, theirs.header, theirs.sealed), "party-1", "replayed"),
        (update(run, party, step=9), "party-1", "misshapen"),
        (update(run, party, weights[1:]), "party-1", "misshapen"),
        (update(run, party, rows=-1), "party-1", "misshapen"),
        (crypto._signed(party, theirs.header, b"noise"), "party-1", "misshapen"),
        (write_reply(party, Reply.model_validate_json(theirs.header), b"noise"), "party-1", "misshapen"),
        (update(run, party, weights * np.float32("nan")), "party-1", "non-finite"),
    ]
    for value, name, reason in cases:
        fresh = FederationRun.from_bytes(run.member, 2, run.to_bytes())
        fresh.receive(value)
        assert (refusals(fresh), fresh.answers) == ([(name, reason)], {})


def test_a_sign_flipping_party_is_left_out_for_the_rest_of_the_run(trusting):
    honest = trusting.parties["party-1"]._party.answer(trusting.run.coordinator.task)
    trusting.run.receive(update(trusting.run, trusting.members["party-1"], -honest.values))
    trusting.step(without=["party-1"])
    trusting.step()
    assert (refusals(trusting.run), trusting.run.call().heard) == ([("party-1", "opposed")], ["party-2", "party-3"])


def test_a_party_has_one_update_a_round(trusting):
    run = trusting.run
    for rows in 1, 2:
        run.receive(update(run, trusting.members["party-1"], rows=rows))
    assert (run.answers["party-1"].rows, refusals(run)) == (1, [("party-1", "replayed")])
    assert run.awaited == ["party-2", "party-3"]


def test_a_party_that_keeps_missing_is_waited_for_ever_less_often(tmp_path):
    rehearsal, waited = Rehearsal(tmp_path, 3, aggregation="mean", trust_coordinator=True, quorum=2, rounds=20), []
    rehearsal.step()
    for number in range(14):
        waited += [number] * ("party-3" in rehearsal.run.awaited)
        rehearsal.step(without=["party-3"] if number in waited else [])
    assert waited == [0, 2, 5]


def test_a_reader_of_the_topics_sees_neither_updates_nor_weights(trusting):
    run, members, secret = trusting.run, trusting.members, np.arange(1000, dtype=np.float32)
    sent = update(run, members["party-1"], secret)
    announced = crypto.write_round(members["coordinator"], run.call(), secret.tobytes())
    for value in sent, announced:
        assert secret[100:104].tobytes() not in urlsafe_b64decode(json.loads(value)["sealed"])
    with pytest.raises(InvalidMessage):
        crypto.open_reply(members["party-2"], Envelope.model_validate_json(sent))
    party = members["party-2"]
    assert crypto.open_round(party, *crypto.read_round(announced, party.roster)) == secret.tobytes()


def test_a_party_cannot_pose_as_the_coordinator(trusting):
    party = trusting.members["party-1"]
    for impostor in party, Member("coordinator", party.key, party.roster):
        with pytest.raises(InvalidMessage):
            crypto.read_round(crypto.write_round(impostor, trusting.run.call(), b""), party.roster)


@pytest.mark.parametrize(("count", "masked"), [(MOST_PARTIES, False), (MOST_MASKING, True)])
def test_the_largest_messages_fit_in_kafka(tmp_path, count, masked):
    small = Rehearsal(tmp_path, 3).until(0, "update")
    assert len(small.reply("party-1")) < 0.8 * limits.MESSAGE_BYTES
    names = [f"{number:064}" for number in range(count)]
    members, planned = Members(tmp_path / "large", Settings(), names), plan(quick())
    run = FederationRun.begin(members["coordinator"], 3, SavedRun(plan=planned, private_plan=planned, offsets={}))
    group = replace(small.run._group(small.run.saved.group), keys=dict.fromkeys(names, b""))
    instruction = Instruction(
        group=[small.received[0] + bytes(64)] * count,
        tensors=bytes(4 * 500 * planned.hidden[0]) + trained().to_bytes()[:40_000],  # for 500 inputs
        dealings=dict.fromkeys(names, bytes(group.dealing_size)) if masked else {},
    )
    call = run.call().model_copy(update={"heard": names, "present": names})
    assert len(crypto.write_round(run.member, call, msgspec.msgpack.encode(instruction))) < limits.MESSAGE_BYTES


def test_keys_are_private_never_overwritten_and_checked_against_the_roster(members):
    assert members.key("party-1").stat().st_mode & 0o077 == 0
    with pytest.raises(UserError, match="exists"):
        generate_key(members.key("party-1"))
    with pytest.raises(UserError, match="does not list"):
        Member.of(members.settings("party-1").federation, coordinating=True)
    twin = members.roster.read_text().splitlines()[1].replace("party-1", "twin")
    for line, problem in (twin, "a key of its own"), ('parties.x = "12"', "parties.x"), ("=", "cannot be read"):
        members.roster.write_text(f"{members.roster.read_text()}\n{line}")
        with pytest.raises(UserError, match=problem):
            members["party-1"]
