"""A shadow model against the serving one, on the messages that have come since it became the shadow.

Both answer those messages from the archive, through the stream's own batch functions, so workers do no extra work.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from purveyor.models import gate
from purveyor.models.kinds import KINDS, ModelKind, NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of
from purveyor.streams.archive import read_archive
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.trainer.run_log import ChangedAnswer, Comparison

_MOST_ROWS = 200_000  # of each topic
_MOST_ASKED = 2000  # the latest events or orders
_TOP = 5  # places of a list that are compared
_EXAMPLES = 10


def compare(settings: Settings, name: str) -> Comparison:
    kind, files = KINDS[name], ModelFiles(settings)
    releases = files.releases(name)
    if (shadow := releases.shadow) is None:
        raise UserError(f"There is no shadow {name} model. Set one with `purveyor models shadow FILE`.")
    models = [files.model(name, version) if version else None for version in (releases.serving, shadow.version)]
    tables = read_archive(settings, kind.scores_from, flag_history=True, most_rows=_MOST_ROWS)
    main = kind.learns_from[0]
    comparison = Comparison(serving=releases.serving, shadow=shadow.version, since=shadow.since, figure=kind.figure)
    if main.name not in tables:
        return comparison
    live = tables[main.name].filter(~pl.col("history"), pl.col(RECEIVED_AT) > shadow.since)
    tables = {topic: table.drop("history", strict=False) for topic, table in tables.items()}

    # An item's alert follows from its whole series. An event or an order is a question by itself.
    asked = live if kind.answers_on.compacted else live.tail(_MOST_ASKED)
    given = tables if kind.answers_on.compacted else {**tables, main.name: asked.drop("history")}
    keys = set(map(kind.answers_on.key_of, asked.select(kind.answers_on.key).unique().iter_rows(named=True)))
    before, after = (_answers(kind, model, given, settings) if keys else {} for model in models)
    keys &= before.keys() & after.keys()
    changed = sorted(key for key in keys if sorted(before[key]) != sorted(after[key]))
    comparison.answers, comparison.changed = len(keys), len(changed)
    comparison.examples = [
        ChangedAnswer(key=key, serving=before[key], shadow=after[key]) for key in changed[:_EXAMPLES]
    ]

    # The trainer may have released a model since, which has learned the outcomes up to then.
    learned = files.entry(name, releases.serving).received_until if releases.serving else None
    try:
        past, recent = kind.evaluation.split(tables, settings, max(shadow.since, learned or shadow.since))
    except NotEnoughData:
        return comparison
    theirs, ours = (kind.evaluation.judge(model, past, recent, settings) for model in models)
    comparison.cases = len(table_of(main, recent))
    comparison.figures = {"serving": float(theirs.mean()), "shadow": float(ours.mean())}
    comparison.better = (
        "shadow" if gate.is_better(ours, theirs) else "serving" if gate.is_better(theirs, ours) else None
    )
    return comparison


def _answers(kind: ModelKind, model: ModelFile | None, tables: Tables, settings: Settings) -> dict[str, list[str]]:
    """The gist of the last answer for each key."""
    return {kind.answers_on.key_of(answer): _gist(answer) for answer in kind.scoring.score(model, tables, settings)}


def _gist(answer: Mapping[str, Any]) -> list[str]:
    if "status" in answer:
        return [answer["status"]]
    lists = (value[:_TOP] for value in answer.values() if isinstance(value, list))
    return [
        entry[field] for entries in lists for entry in entries for field in ("supplier_id", "item_id") if field in entry
    ]
