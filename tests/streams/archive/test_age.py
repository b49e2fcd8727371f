"""What keeps reading the archive cheap as it grows."""

from datetime import timedelta
from random import Random

import polars as pl
import pytest

from purveyor.schemas import topics
from purveyor.streams.archive import current, read_archive
from purveyor.streams.archive.compaction import tidy
from purveyor.streams.archive.current import Current
from purveyor.streams.kafka.compacted_table import CompactedTable
from tests.streams.archive.records import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def test_a_sample_has_the_newest_orders_and_whole_series_of_stock(log):
    for day in range(30):
        log.add(topics.ORDERS, [{"buyer_id": n, "order_id": day, "lines": [{"item_id": "a"}]} for n in range(100)])
        log.add(topics.SNAPSHOTS, [{"sku": n, "national_inv": day} for n in range(400)], hours=24 * day)
    log.add(topics.OUTCOMES, [{"sku": n, "went_on_backorder": False} for n in range(400)])
    log.add(topics.ITEMS, [{"item_id": n, "name": "x"} for n in range(1000)])
    wanted = topics.ORDERS, topics.SNAPSHOTS, topics.OUTCOMES, topics.ITEMS
    orders, snapshots, outcomes, items = read_archive(log.settings, wanted, most_rows=800).values()
    assert set(orders["order_id"]) == set(map(str, range(22, 30))) and len(items) == 1000
    assert 400 < len(snapshots) < 1200
    assert snapshots.group_by("sku").agg("national_inv")["national_inv"].unique().to_list() == [list(range(10, 30))]
    assert set(outcomes["sku"]) == set(snapshots["sku"])
    assert len(read_archive(log.settings, wanted, where=pl.lit(True))[topics.SNAPSHOTS.name]) == 12_000


@pytest.mark.parametrize("seed", range(5))
def test_checkpoints_give_what_the_whole_archive_does(log, seed, monkeypatch):
    monkeypatch.setattr(current, "_WORTH_A_CHECKPOINT", 5)
    monkeypatch.setattr(current, "_SETTLED", timedelta())
    random, checkpoints = Random(seed), Current(log.settings)
    for turn in range(15):
        keys = [str(random.randrange(6)) for _ in range(4)]
        messages = [key if random.random() < 0.3 else {"item_id": key, "name": str(turn)} for key in keys]
        log.add(topics.ITEMS, messages, hours=turn, partition=random.randrange(2))
        if random.random() < 0.1:
            log.ends.clear()  # a new Kafka
        tidy(log.settings, topics.ITEMS)
        standing = checkpoints.entries(topics.ITEMS).filter(~pl.col("deleted")).select("item_id", "name")
        assert dict(standing.iter_rows()) == {row["item_id"]: row["name"] for row in log.read(topics.ITEMS)}
    assert len(checkpoints.files(topics.ITEMS)) == 1


async def test_a_deletion_outlives_its_tombstone_and_an_unchanged_entry_is_no_change(log):
    def record(offset, at):
        value = b'{"item_id": "%d", "name": "x"}' % offset
        return type("Record", (), {"offset": offset, "timestamp": at, "key": None, "value": value, "headers": ()})

    table = CompactedTable(log.settings, topics.ITEMS, lambda: Current(log.settings).entries(topics.ITEMS))
    changes = table.changes()
    log.add(topics.ITEMS, ["0"], partition=1)  # from a producer with another partitioner; Kafka has since dropped it
    await table._apply(0, [record(0, 10**12), record(1, 10**12)])
    for stamp, received in table._only_archived():
        table._put(received.key["item_id"], stamp, received)
    assert {key: entry is not None for key, entry in changes().items()} == {"0": False, "1": True}
    await table._apply(0, [record(1, 10**12 + 1)])
    assert changes() == {}
