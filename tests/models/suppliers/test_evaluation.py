import json
from datetime import timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from purveyor.models.kinds import NotEnoughData
from purveyor.models.suppliers import comparison, evaluation
from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.fm.fit import BprSettings
from purveyor.ops.cli.main import app
from purveyor.schemas.files import read_tables
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS
from tests.models.suppliers import planted
from tests.models.suppliers.planted import START, tables, trained
from tests.real_data import REAL_DATA, needs_real_data


def award(event, supplier, day):
    return {"event_id": event, "supplier_id": supplier, "status": "awarded", "at": START + timedelta(day)}


def test_the_past_holds_only_what_was_known_then():
    given = tables(planted.events(100)[::-1], [award("e1", "in time", 70), award("e1", "too late", 90)])
    past, recent = map(EventHistory.of, evaluation.split(given, Settings()))
    assert recent.event_ids == [f"e{n}" for n in range(80, 100)] and len(past) == 80
    assert "in time" in past.suppliers and "too late" not in past.suppliers


def test_an_undated_participation_published_long_after_goes_with_its_event():
    given = tables(planted.events(100), [award("e1", "backfilled", 900)])
    given[PARTICIPATIONS.name] = given[PARTICIPATIONS.name].with_columns(pl.col("at").alias(RECEIVED_AT))
    assert "backfilled" in EventHistory.of(evaluation.split(given, Settings())[0]).suppliers


def test_since_keeps_to_outcomes_received_later():
    received = [START + timedelta(500 if 30 <= n < 40 else 200) for n in range(100)]
    given = {EVENTS.name: tables(planted.events(100))[EVENTS.name].with_columns(pl.Series(RECEIVED_AT, received))}
    _, recent = evaluation.split(given, Settings(), START + timedelta(300))
    assert EventHistory.of(recent).event_ids == [f"e{n}" for n in range(30, 40)]
    with pytest.raises(NotEnoughData, match="0 are new"):
        evaluation.split(given, Settings(), START + timedelta(600))


def test_a_model_beats_the_plain_rule_and_chance():
    past, recent = evaluation.split(tables(planted.events()), Settings())
    model = trained(past)
    assert evaluation.judge(model, past, recent, Settings()).mean() > 0.8
    assert evaluation.judge(model, past, recent, Settings(), shuffled=True).mean() < 0.6
    assert evaluation.judge(None, past, recent, Settings()).mean() < 0.6


def test_a_replay_meets_each_event_once_and_learns_outcomes_late():
    given = tables(planted.events(), [award("e1", "awarded late", 180)])
    rounds = list(comparison.Replay(given, Settings(), timedelta(14), timedelta(30)))
    assert [event for _, coming in rounds for event in coming.event_ids] == [f"e{n}" for n in range(160, 200)]
    assert [coming.days[0] - past.days[-1] for past, coming in rounds] == [31] * 3
    assert ["awarded late" in past.suppliers for past, _ in rounds] == [False, False, True]
    with pytest.raises(NotEnoughData, match="created_at"):
        undated = tables([event | {"created_at": None} for event in planted.events()])
        comparison.Replay(undated, Settings(), timedelta(14), timedelta(30))


def test_folds_hold_out_each_event_once_with_its_lots():
    events = [event | {"lots": [{"winners": ["x"]}]} for event in planted.events(40)]
    rounds = comparison.cross_validation(tables(events))
    assert [len(held) for _, held in rounds] == [10] * 8
    assert len({event for _, held in rounds for event in held.event_ids}) == 40
    assert not any(set(kept.event_ids) & set(held.event_ids) for kept, held in rounds)


@pytest.mark.parametrize(("method", "count", "judged"), [("time", 100, 20), ("replay", 100, 20), ("nested-cv", 40, 40)])
def test_the_command(tmp_path, monkeypatch, method, count, judged):
    monkeypatch.setattr(comparison, "BPR_CHOICES", [BprSettings(epochs=1), BprSettings(epochs=2)])
    monkeypatch.setattr(comparison, "INNER_FOLDS", 2)
    path, plot = tmp_path / "events.jsonl", tmp_path / "figure.svg"
    path.write_text("\n".join(json.dumps(event, default=str) for event in planted.events(count)))
    flags = ["--plot", str(plot)] if method == "time" else []
    done = CliRunner().invoke(app, ["evaluate", "suppliers", str(path), "--method", method, "-k", "5", *flags])
    result = json.loads(done.stdout)
    ndcg = {line["model"]: line["ndcg"] for line in result["lines"]}
    assert result["events"] == judged
    assert ndcg["Purveyor"] > 0.7 > max(ndcg["Popularity"], ndcg["Purchaser-only FM"])
    assert not flags or "Popularity" in plot.read_text()


@needs_real_data
def test_accuracy_on_real_tenders():
    given = read_tables([REAL_DATA / "suppliers" / "italy" / "history.jsonl.gz"], [EVENTS])
    past, recent = evaluation.split(given, Settings())
    assert evaluation.judge(trained(past), past, recent, Settings()).mean() > 0.18
