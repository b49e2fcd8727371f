"""The commands that need no server, as a user types them."""

import json

import pytest
from typer.testing import CliRunner

from purveyor.ops.cli.main import app
from purveyor.ops.demo import stock
from purveyor.schemas.errors import UserError
from purveyor.schemas.topics import SNAPSHOTS


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_model_trained_on_a_file_scores_another(tmp_path):
    history, new, model = tmp_path / "history.csv", tmp_path / "new.jsonl", tmp_path / "m.safetensors"
    stock.generate(4000)[SNAPSHOTS.name].write_csv(history)
    later = stock.generate(2000, seed=1)[SNAPSHOTS.name]
    later.drop(SNAPSHOTS.outcomes).write_ndjson(new)

    assert run("train", "backorder", history, "--out", model).exit_code == 0
    results = [json.loads(line) for line in run("score", "backorder", new, "--model", model).stdout.splitlines()]
    assert [result["sku"] for result in results] == later["sku"].to_list()
    assert {result["basis"] for result in results} == {"model"}
    short = [result["probability"] for result, went in zip(results, later["went_on_backorder"], strict=True) if went]
    assert sum(short) / len(short) > 5 * later["went_on_backorder"].mean()

    with pytest.raises(UserError, match="is a model for backorder, not for suppliers"):
        run("score", "suppliers", new, "--model", model)
    with pytest.raises(UserError, match="would overwrite"):
        run("score", "backorder", history, "--model", model, "--out", history)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "partitions=0"], "partitions: Input should be greater"),
        (["--set", "backorder.treshold=0.1"], "backorder.treshold"),
        (["--set", "nonsense=1"], "--set nonsense"),
        (["--set", "topics.order=x"], "there is no topic 'order'"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    with pytest.raises(UserError, match=message):
        run("models", "list", *flags)
