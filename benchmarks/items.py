"""Item recommendations: one worker's throughput on the retail orders. Each flag measures something else instead.

The real data is read from PURVEYOR_REAL_DATA.
"""

import argparse
import asyncio
import gzip
import json
import os
import resource
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil

from purveyor.models import ranking_metrics
from purveyor.models.items.data.buyer_history import LINES, BuyerHistory
from purveyor.models.items.data.questions import Lists, Question
from purveyor.models.items.features.assemble import CANDIDATES
from purveyor.models.items.features.names import SIGNALS
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.recommender import Recommender
from purveyor.models.items.variant import Variant
from purveyor.models.kinds import KINDS
from purveyor.models.model_file import ModelFile
from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.redis import Redis
from purveyor.schemas.files import read_tables
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables
from purveyor.schemas.topics import ORDERS, RECOMMENDATIONS
from purveyor.streams.kafka.cluster import ensure_topics
from tests.real_data import REAL_DATA
from tests.running import Subscriber, release, running, send

SETS = ("retail", "groceries", "tafeng", "recipe-names", "recipe-categories")
FIGURES = {"new_items": ("new_items", False), "next_order": ("next_order", False), "cold": ("new_items", True)}


def history(name: str) -> Tables:
    return read_tables([REAL_DATA / "items" / name / "history"], KINDS["items"].learns_from)


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    for row in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def held_out(name: str) -> list[dict]:
    with gzip.open(REAL_DATA / "items" / name / "answers.jsonl.gz") as file:
        return list(map(json.loads, file))


def figures(answers: list[dict], rankings: dict[str, list[list[str]]]) -> list[float]:
    """NDCG@10 for each of FIGURES; NaN where the set has no such answers."""
    found = []
    for field, cold in FIGURES.values():
        judged = [row for row, answer in enumerate(answers) if answer[field] and answer["cold"] == cold]
        wanted = [set(answers[row][field]) for row in judged]
        hits = ranking_metrics.hits([rankings[field][row] for row in judged], wanted, 10)
        found.append(ranking_metrics.ndcg(hits, list(map(len, wanted)), 10).mean() if judged else np.nan)
    return found


def graded(name: str, model: ItemModel) -> list[str]:
    answers = held_out(name)
    lists = Recommender(model).recommend(
        [Question(each["buyer_id"], model.history(each["buyer_id"])) for each in answers]
    )
    rankings = {
        field: [[entry["item_id"] for entry in getattr(each, field)] for each in lists] for field in Lists._fields
    }
    return ["" if np.isnan(figure) else f"{figure:.3f}" for figure in figures(answers, rankings)]


def best_signal(name: str, model: ItemModel) -> list[str]:
    """The blend's candidates, ranked by whichever one of its signals does best on these very answers."""
    answers, recommender, tops = held_out(name), Recommender(model), {field: [] for field in Lists._fields}
    for buyers in recommender.chunks([answer["buyer_id"] for answer in answers]):
        features = recommender.signals(buyers, list(map(model.history, buyers)))
        columns, filled = features.candidates(CANDIDATES, features.marked(set()), blended=True)
        values, is_new = features.at(columns, filled), features.entry[features.rows, columns] < 0
        for field, allowed in ("new_items", filled & is_new), ("next_order", filled):
            places = np.argsort(np.where(allowed, -values, np.inf), axis=2)[..., :10]
            tops[field].append(np.where(allowed, columns, -1)[features.rows, places])
    ids = {field: model.catalogue.id_array[np.concatenate(parts, 1)] for field, parts in tops.items()}
    found = np.array(
        [figures(answers, {field: ids[field][row].tolist() for field in ids}) for row in range(len(SIGNALS))]
    )
    return ["" if np.isnan(each[0]) else f"{each.max():.3f} ({SIGNALS[each.argmax()]})" for each in found.T]


def accuracy(names: list[str], paper: bool) -> None:
    from purveyor.models.items.training import ItemTraining

    settings, rows = Settings(), []
    for name in names:
        tables, began, began_cpu = history(name), time.monotonic(), time.process_time()
        training = ItemTraining(tables, settings, Variant(settings.items.encoder, "paper" if paper else "default"))
        model = training.run()
        took = f"{time.monotonic() - began:.0f} s ({time.process_time() - began_cpu:.0f} s of CPU)"
        rows.append([name, "The paper's recipe" if paper else "Blend", *graded(name, model), took])
        if not paper:
            without = replace(training.without_gres(), histories=model.histories)
            rows.append([name, "Blend without GReS", *graded(name, without), ""])
            rows.append([name, "GReS alone", *graded(name, replace(model, ranker={})), ""])
            rows.append([name, "The best single signal", *best_signal(name, model), ""])
    print_table(["Set", "Model", *FIGURES, "Training"], rows)


def throughput(model_path: Path | None) -> None:
    """The year's orders again, a year later, waiting as a backlog. So each buyer has a history in the model too."""
    tables = history("retail")
    model = ModelFile.read(model_path, "items") if model_path else KINDS["items"].training.train(tables, Settings())
    orders = tables[ORDERS.name].with_columns(pl.col("ordered_at") + timedelta(days=365)).to_dicts()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        os.environ.update(
            PURVEYOR_KAFKA=os.environ.get("PURVEYOR_TEST_KAFKA") or stack.enter_context(Kafka(folder / "k")).address,
            PURVEYOR_REDIS=os.environ.get("PURVEYOR_TEST_REDIS") or stack.enter_context(Redis(folder / "r")).url,
            PURVEYOR_DATA=str(folder / "data"),
            PURVEYOR_PREFIX=f"bench-{token_hex(4)}.",
            PURVEYOR_WEB_PORT="0",
        )
        settings = Settings()
        asyncio.run(ensure_topics(settings))
        release(settings, model)
        send(settings, ORDERS, orders)
        answers = Subscriber(settings, RECOMMENDATIONS)
        worker = psutil.Process(stack.enter_context(running(settings)).pid)
        first = len(answers.until(1))
        began, began_cpu = time.monotonic(), sum(worker.cpu_times()[:2])
        count = len(answers.until(len(orders), timeout=600)) - first
        wall, cpu = time.monotonic() - began, sum(worker.cpu_times()[:2]) - began_cpu
        row = [f"{count:,}", f"{count / wall:,.0f}", f"{count / cpu:,.0f}", f"{worker.memory_info().rss / 1e6:.0f} MB"]
    row.append(f"{full_history(ItemModel.from_tensors(model.tensors)):.1f} ms")
    print_table(["Orders", "A second", "A CPU second of the worker", "Memory", "CPU for an order at the cap"], [row])


def full_history(model: ItemModel) -> float:
    """CPU milliseconds to merge, rank and encode one order of a buyer who is at the cap on lines."""
    random, recommender = np.random.default_rng(0), Recommender(model)

    def order(day: int) -> BuyerHistory:
        items = random.choice(model.catalogue.ids, 20, replace=False).tolist()
        lines = [{"item_id": item, "quantity": 1} for item in items]
        return BuyerHistory.of_order({"ordered_at": datetime(2012, 1, 1, tzinfo=UTC) + timedelta(day), "lines": lines})

    held, later = BuyerHistory().merge(*map(order, range(LINES // 5))), [order(LINES + day) for day in range(100)]
    began = time.process_time()
    for told in later:
        held = held.merge(told)
        recommender.recommend([Question("buyer", held)])
        held.to_bytes()
    return (time.process_time() - began) / len(later) * 1000


def generated(items: int, buyers: int) -> Tables:
    """Four orders a buyer, of ten lines each, half of them near the buyer's own part of the catalogue."""
    random, lines = np.random.default_rng(0), buyers * 40
    order = np.arange(lines) // 10
    home = random.integers(items, size=buyers)[order % buyers] + random.integers(200, size=lines)
    item = np.where(random.random(lines) < 0.5, home % items, (items * random.random(lines) ** 4).astype(int))
    at = pl.lit(datetime(2025, 1, 1, tzinfo=UTC)) + pl.duration(minutes="order")
    rows = pl.DataFrame({"order": order, "buyer_id": (order % buyers).astype(str), "item_id": item.astype(str)})
    orders = rows.group_by("buyer_id", ordered_at=at).agg(lines=pl.struct("item_id", quantity=1.0))
    # Names recur, so that reading them takes seconds. It takes no more memory to read 100,000 different ones.
    catalogue = [(str(row), f"part {row // 200} size {row % 4}", f"group {row // 500}") for row in range(items)]
    return {"orders": orders, "items": pl.DataFrame(catalogue, ["item_id", "name", "category"], orient="row")}


def scale(items: int = 100_000, buyers: int = 50_000) -> None:
    tables, began = generated(items, buyers), time.process_time()
    file = KINDS["items"].training.train(tables, Settings())
    trained = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    model = ItemModel.from_tensors(file.tensors)
    Recommender(model).recommend([Question(buyer, model.history(buyer)) for buyer in model.buyers[:1000]])
    size, rate = sum(tensor.nbytes for tensor in file.tensors.values()), 1000 / (time.process_time() - trained)
    row = [f"{items:,}", f"{buyers:,}", f"{trained - began:.0f} s", f"{peak / 1e9:.1f} GB", f"{size / 1e6:.0f} MB"]
    print_table(
        ["Items", "Buyers", "Training CPU", "Peak memory", "Model", "Answers a CPU second"], [[*row, f"{rate:.0f}"]]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model of the retail set, to save training one")
    parser.add_argument("--accuracy", nargs="*", choices=SETS, help="NDCG@10 and training time; minutes a set")
    parser.add_argument("--paper", action="store_true", help="with --accuracy, the paper's recipe")
    parser.add_argument("--scale", action="store_true", help="memory at 100,000 generated items; minutes")
    flags = parser.parse_args()
    if flags.accuracy is not None:
        accuracy(flags.accuracy or list(SETS), flags.paper)
    elif flags.scale:
        scale()
    else:
        throughput(flags.model)
