from datetime import UTC, datetime, timedelta

from purveyor.models.kinds import KINDS
from purveyor.ops.demo import stock
from purveyor.schemas import topics
from purveyor.streams.registry.files import ModelFiles, RegistryEntry
from purveyor.streams.trainer.shadow import compare
from tests.streams.archive.records import Log


def test_a_backorder_shadow_is_compared_item_by_item_with_the_plain_rule(tmp_path):
    log, tables = Log(tmp_path), stock.generate(4000)
    files, model = ModelFiles(log.settings), KINDS["backorder"].training.train(tables, log.settings)
    files.put(RegistryEntry(card=model.card, decision="shadowed", reason=""), model.to_bytes())
    files.set_shadow("backorder", model.card.version)
    rows = stock.generate(2000, seed=1)[topics.SNAPSHOTS.name].drop(topics.SNAPSHOTS.outcomes)
    log.add(topics.SNAPSHOTS, [{"sku": "before the shadow", "national_inv": 0}])
    log.add(topics.SNAPSHOTS, rows.to_dicts(), at=datetime.now(UTC) + timedelta(seconds=1))
    found = compare(log.settings, "backorder")
    assert 0 < found.changed < found.answers == rows.select("sku", "location").n_unique()
    assert {(*one.serving, *one.shadow) for one in found.examples} <= {("firing", "resolved"), ("resolved", "firing")}
