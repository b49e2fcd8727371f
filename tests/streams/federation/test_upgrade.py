"""The files in stored/ were written by release 0.1.0, after two runs at epsilon 8 and in the middle of a third."""

from pathlib import Path

import pytest

from purveyor.models.federated.privacy import epsilon
from purveyor.schemas.errors import UserError
from purveyor.streams.federation.coordinator import _resumed
from purveyor.streams.federation.participant import PartyLog
from purveyor.streams.store import Store
from tests.streams.federation.members import Rehearsal

STORED = Path(__file__).with_name("stored")


def test_what_a_party_has_spent_counts_towards_its_cap(tmp_path):
    rehearsal = Rehearsal(tmp_path, 3, terms={"party-1": {"epsilon": 8, "lifetime_epsilon": 14}})
    member, settings = rehearsal.members["party-1"], rehearsal.members.settings("party-1")
    Store(settings).write(PartyLog.path(member, settings), (STORED / "party-log-1.json").read_bytes())
    assert epsilon(PartyLog.read(member, settings).earlier, 1e-6) == pytest.approx(12.04, abs=0.3)  # as it reported
    rehearsal.restart("party-1")
    with pytest.raises(UserError, match="past its cap of 14"):
        rehearsal.step()


def test_a_run_that_the_upgrade_interrupted_gives_way_to_a_new_one(tmp_path):
    rehearsal = Rehearsal(tmp_path, 3)
    store = Store(rehearsal.members.settings("coordinator"))
    store.write("run", (STORED / "run-1.safetensors").read_bytes())
    assert _resumed(store, "run", rehearsal.run.member, 2) is None
    store.write("run", b"damaged")
    with pytest.raises(UserError, match="--fresh"):
        _resumed(store, "run", rehearsal.run.member, 2)
