from purveyor.schemas.files import Observer, read_tables
from purveyor.schemas.topics import ORDERS, OUTCOMES, SNAPSHOTS

STOCK, OUTCOME = "sku,national_inv\na,1\n", "sku,went_on_backorder\na,yes\n"


def test_a_file_that_a_folder_passes_over_is_named(tmp_path):
    for name in "snapshots.csv", "north.csv":
        (tmp_path / name).write_text(STOCK)
    notes = []
    tables = read_tables([tmp_path], [SNAPSHOTS], observer=Observer(note=notes.append))
    assert len(tables[SNAPSHOTS.name]) == 1
    assert len(notes) == 1 and "north.csv: not read" in notes[0]


def test_of_several_files_one_that_is_named_after_another_topic_is_that_topics(tmp_path):
    (stock := tmp_path / "stock.csv").write_text(STOCK)
    (outcomes := tmp_path / "outcomes.csv").write_text(OUTCOME)
    tables = read_tables([stock, outcomes], [SNAPSHOTS, OUTCOMES])
    assert {name: len(table) for name, table in tables.items()} == {SNAPSHOTS.name: 1, OUTCOMES.name: 1}


def test_stock_beside_orders_is_snapshots(tmp_path):
    (tmp_path / "stock.csv").write_text(STOCK)
    (tmp_path / "orders.csv").write_text("buyer_id,item_id\nb,a")
    assert list(read_tables([tmp_path], [ORDERS, SNAPSHOTS])) == [ORDERS.name, SNAPSHOTS.name]
