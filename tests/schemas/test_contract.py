import json
import re

import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from purveyor.ops.cli.main import app
from purveyor.schemas.contract import TOPICS


@pytest.fixture
def written(tmp_path):
    done = CliRunner().invoke(app, ["schemas", "--out", str(tmp_path), "--prefix", "acme.", "--kafka", "broker:9092"])
    assert done.exit_code == 0
    return {file.name.split(".")[0]: json.loads(file.read_text()) for file in tmp_path.iterdir()}


def test_each_topic_has_a_json_schema_that_holds_its_rules(written):
    for topic in TOPICS:
        Draft202012Validator.check_schema(written[topic.name])
    orders = Draft202012Validator(written["orders"])
    assert orders.is_valid({"buyer_id": "b", "lines": [{"item_id": "x"}]})
    assert not orders.is_valid({"buyer_id": "b", "lines": [{"quantity": 1}]})


def test_the_asyncapi_document_has_every_topic_and_no_loose_reference(written):
    document = written["asyncapi"]
    assert [channel["address"] for channel in document["channels"].values()] == [f"acme.{t.name}" for t in TOPICS]
    assert document["operations"]["receive-orders"]["action"] == "receive"
    for reference in re.findall(r'"\$ref": "#/(.+?)"', json.dumps(document)):
        target = document
        for step in reference.split("/"):
            assert step in target, reference
            target = target[step]
