"""Supplier shortlists on three public data sets, beside LightFM. It reads them from PURVEYOR_REAL_DATA.

Times are CPU time on one thread. With no flag: accuracy, fitting and ranking. Each flag measures something else.
"""

import argparse
import gzip
import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.suppliers_lightfm import LightFmPeer
from purveyor.models import ranking_metrics
from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import comparison, evaluation, scoring, storage, training
from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.vocabulary import Vocabulary
from purveyor.models.suppliers.fm.fit import EPOCHS, fit_softmax
from purveyor.models.suppliers.fm.model import FactorizationMachine, unit
from purveyor.models.suppliers.ranking.blend import Blend
from purveyor.models.suppliers.ranking.scorer import largest
from purveyor.models.suppliers.shortlist.shortlist import CHUNK, Shortlister
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.files import read_tables
from purveyor.schemas.inputs import ProcurementEvent, Supplier
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import to_messages, to_table
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS, SUPPLIERS
from tests.real_data import REAL_DATA

SETS = ("michigan", "italy", "assam")
SETTINGS = Settings(suppliers=SupplierSettings())
Column = dict[str, str]


class DataSet:
    def __init__(self, name: str) -> None:
        folder = REAL_DATA / "suppliers" / name
        self.past, self.new = (read_tables([folder / f"{part}.jsonl.gz"], [EVENTS]) for part in ("history", "new"))
        with gzip.open(folder / "answers.jsonl.gz") as file:
            answers = {answer["event_id"]: answer["participants"] for answer in map(json.loads, file)}
        new = self.new[EVENTS.name]
        answered = new.with_columns(participants=pl.Series([answers[event] for event in new["event_id"]]))
        self.whole = pl.concat([self.past[EVENTS.name], answered])
        self.queries, self.wanted = evaluation.cases(EventHistory.of({EVENTS.name: answered}))

    def ndcg(self, rankings: Sequence[Sequence[str]]) -> float:
        found = ranking_metrics.hits(rankings, self.wanted, 10)
        return float(ranking_metrics.ndcg(found, list(map(len, self.wanted)), 10).mean())

    def ndcg_of_columns(self, columns: np.ndarray, history: EventHistory) -> float:
        return self.ndcg([[history.suppliers[column] for column in row] for row in columns.tolist()])


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def per_event(rank: Callable[[Any], object], events: Sequence[Any], batch: int) -> float:
    """Milliseconds, the best of three passes."""
    events = events[: 100 if batch == 1 else 512]
    batches = [events[start : start + batch] for start in range(0, len(events), batch)]
    return min(timed(lambda: [rank(some) for some in batches])[1] for _ in range(3)) * 1000 / len(events)


def top_ten(scores: np.ndarray) -> np.ndarray:
    best = largest(scores, 10)
    rows = np.arange(len(best))[:, None]
    return np.asarray(best[rows, (-scores[rows, best]).argsort(axis=1)])


def rank_by_fm(vocabulary: Vocabulary, fm: FactorizationMachine, queries: Sequence[Query]) -> np.ndarray:
    return top_ten(fm.scores(fm.embed(vocabulary.encode(queries).fm_x)))


def fm_from_text(history: EventHistory, epochs: int) -> Callable[[Sequence[Query]], np.ndarray]:
    vocabulary, encoded = Vocabulary.learn(history.queries)
    x, parts = encoded.fm_x.to_scipy(), history.weights(SETTINGS.suppliers).to_scipy()
    return partial(rank_by_fm, vocabulary, fit_softmax(x, parts, history.ages, vocabulary.facet_count, epochs))


def beside_lightfm(data: DataSet, peer_epochs: int) -> Column:
    model, seconds = timed(lambda: training.train(data.past, SETTINGS))
    blend, history = loaded(model), EventHistory.of(data.past)
    peer = LightFmPeer(history)
    # The peer stops at its best on the test itself, which favours it.
    peer_ndcg, peer_seconds = max(
        (data.ndcg_of_columns(top_ten(peer.product(data.queries)), history), spent) for spent in peer.fit(peer_epochs)
    )
    reached = "never"
    for epochs in (2, 4, EPOCHS, 2 * EPOCHS):
        rank, spent = timed(partial(fm_from_text, history, epochs))
        if data.ndcg_of_columns(rank(data.queries), history) >= peer_ndcg:
            reached = f"{spent:.1f} ({peer_seconds / spent:.1f}x)"
            break

    by_fm = partial(rank_by_fm, blend.vocabulary, blend.signals.fm)
    shortlist = partial(answered, Shortlister(blend, SupplierIndex(), SETTINGS.suppliers))
    events = to_messages(EVENTS, data.new[EVENTS.name])
    predict = per_event(peer.predict, [peer.features([query]) for query in data.queries[:100]], 1)
    product = per_event(lambda some: top_ten(peer.product(some)), data.queries, CHUNK)

    def versus(milliseconds: float) -> str:
        return f"{milliseconds:.2f} ({predict / milliseconds:.1f}x)"

    return {
        "NDCG@10, Purveyor": f"{data.ndcg(evaluation.rankings(blend, data.queries, 10, SETTINGS.suppliers)):.3f}",
        "NDCG@10, its FM alone": f"{data.ndcg_of_columns(by_fm(data.queries), history):.3f}",
        "NDCG@10, LightFM": f"{peer_ndcg:.3f}",
        "Whole training, s": f"{seconds:.1f}",
        "LightFM's fitting from text, s": f"{peer_seconds:.1f}",
        "Our FM's, to the same NDCG, s": reached,
        "Model file, MB": f"{len(model.to_bytes()) / 1e6:.0f}",
        "LightFM `predict` alone, ms an event": f"{predict:.2f}",
        "LightFM from text, one at a time": f"{per_event(peer.rank, data.queries, 1):.2f}",
        "LightFM's factors as one product, in batches": f"{product:.2f}",
        "FM from text, one at a time": versus(per_event(by_fm, data.queries, 1)),
        "FM from text, in batches": versus(per_event(by_fm, data.queries, CHUNK)),
        "Shortlist with reasons, one at a time": versus(per_event(shortlist, events, 1)),
        "Shortlist with reasons, in batches": versus(per_event(shortlist, events, 256)),
    }


def answered(shortlister: Shortlister, events: Sequence[ProcurementEvent]) -> list[Any]:
    return list(shortlister.answers(events))


def loaded(model: ModelFile) -> Blend:
    blend = storage.load(model)
    assert isinstance(blend, Blend)
    return blend


def baselines(data: DataSet) -> Column:
    history, fits = (
        EventHistory.of(data.past),
        comparison.contenders(SETTINGS.suppliers, "paper", tuned=False, replayed=False),
    )
    return {
        f"NDCG@10, {name}": f"{data.ndcg(evaluation.rankings(fit(history), data.queries, 10, SETTINGS.suppliers)):.3f}"
        for name, fit in fits.items()
    }


def replay(data: DataSet) -> Column:
    rounds = comparison.Replay({EVENTS.name: data.whole}, SETTINGS, timedelta(90), timedelta(30))
    fit = comparison.contenders(SETTINGS.suppliers, "default", tuned=False, replayed=True)["Purveyor"]
    result = comparison.compare(rounds, {"": fit}, [10], SETTINGS.suppliers)
    return {"Events": f"{result.events:,}", "Retrainings": str(result.rounds), "NDCG@10": f"{result.lines[0].ndcg:.3f}"}


def live(data: DataSet) -> Column:
    """One model, and `score` on the new events: alone, and with each outcome a day after its event."""
    model, new = training.train(data.past, SETTINGS), data.new[EVENTS.name]
    answered = data.whole.tail(len(new)).select("event_id", "participants", at=pl.col("created_at") + timedelta(1))
    parts = answered.explode("participants").rename({"participants": "supplier_id"}).with_columns(status=pl.lit("bid"))
    told = {PARTICIPATIONS.name: to_table(PARTICIPATIONS, to_messages(PARTICIPATIONS, parts))}
    column = {}
    for name, tables in ("no outcomes", data.new), ("outcomes a day later", {**data.new, **told}):
        lists = {one["event_id"]: one["suppliers"] for one in scoring.score(model, tables, SETTINGS)}
        rankings = [[entry["supplier_id"] for entry in lists[query.event_id]] for query in data.queries]
        column[f"NDCG@10, {name}"] = f"{data.ndcg(rankings):.3f}"
    return column


def selection(data: DataSet) -> Column:
    """Each cell is NDCG@10 / the mean cosine between two entries of a list / the share that are newcomers."""
    blend, column = loaded(training.train(data.past, SETTINGS)), {}
    index, directions = {supplier: n for n, supplier in enumerate(blend.suppliers)}, unit(blend.factors)
    choices: list[dict[str, Any]] = [
        {},
        {"diversity": 0.5},
        {"diversity": 0.9},
        {"newcomer_slots": 1},
        {"newcomer_slots": 2},
    ]
    for choice in choices:
        settings = SupplierSettings(**choice)
        lists = evaluation.rankings(blend, data.queries, 10, settings)
        listed = np.array([[index[supplier] for supplier in found] for found in lists])
        likeness = ((directions[listed].sum(axis=1) ** 2).sum(axis=1).mean() - 10) / 90
        newcomers = (blend.event_counts[listed] <= settings.newcomer_events).mean()
        name = "".join(f"`{name} = {value}`" for name, value in choice.items()) or "Defaults"
        column[name] = f"{data.ndcg(lists):.3f} / {likeness:.2f} / {newcomers:.0%}"
    return column


def scale(data: DataSet) -> Column:
    """Generated: ten copies of the set, each with its own purchasers and suppliers, and one-off bidders to 100,000."""
    events = pl.concat(
        data.whole.with_columns(
            pl.col("event_id", "purchaser_id", "region", "description") + f" copy{copy}",
            pl.col("participants", "winners").list.eval(pl.element() + f" {copy}"),
        )
        for copy in range(10)
    )
    lacking = 100_000 - events["participants"].explode().n_unique()
    events = events.with_columns(invited=pl.Series([[f"once {n}"] * (n < lacking) for n in range(len(events))]))
    model, seconds = timed(lambda: training.train({EVENTS.name: events}, SETTINGS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    blend, asked = loaded(model), to_messages(EVENTS, events.sample(512, seed=0))
    entries = (
        Supplier(supplier_id=supplier, description=text[:200], regions=[f"r{n % 50}"], blocked=n % 100 == 0)
        for n, (supplier, text) in enumerate(zip(blend.suppliers, events["description"], strict=False))
    )
    directory = SupplierIndex()
    directory.read({SUPPLIERS.name: to_table(SUPPLIERS, entries)}, layer=0)
    latest = EventHistory.of({EVENTS.name: events.sort("created_at").tail(SETTINGS.suppliers.recent_events)})
    recent = [replace(latest.outcome(row), event_id=f"recent {row}") for row in range(len(latest))]
    column = {
        "Events, suppliers": f"{len(events):,}, {len(blend.suppliers):,}",
        "Whole training, s": f"{seconds:.0f}",
        "Peak memory, GB": f"{peak / 1e9:.1f}",
        "Model file, MB": f"{len(model.to_bytes()) / 1e6:.0f}",
    }
    for name, index, outcomes in (
        ("no directory", SupplierIndex(), []),
        ("all in the directory", directory, []),
        ("and 1,000 recent outcomes", directory, recent[-1000:]),
        (f"and {len(recent):,} recent outcomes", directory, recent),
    ):
        shortlister = Shortlister(blend, index, SETTINGS.suppliers)
        shortlister.learn(outcomes)
        answer = partial(answered, shortlister)
        column[f"Shortlist, ms, {name}: alone, batched"] = (
            f"{per_event(answer, asked, 1):.1f}, {per_event(answer, asked, 256):.1f}"
        )
    return column


def markdown(columns: dict[str, Column]) -> Iterable[str]:
    yield f"| | {' | '.join(columns)} |"
    yield "| --- " * (len(columns) + 1) + "|"
    for name in next(iter(columns.values())):
        yield f"| {name} | {' | '.join(column[name] for column in columns.values())} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=(*SETS, "freight"))
    parser.add_argument("--peer-epochs", type=int, default=60, help="the most that LightFM is fitted for")
    flags = parser.add_mutually_exclusive_group()
    for measure in baselines, replay, live, selection, scale:
        flags.add_argument(f"--{measure.__name__}", dest="measure", action="store_const", const=measure)
    given = parser.parse_args()
    if not REAL_DATA.is_dir():
        sys.exit("Skipped: no real data. Set PURVEYOR_REAL_DATA.")
    names = given.sets or {scale: ["assam"], live: [*SETS, "freight"]}.get(given.measure, SETS)
    chosen = given.measure or partial(beside_lightfm, peer_epochs=given.peer_epochs)
    with threadpool_limits(1):
        print(*markdown({name: chosen(DataSet(name)) for name in names}), sep="\n")


if __name__ == "__main__":
    main()
