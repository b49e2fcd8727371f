"""What a coordinator can get from all that it receives, when it breaks the rules."""

from itertools import combinations

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from nacl.public import PrivateKey

from purveyor.models.federated import masking, shamir
from purveyor.schemas.errors import UserError
from purveyor.streams.federation import crypto
from purveyor.streams.federation.steps import Answer, Instruction, broadcast
from tests.streams.federation.members import Rehearsal

VICTIM, *OTHERS = ALL = [f"party-{number}" for number in range(1, 6)]


class Spy:
    """A coordinator at the update step of a round. It sends whatever it likes, and keeps every answer."""

    def __init__(self, folder, round=1):
        self.rehearsal = Rehearsal(folder).until(round, "update")
        run = self.run = self.rehearsal.run
        self.group, self.dealings, self.step = run._group(run.saved.group), run.saved.dealings, run.saved.step
        self.tensors = safetensors.numpy.save(run.coordinator.public)
        self.masked, self.shares, self.signatures = {}, {}, {}

    def ask(self, names, phase, **changes):
        """The names of those who gave what the phase is for."""
        self.step += 1
        call, given = self.run.call().model_copy(update={"phase": phase, "step": self.step}), []
        honest = msgspec.msgpack.decode(self.run.instruction(), type=Instruction)
        instruction = msgspec.msgpack.encode(msgspec.structs.replace(honest, signatures=self.signatures, **changes))
        for name in names:
            _, envelope = crypto.read_reply(self.rehearsal.reply(name, call, instruction), self.run.member.roster)
            if envelope.sealed:
                answer = msgspec.msgpack.decode(crypto.open_reply(self.run.member, envelope), type=Answer)
                kept = (self.masked, answer.masked), (self.shares, answer.shares), (self.signatures, answer.signature)
                for by_name, part in kept:
                    if part:
                        by_name[name] = part
                        given.append(name)
        return given

    def secrets(self):
        """All that any threshold of the revealed shares gives, for each dealer."""
        found = {name: set() for name in ALL}
        for holders in combinations(self.shares, self.group.threshold):
            for place, name in enumerate(ALL):
                shares = {self.group.numbers[each]: self.shares[each][32 * place :][:32] for each in holders}
                found[name].add(shamir.join(shares))
        return found

    def sums_found(self):
        """The sets of parties whose true sum it can work out, by taking off every mask that it can make."""
        run, secrets, found = self.run, self.secrets(), []
        digest = masking._sum_digest(
            self.dealings, broadcast(run.saved.run, run.saved.round, run.saved.plan, self.tensors)
        )
        keys = {
            name: PrivateKey(secret)
            for name in ALL
            for secret in secrets[name]
            if bytes(PrivateKey(secret).public_key) == self.dealings[name][:32]
        }
        task, bare = run.coordinator.task, {}
        for name, masked in self.masked.items():
            words = np.frombuffer(masked, np.uint32).copy()
            for secret in secrets[name] if name not in keys else ():
                words -= masking._stream(secret, len(words))
            for other in set(ALL) - {name}:
                mask = np.zeros_like(words)
                if name in keys:
                    masking._add_pairwise(mask, other, keys[name], name, self.dealings[other], digest)
                elif other in keys:
                    masking._add_pairwise(mask, other, keys[other], name, self.dealings[name], digest)
                words += mask
            bare[name] = words - self.rehearsal.parties[name]._party.answer(task).words(task)
        for size in range(1, len(bare) + 1):
            for names in combinations(sorted(bare), size):
                left = np.sum([bare[name] for name in names], axis=0, dtype=np.uint32)
                if abs(left.view(np.int32).astype(float)).mean() < 0.8 * 2**30:  # random words have 2**30
                    found.append(list(names))
        return found


@pytest.mark.parametrize("round", [0, 1, 4], ids=["survey", "gradient", "validation"])
def test_a_curious_coordinator_gets_the_sum_of_all_and_no_other(tmp_path, round):
    spy = Spy(tmp_path, round)
    spy.ask(ALL, "update")
    assert spy.sums_found() == []
    spy.ask(ALL, "reveal", survivors=ALL)
    assert spy.sums_found() == [ALL]


def test_calling_a_live_party_dead_gives_only_the_sum_of_the_others(tmp_path):
    spy = Spy(tmp_path)
    spy.ask(ALL, "update")
    assert spy.ask(OTHERS, "confirm", survivors=OTHERS) == spy.ask(OTHERS, "reveal", survivors=OTHERS) == OTHERS
    kept = dict(spy.shares)
    assert spy.ask(ALL, "reveal", survivors=ALL) == [VICTIM] and spy.shares.pop(VICTIM) and spy.shares == kept
    assert spy.sums_found() == [OTHERS]


@pytest.mark.parametrize("told_dead", [1, 2, 3])
def test_calling_a_party_dead_to_some_and_alive_to_the_rest_gives_nothing(tmp_path, told_dead):
    spy = Spy(tmp_path)
    spy.ask(ALL, "update")
    deceived = spy.ask(OTHERS[:told_dead], "confirm", survivors=OTHERS)
    assert spy.ask(deceived, "reveal", survivors=OTHERS) == []
    assert set(spy.ask(ALL, "reveal", survivors=ALL)) == set(ALL) - set(deceived)
    assert spy.sums_found() == ([ALL] if told_dead == 1 else [])


def test_a_party_helps_to_unmask_no_sum_of_too_few(tmp_path):
    spy = Spy(tmp_path)
    assert spy.ask([VICTIM], "update", dealings={VICTIM: spy.dealings[VICTIM]}) == []
    assert spy.ask(OTHERS, "update") == OTHERS
    assert spy.ask(OTHERS, "confirm", survivors=OTHERS[:3]) == spy.ask(OTHERS, "reveal", survivors=OTHERS[:1]) == []


def test_different_weights_for_one_party_leave_the_sum_masked(tmp_path):
    spy = Spy(tmp_path)
    public = spy.run.coordinator.public
    nudged = public["weights"].copy()
    nudged[0] = np.nextafter(nudged[0], np.float32(1))
    spy.ask([VICTIM], "update", tensors=safetensors.numpy.save(public | {"weights": nudged}))
    spy.ask(OTHERS, "update")
    assert spy.ask(ALL, "reveal", survivors=ALL) == ALL and spy.sums_found() == []


def test_a_round_is_not_summed_again_without_one_party_even_after_restarts(tmp_path):
    rehearsal = Rehearsal(tmp_path).until(1)
    run = rehearsal.run
    run.saved.round = run.coordinator.round = 0
    run.saved.phase, run.saved.group = "enrol", {}
    for name in OTHERS:
        rehearsal.restart(name)
    rehearsal.until(0, "update", without=[VICTIM])
    for name in OTHERS:
        rehearsal.run.receive(rehearsal.reply(name))
    assert rehearsal.run.answers == {}


@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_a_party_keeps_to_its_own_quorum_whatever_the_coordinators(tmp_path, aggregation):
    rehearsal = Rehearsal(tmp_path, lead={"quorum": 1}, aggregation=aggregation, trust_coordinator=True)
    run = rehearsal.run
    run.receive(rehearsal.reply(VICTIM))
    assert not run.can_close
    run.saved.group = dict(run.saved.attendance.enrolled)
    for run.saved.phase in "deal", "update":
        run.saved.step += 1
        run.receive(rehearsal.reply(VICTIM))
        run.saved.dealings, run.answers = {name: each.dealing for name, each in run.answers.items()}, {}
    assert not crypto.read_reply(rehearsal.received[-1], run.member.roster)[1].sealed


def test_a_group_of_made_up_parties_gets_no_answer(tmp_path):
    rehearsal, made_up = Rehearsal(tmp_path), Rehearsal(tmp_path / "made-up")
    made_up.run.saved.run = rehearsal.run.saved.run
    for each in rehearsal, made_up:
        each.step()
    rehearsal.run.saved.group |= {name: made_up.run.saved.group[name] for name in OTHERS}
    assert not crypto.read_reply(rehearsal.reply(VICTIM), rehearsal.run.member.roster)[1].sealed


def test_each_party_must_choose_to_show_its_updates_and_to_be_one_of_two(tmp_path):
    with pytest.raises(UserError, match="trust_coordinator"):
        Rehearsal(tmp_path, lead={"aggregation": "median"}).step()
    with pytest.raises(UserError, match=r"federation\.quorum = 2"):
        Rehearsal(tmp_path / "two", 2)


def test_a_party_that_wants_privacy_answers_no_plan_without_it(tmp_path):
    rehearsal = Rehearsal(tmp_path, terms={VICTIM: {"epsilon": 8}}).until(0, "update")
    call = rehearsal.run.call()
    assert call.plan.private
    plain = call.model_copy(update={"plan": call.plan.model_copy(update={"private": False})})
    assert not crypto.read_reply(rehearsal.reply(VICTIM, plain), rehearsal.run.member.roster)[1].sealed
