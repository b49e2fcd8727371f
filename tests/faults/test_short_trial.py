"""The short form of `make faults`. Times are the full run's business, since a busy CI machine would decide them."""

import pytest

from tests.faults import patched
from tests.faults.catalogue import FAULTS
from tests.faults.trial import Plan, run
from tests.faults.versions import trained

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("models"))


def test_faults_change_no_output_and_no_state(servers, models, tmp_path):
    slow = {"leader killed", "worker killed for good", "worker joins", "worker leaves", "worker killed and restarted"}
    names = [name for name in FAULTS if name not in slow]
    result = run(Plan(names, len(names), 30_000, session_timeout=6), servers, models, tmp_path)
    assert result.problems == []
    assert all(result.outputs.values()) and result.archived > 25_000


def test_the_trial_fails_a_worker_that_acknowledges_early(servers, models, tmp_path):
    names = ["all workers killed in an outage"]
    plan = Plan(names, 1, 10_000, launcher=patched.launcher(patched.acknowledging_early), compared=False)
    problems = run(plan, servers, models, tmp_path).problems
    assert any(" are lost" in problem for problem in problems), problems
