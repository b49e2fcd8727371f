import polars as pl
import pytest

from purveyor.ops.demo import END, catering, freight, stock
from purveyor.schemas import topics
from purveyor.schemas.tables import schema, to_messages

GENERATORS = pytest.mark.parametrize(
    ("generator", "main"), [(freight, topics.EVENTS), (stock, topics.SNAPSHOTS), (catering, topics.ORDERS)]
)


@GENERATORS
def test_every_row_is_a_valid_message_in_time_order(generator, main):
    tables = generator.generate(400, seed=1)
    for name, table in tables.items():
        topic = topics.find(name, topics.INPUTS)
        assert table.schema == schema(topic.message)
        assert len(to_messages(topic, table)) == table.height > 0
        if topic.compacted:
            assert table.select(topic.key).is_unique().all()
    times = tables[main.name][main.time]
    assert 380 <= len(times) <= 400
    assert times.is_sorted() and times.max() <= END


@GENERATORS
def test_the_seed_decides_the_data(generator, main):
    first, again, other = (generator.generate(200, seed)[main.name] for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_backorders_are_rare_and_label_every_growing_backlog():
    snapshots = stock.generate(20_000)[topics.SNAPSHOTS.name]
    following = pl.col("local_bo_qty").shift(-1).over("sku", "location")
    pairs = snapshots.select("went_on_backorder", grew=following > pl.col("local_bo_qty")).drop_nulls()
    assert pairs.filter("grew")["went_on_backorder"].mean() == 1
    assert 0.005 < pairs["went_on_backorder"].mean() < 0.03
