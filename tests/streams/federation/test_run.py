import json
from base64 import urlsafe_b64decode

import numpy as np
import pytest

from purveyor.models.backorder.coordinator import plan
from purveyor.models.backorder.party import Party
from purveyor.models.federated.rounds import Update
from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import MOST_PARTIES, Envelope, Reply
from purveyor.schemas.settings import Settings
from purveyor.streams.federation import crypto
from purveyor.streams.federation.crypto import InvalidMessage, write_update
from purveyor.streams.federation.roster import Member, generate_key
from purveyor.streams.federation.run import FederationRun
from tests.models.backorder.planted import planted, quick, trained
from tests.streams.federation.members import Members

PARTY = Party("any", planted()[0][:2000])


@pytest.fixture
def members(tmp_path):
    return Members(tmp_path, Settings())


@pytest.fixture
def run(members):
    """In its first training round."""
    run = FederationRun.begin(members["coordinator"], plan(quick()), {})
    play(run, members, members.parties)
    return run


def update(run, member, /, values=None, rows=100, **reply):
    values = PARTY.answer(run.coordinator.task).values if values is None else values
    return write_update(
        member, Reply(**{"run": run.minutes.run, "round": run.minutes.round} | reply), Update(rows, values)
    )


def play(run, members, names):
    for name in names:
        run.receive(update(run, members[name]))
    run.close_round()


def refusals(run):
    return [(refusal.party, refusal.reason) for refusal in run.call().refusals]


def test_bad_updates_are_refused_and_reported(run, members, tmp_path):
    party, weights = members["party-1"], run.coordinator.public["weights"]
    outsiders = Members(tmp_path / "other", Settings(), ("party-1", "stranger"))
    theirs = Envelope.model_validate_json(update(run, members["party-2"]))
    cases = [
        (None, None, "unreadable"),
        (b'{"sender": []}', None, "unreadable"),
        (update(run, outsiders["stranger"]), None, "unknown"),
        (update(run, outsiders["party-1"]), None, "forged"),
        (update(run, party, round=0).replace(b'round\\":0', b'round\\":1'), None, "forged"),
        (update(run, party, run="an-earlier-run"), "party-1", "stale"),
        (update(run, party, round=0), "party-1", "replayed"),
        (crypto._signed(party, theirs.header, theirs.sealed), "party-1", "replayed"),
        (update(run, party, round=2), "party-1", "misshapen"),
        (update(run, party, weights[1:]), "party-1", "misshapen"),
        (update(run, party, weights.astype(float)), "party-1", "misshapen"),
        (update(run, party, rows=-1), "party-1", "misshapen"),
        (crypto._signed(party, theirs.header, b"noise"), "party-1", "misshapen"),
        (update(run, party, weights * np.float32("nan")), "party-1", "non-finite"),
    ]
    for value, name, reason in cases:
        fresh = FederationRun.from_bytes(run.member, run.to_bytes())
        fresh.receive(value)
        assert (refusals(fresh), fresh.updates) == ([(name, reason)], {})


def test_a_sign_flipping_party_is_left_out_for_the_rest_of_the_run(run, members):
    run.receive(update(run, members["party-1"], -PARTY.answer(run.coordinator.task).values))
    play(run, members, ["party-2", "party-3"])
    resumed = FederationRun.from_bytes(run.member, run.to_bytes())
    play(resumed, members, members.parties)
    assert (refusals(resumed), resumed.call().heard) == ([("party-1", "opposed")], ["party-2", "party-3"])


def test_a_party_has_one_update_a_round(run, members):
    for rows in 1, 2:
        run.receive(update(run, members["party-1"], rows=rows))
    assert (run.updates["party-1"].rows, refusals(run)) == (1, [("party-1", "replayed")])
    assert run.awaited == ["party-2", "party-3"]


def test_an_absent_party_is_waited_for_once_and_again_when_it_is_back(run, members):
    late = update(run, members["party-3"])
    play(run, members, ["party-1", "party-2"])
    assert run.awaited == ["party-1", "party-2"]
    run.receive(late)
    assert "party-3" in run.awaited and refusals(run) == [("party-3", "stale")]
    play(run, members, ["party-1", "party-2"])
    run.receive(late)
    assert "party-3" not in run.awaited


def test_a_reader_of_the_topics_sees_neither_updates_nor_weights(run, members):
    secret = np.arange(1000, dtype=np.float32)
    sent = update(run, members["party-1"], secret)
    announced = crypto.write_round(members["coordinator"], run.call(), secret.tobytes())
    for value in sent, announced:
        assert secret[100:104].tobytes() not in urlsafe_b64decode(json.loads(value)["sealed"])
    with pytest.raises(InvalidMessage):
        crypto.open_update(members["party-2"], Envelope.model_validate_json(sent))
    party = members["party-2"]
    assert crypto.open_round(party, *crypto.read_round(announced, party.roster)) == secret.tobytes()


def test_a_party_cannot_pose_as_the_coordinator(run, members):
    party = members["party-1"]
    for impostor in party, Member("coordinator", party.key, party.roster):
        with pytest.raises(InvalidMessage):
            crypto.read_round(crypto.write_round(impostor, run.call(), b""), party.roster)


def test_the_largest_messages_fit_in_kafka(tmp_path):
    members = Members(tmp_path, Settings(), [f"{number:064}" for number in range(MOST_PARTIES)])
    run = FederationRun.begin(members["coordinator"], plan(quick()), {})
    assert len(update(run, members[members.parties[0]])) < limits.MESSAGE_BYTES / 2
    assert len(crypto.write_round(run.member, run.call(), 4 * trained().to_bytes())) < limits.MESSAGE_BYTES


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
