from datetime import UTC, datetime, timedelta
from io import BytesIO
from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purveyor.ops.demo import catering, freight, stock
from purveyor.schemas import topics
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.compaction import FAN_IN, compact
from purveyor.streams.archive.files import Damaged, parse
from tests.streams.archive.records import START, Log

ORDER = {"buyer_id": "b", "lines": [{"item_id": "milk"}]}


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


@pytest.mark.parametrize("generated", [freight, stock, catering])
def test_a_file_published_twice_and_replayed_reads_as_the_file(log, generated):
    for name, table in generated.generate(300).items():
        topic = topics.find(name, topics.INPUTS)
        rows = log.add(topic, table.to_dicts(), history=True)
        log.archive.write(topic, rows)
        log.add(topic, table.to_dicts(), hours=100, partition=1)
        assert_frame_equal(read_archive(log.settings, [topic])[name].drop(RECEIVED_AT), table)


def test_a_standing_order_is_new_each_day_but_not_when_it_is_sent_twice(log):
    for hours in 0, 0.1, 24, 48:
        log.add(topics.ORDERS, [ORDER, ORDER | {"order_id": "7"}], hours=hours)
    log.add(topics.ORDERS, [ORDER], hours=200, history=True)
    times = [(row["order_id"], row["ordered_at"] - START) for row in log.read(topics.ORDERS)]
    assert sorted(times, key=str) == sorted([("7", timedelta()), *((None, timedelta(n)) for n in range(3))], key=str)


def test_undated_history_keeps_its_order_across_partitions_and_stays_undated(log):
    events = [{"event_id": n, "purchaser_id": "p", "description": "x", "participants": ["s"]} for n in range(9)]
    log.add(topics.EVENTS, events[0::3] + events[9:], partition=1)
    log.add(topics.EVENTS, [event for n, event in enumerate(events) if n % 3])
    assert all(abs(int(event) - place) <= 1 for place, event in enumerate(log.read(topics.EVENTS, "event_id")))
    assert set(log.read(topics.EVENTS, "created_at")) == {None}


def test_the_lines_of_one_order_are_joined(log):
    for hours, item in enumerate(["milk", "tea", "milk"]):
        log.add(topics.ORDERS, [{"buyer_id": "b", "order_id": "1", "lines": [{"item_id": item}]}], hours=hours)
    log.add(topics.ORDERS, [ORDER | {"order_id": "2"}], hours=5)
    first, second = log.read(topics.ORDERS)
    assert sorted(line["item_id"] for line in first["lines"]) == ["milk", "tea"]
    assert (first["ordered_at"], second["order_id"]) == (START, "2")


def test_a_directory_ends_at_its_last_word(log):
    a, b = ({"supplier_id": "s", "name": name} for name in "AB")
    first = log.add(topics.SUPPLIERS, [a, b, {"supplier_id": "gone"}, {"supplier_id": "back"}, "back"], hours=5)
    log.add(topics.SUPPLIERS, [a, "gone", {"supplier_id": "back"}], hours=1)  # from a producer whose clock is behind
    log.archive.write(topics.SUPPLIERS, first)  # by a trainer that was frozen
    assert [(row["supplier_id"], row["name"]) for row in log.read(topics.SUPPLIERS)] == [("s", "A"), ("back", None)]
    log.ends.clear()  # a new Kafka
    log.add(topics.SUPPLIERS, [b], hours=9)
    assert log.read(topics.SUPPLIERS, "name") == [None, "B"]


def test_merges_that_crash_or_overlap_with_a_reader_lose_and_double_nothing(tmp_path, monkeypatch):
    for seed in range(5):
        log, random = Log(tmp_path / str(seed)), Random(seed)
        for number in range(3 * FAN_IN):
            log.add(topics.SNAPSHOTS, [{"sku": number, "national_inv": 1}], hours=number)
        store = type(log.archive.store)
        read, remove = store.read, store.remove

        def crashing(self, path, random=random, remove=remove):
            if random.random() < 0.1:
                raise OSError
            remove(self, path)

        def merging_first(self, path, log=log, random=random, read=read):
            if self is not log.archive.store and random.random() < 0.3:
                files = log.archive.files(topics.SNAPSHOTS)
                with pytest.raises(OSError):
                    log.archive.replace(topics.SNAPSHOTS, random.sample(files, min(4, len(files))))
                    raise OSError
            return read(self, path)

        with monkeypatch.context() as patch:
            patch.setattr(store, "remove", crashing)
            patch.setattr(store, "read", merging_first)
            assert log.read(topics.SNAPSHOTS, "sku") == list(map(str, range(3 * FAN_IN)))


def test_small_files_are_merged_and_replays_leave_the_disk(log):
    for number in range(FAN_IN):
        log.archive.write(topics.ORDERS, log.add(topics.ORDERS, [ORDER | {"order_id": number}]))
    compact(log.archive, topics.ORDERS)
    assert [file.rows for file in log.archive.files(topics.ORDERS)] == [FAN_IN]


def test_retention_spares_directories(tmp_path):
    forever, log = Log(tmp_path), Log(tmp_path, trainer={"keep_days": 7})
    forever.add(topics.ORDERS, [ORDER | {"order_id": "old"}])
    forever.add(topics.ORDERS, [ORDER | {"order_id": "new"}], at=datetime.now(UTC))
    forever.add(topics.ITEMS, [{"item_id": "milk", "name": "Milk"}])
    assert log.read(topics.ORDERS, "order_id") == ["new"]
    for topic in topics.ORDERS, topics.ITEMS:
        compact(log.archive, topic)
    assert forever.read(topics.ORDERS, "order_id") + forever.read(topics.ITEMS, "item_id") == ["new", "milk"]


def test_a_damaged_or_newer_file_is_named_and_left_alone(log):
    log.add(topics.ORDERS, [ORDER])
    ((file, content),) = log.archive.contents(topics.ORDERS)
    parse(file, content).write_parquet(newer := BytesIO(), metadata={"purveyor_format": "2"})
    for bad, words in (newer.getvalue(), "Upgrade"), (content[:-20], "damaged"):
        log.archive.store.write(file.path, bad)
        with pytest.raises(Damaged, match=f"{file.path}.*{words}"):
            log.read(topics.ORDERS)
        with pytest.raises(Damaged):
            log.archive.replace(topics.ORDERS, [file])
        assert log.archive.store.read(file.path) == bad


def test_a_file_from_before_a_field_was_added_still_reads(log):
    rows = log.add(topics.ORDERS, [ORDER])
    log.archive.write(topics.ORDERS, rows.drop("order_id").with_columns(pl.col("offset") + 1))
    assert len(log.read(topics.ORDERS)) == 1
