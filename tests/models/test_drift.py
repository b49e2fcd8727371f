import polars as pl
import pytest

from purveyor.models.drift import TENSOR, drift, with_profile
from purveyor.models.kinds import KINDS
from purveyor.models.model_file import Card, ModelFile
from purveyor.ops.demo import catering, freight, stock

CHANGES = [
    ("suppliers", freight, "region", pl.lit("Atlantis")),
    ("items", catering, "lines", pl.col("lines").list.head(1)),
    ("backorder", stock, "lead_time", pl.col("lead_time") * 7),
    ("backorder", stock, "min_bank", pl.lit(None, pl.Float64)),
]


@pytest.mark.parametrize(("kind", "generated", "column", "changed"), CHANGES)
def test_it_finds_the_input_that_moved_and_none_in_a_small_sample_of_the_same(kind, generated, column, changed):
    name = KINDS[kind].learns_from[0].name
    rows = generated.generate(2000)[name].sample(fraction=1, shuffle=True, seed=0)
    bare = ModelFile(Card(kind=kind, rows=1), {})
    model = ModelFile.from_bytes(with_profile(bare, {name: rows[150:]}).to_bytes(), "test")
    assert max(drift(model, {name: rows[:150]}).values()) < 0.15
    moved = drift(model, {name: rows[:150].with_columns(changed.alias(column))})
    assert max(moved, key=moved.get) == column and moved[column] > 0.25
    assert drift(model, {name: rows[:20]}) == drift(bare, {name: rows}) == {}
    assert rows[0, 1 if kind == "suppliers" else 0].encode() not in model.tensors[TENSOR].tobytes()
