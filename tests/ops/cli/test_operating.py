"""Commands for whoever runs the service."""

import json

import pytest
from typer.testing import CliRunner

from purveyor.ops.cli.main import app
from purveyor.ops.demo import freight
from purveyor.schemas.errors import UserError
from purveyor.schemas.topics import EVENTS
from purveyor.streams.registry.files import ModelFiles


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_version_and_the_settings_with_secrets_from_files(tmp_path, monkeypatch):
    assert run("--version").stdout.startswith("purveyor 0.")
    (tmp_path / "PURVEYOR_KAFKA_SECURITY__PASSWORD").write_text("hush\n")
    (tmp_path / "purveyor_redis").write_text("redis://:hush@redis.invalid\n")
    monkeypatch.setenv("PURVEYOR_SECRETS", str(tmp_path))
    monkeypatch.setenv("PURVEYOR_WEBHOOK__URL", "https://receiver.invalid/hush")
    shown = run("settings", "--changed", "--set", "kafka_security.username=me").stdout
    assert {'kafka_security.username = "me"', 'kafka_security.password = "**********"'} < set(shown.splitlines())
    assert "redis = " in shown and "partitions" not in shown
    assert "hush" not in shown + run("settings").stdout


def test_a_few_tenders_do_not_replace_a_model_of_many_unless_forced(settings, tmp_path):
    events, files = freight.generate(400)[EVENTS.name], ModelFiles(settings)
    events.write_ndjson(many := tmp_path / "many.jsonl")
    events.tail(39).write_ndjson(few := tmp_path / "few.jsonl")
    for _ in range(2):  # the second time, the serving model has learned the cases, and is no rival
        run("train", "suppliers", many)
    assert len(files.releases("suppliers").history) == 2
    with pytest.raises(UserError, match=r"gate refused.*--force"):
        run("train", "suppliers", few)
    assert len(files.releases("suppliers").history) == 2
    run("train", "suppliers", few, "--force")
    assert files.entry("suppliers", files.releases("suppliers").serving).card.rows == 39


def test_a_backup_has_what_no_trainer_has_archived(settings, tmp_path):
    (file := tmp_path / "one.jsonl").write_text('{"event_id": "1", "purchaser_id": "p", "description": "salt"}')
    run("publish", EVENTS.name, file)
    with pytest.raises(UserError, match="not a finished backup"):
        run("restore", tmp_path / "backup", "--data", tmp_path / "data")
    run("backup", tmp_path / "backup")
    run("restore", tmp_path / "backup", "--data", tmp_path / "elsewhere")
    assert len(list(tmp_path.glob("elsewhere/store/archive/procurement-events/*.parquet"))) == 1


def test_a_shadow_is_compared_on_later_messages_and_promoted(settings, tmp_path):
    events, files = freight.generate(600)[EVENTS.name], ModelFiles(settings)
    for name, rows in ("weak", events.head(40)), ("strong", events.head(400)), ("later", events.tail(200)):
        rows.write_ndjson(tmp_path / f"{name}.jsonl")
    events.tail(30).drop(EVENTS.outcomes).write_ndjson(tmp_path / "asked.jsonl")
    run("train", "suppliers", tmp_path / "weak.jsonl")
    weak = files.releases("suppliers").serving
    run("train", "suppliers", tmp_path / "strong.jsonl", "--out", tmp_path / "strong")
    run("publish", EVENTS.name, tmp_path / "strong.jsonl")
    with pytest.raises(UserError, match="no shadow"):
        run("models", "promote", "suppliers")
    run("models", "shadow", tmp_path / "strong")

    run("publish", EVENTS.name, tmp_path / "asked.jsonl")
    found = json.loads(run("models", "compare", "suppliers").stdout)
    assert (found["serving"], found["answers"], found["cases"]) == (weak, 30, 0) and found["changed"] > 10
    assert all(one["serving"] != one["shadow"] for one in found["examples"])
    run("publish", EVENTS.name, tmp_path / "later.jsonl")
    assert json.loads(run("models", "compare", "suppliers").stdout)["better"] == "shadow"
    assert files.releases("suppliers").serving == weak

    run("models", "promote", "suppliers")
    assert (files.releases("suppliers").serving, files.releases("suppliers").shadow) == (found["shadow"], None)
