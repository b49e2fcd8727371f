import os
import re
import socket
import subprocess

import pytest

from purveyor.ops.demo import END
from purveyor.ops.demo.scenarios import SCENARIOS
from purveyor.ops.demo.training import DemoTraining
from purveyor.ops.servers.server import HOST
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from tests.running import PURVEYOR


@pytest.fixture
def no_encoder(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("PURVEYOR_ITEMS__ENCODER", str(tmp_path / "empty"))


def test_the_demo_shows_each_kind_and_touches_nothing_of_the_users(tmp_path, no_encoder):
    (scratch := tmp_path / "scratch").mkdir()
    with socket.create_server((HOST, 0)) as users_server:
        address = f"{HOST}:{users_server.getsockname()[1]}"
        (tmp_path / "purveyor.toml").write_text(f'redis = "redis://{address}"\nstore = "users-store"\n')
        variables = {"PURVEYOR_KAFKA": address, "PURVEYOR_DATA": "users-data", "TMPDIR": str(scratch), "COLUMNS": "200"}
        command = [*PURVEYOR, "demo", "--exit"]
        demo = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        users_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_server.accept()
    assert demo.returncode == 0, demo.stderr
    assert re.search(r"RFQ-\d+ +1 +[\w ()-]+ +0\.\d+", demo.stdout)
    assert re.search(r"[A-Z]+-\d+ +(Rotterdam|Lyon|Poznan|Bilbao) +\w+ +\d+%", demo.stdout)
    assert re.search(r": new +1 +.+\((everyday|organic)-", demo.stdout)
    assert not list(tmp_path.glob("users-*")) and not list(scratch.glob("purveyor-demo-*"))


async def test_the_models_beat_the_plain_rules_and_a_missing_encoder_costs_only_its_own(tmp_path, no_encoder):
    training = DemoTraining(tmp_path, END)
    try:
        figures = await training.figures()
        with pytest.raises(UserError, match="encoder"):
            await training.model("items")
    finally:
        training.child.kill()
    assert {kind: model > 1.05 * rule for kind, _, model, rule in figures} == {"backorder": True, "suppliers": True}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.kind.name)
def test_a_question_is_new_and_does_not_carry_its_answer(scenario):
    past, recent = scenario.tables(END)
    steps = list(scenario.steps(recent))
    assert len(steps) > 50
    for step in steps:
        for name, rows in step.asked.items():
            topic = topics.find(name, topics.INPUTS)
            assert rows[topic.time].min() > past[name][topic.time].max()
            assert all(rows[outcome].is_null().all() for outcome in topic.outcomes)
