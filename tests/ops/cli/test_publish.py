import csv
import json

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from typer.testing import CliRunner

from purveyor.ops.cli.file_options import BAD_ROWS_STATUS
from purveyor.ops.cli.main import app
from purveyor.schemas import limits
from purveyor.schemas.topics import HISTORY_HEADER, SNAPSHOTS
from tests.running import purveyor


def publish(*arguments, given=None):
    return CliRunner().invoke(app, ["publish", *map(str, arguments)], input=given)


def records(settings, count):
    client = Consumer({"bootstrap.servers": settings.kafka, "group.id": "unused", "fetch.wait.max.ms": 20})
    client.assign([TopicPartition(settings.topic(SNAPSHOTS.name), n, OFFSET_BEGINNING) for n in range(2)])
    found = client.consume(count, 30) + client.consume(1, 0.2)
    client.close()
    return found


def test_good_rows_reach_kafka_and_bad_ones_a_file(settings, tmp_path):
    file, saved = tmp_path / "stock.csv", tmp_path / "bad.csv"
    file.write_text("sku,location,national_inv\n007,,1\na/b%,c,2\nx,y,=3\nd,e,4\n")
    done = purveyor("publish", settings.topic(SNAPSHOTS.name), file, "--bad-rows", saved, check=False)
    assert done.returncode == BAD_ROWS_STATUS
    assert "row 4: national_inv: '=3' is not a number" in done.stderr
    (bad,) = csv.DictReader(saved.read_text("utf-8-sig").splitlines())
    assert (bad["row"], bad["field"], json.loads(bad["content"])["sku"]) == ("4", "national_inv", "x")

    publish(SNAPSHOTS.name, file, "--history")
    found = records(settings, 6)
    live, history = (
        sorted((one.key(), one.value()) for one in found if (HISTORY_HEADER in dict(one.headers())) == marked)
        for marked in (False, True)
    )
    assert live == history
    assert live[0] == (b"007", b'{"sku":"007","national_inv":1.0}')
    assert [key.decode() for key, _ in live] == [SNAPSHOTS.key_of(json.loads(value)) for _, value in live]
    assert len(live) == 3


def test_a_dry_run_needs_no_server_and_flags_outrank_the_file(tmp_path):
    (tmp_path / "m.toml").write_text('columns = { sku = "Wrong", national_inv = "Qty" }')
    flags = ["--column", "sku=Part", "--constant", "lead_time=14", "--lead-time-unit", "days", "--drop", "Part=2"]
    done = publish(
        SNAPSHOTS.name, "-", "--dry-run", "--mapping", tmp_path / "m.toml", *flags, given="Part,Qty\n1,5\n2,6"
    )
    assert (done.exit_code, json.loads(done.stdout)) == (0, {"sku": "1", "national_inv": 5, "lead_time": 2})
    assert "dropped 1 of 2 rows" in done.stderr
    assert "no sales or forecasts" in done.stderr
    assert "no `lead_time`" not in done.stderr


def test_null_fields_are_left_out_but_text_is_untouched():
    event = {"event_id": "e", "purchaser_id": "p", "description": '{"a":null,"b":null}', "lots": [{"value": 1}, {}]}
    assert json.loads(publish("procurement-events", "-", "--dry-run", given=json.dumps(event)).stdout) == event


def test_too_large_a_message_is_a_bad_row():
    lots = [{"description": "x" * limits.TEXT_LENGTH}] * 11
    event = {"event_id": "e", "purchaser_id": "p", "description": "d"}
    done = publish("procurement-events", "-", "--dry-run", given=json.dumps([event | {"lots": lots}, event]))
    assert (done.exit_code, json.loads(done.stdout)) == (BAD_ROWS_STATUS, event)
    assert "row 1: the message would have" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["orderz", "-"], "no topic 'orderz'"),
        (["backorder-alerts", "-"], "backorder-outcomes, purchase-orders."),
        (["orders", "absent.csv"], "absent.csv: No such file"),
        (["orders", "-", "--column", "sku"], "NAME=VALUE"),
        (["orders", "-", "--timezone", "Mars"], "no time zone"),
        (["orders", "a.csv", "--bad-rows", "a.csv"], "would overwrite"),
    ],
)
def test_mistakes_get_a_sentence(arguments, message):
    assert message in str(publish(*arguments, "--dry-run").exception)
