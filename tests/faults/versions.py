"""Generated data, and two versions of each model that were trained on different parts of it."""

from functools import cache

import polars as pl

from purveyor.models.kinds import KINDS
from purveyor.models.model_file import ModelFile
from purveyor.ops.demo import catering, freight, stock
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import TIME

VERSIONS = ("earlier", "later")


@cache
def generated():
    return {**freight.generate(600), **stock.generate(20_000), **catering.generate(320)}


def trained(folder, kinds=KINDS):
    """Models by kind and version. Those that are in `folder` already are not trained again."""
    folder.mkdir(parents=True, exist_ok=True)
    return {kind: {version: _model(kind, version, folder) for version in VERSIONS} for kind in kinds}


def _model(kind, version, folder):
    file = folder / f"{kind}-{version}.safetensors"
    if not file.exists():
        main, *_ = names = [topic.name for topic in KINDS[kind].learns_from]
        tables = {name: table for name, table in generated().items() if name in names}
        if kind == "backorder":  # with no item's past, so that a snapshot alone decides what is due
            tables = {main: tables[main].with_columns(as_of=pl.lit(None, TIME))}
        if version == VERSIONS[0]:
            tables[main] = tables[main].head(len(tables[main]) * 4 // 5)
        model = KINDS[kind].training.train(tables, Settings())
        file.write_bytes(ModelFile(model.card.model_copy(update={"version": version}), model.tensors).to_bytes())
    return ModelFile.read(file)
