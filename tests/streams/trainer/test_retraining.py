"""The work of a run, on a real archive and real models, in this process."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from purveyor.models.drift import TENSOR
from purveyor.models.kinds import KINDS, silent
from purveyor.ops.demo import catering, freight, stock
from purveyor.schemas import topics
from purveyor.schemas.outputs import ModelRelease
from purveyor.streams.archive.erasures import Erasure, hashed
from purveyor.streams.registry.files import ModelFiles, RegistryEntry, Releases
from purveyor.streams.store import Store
from purveyor.streams.trainer.retraining import Retraining
from purveyor.streams.trainer.tasks import Retrain
from tests.models.items import planted
from tests.streams.archive.records import Log

OUTCOMES = {"suppliers": ["invited", "participants", "winners", "fulfilled"], "backorder": ["went_on_backorder"]}


class Company:
    def __init__(self, folder, kind):
        self.log, self.task, self.topic = Log(folder), Retrain(kind=kind), KINDS[kind].learns_from[0]
        self.rows = (freight.generate(300) if kind == "suppliers" else stock.generate(16_000))[self.topic.name]

    def part(self, start, end):
        return self.rows[int(start * len(self.rows)) : int(end * len(self.rows))]

    def publish(self, rows):
        self.log.add(self.topic, rows.to_dicts(), at=datetime.now(UTC))

    def shuffled(self, rows):
        order = np.random.default_rng(1).permutation(len(rows))
        return rows.with_columns(pl.col(OUTCOMES[self.task.kind]).gather(order))

    def serve(self, entry, model):
        model_files, card = ModelFiles(self.log.settings), model.card
        model_files.put(entry, model.to_bytes())
        release = ModelRelease(id="1", kind=card.kind, version=card.version, at=card.trained_at, reason="")
        model_files.write_releases(card.kind, Releases(history=[release]))
        self.task.serving = card.version

    def run(self):
        result, self.model = Retraining(self.log.settings, self.task, silent).run()
        self.task.digest = result.digest
        self.task.suspect = self.task.suspect if result.suspect is None else result.suspect
        if self.model:
            self.serve(result.entry, self.model)
        return result


@pytest.mark.parametrize("kind", ["suppliers", "backorder"])
def test_shuffled_labels_are_turned_away_and_stay_out_of_later_models(tmp_path, kind):
    company = Company(tmp_path, kind)
    company.publish(company.rows[:3])
    assert company.run().outcome == "waiting"

    company.publish(first := company.part(0, 0.6))
    result = company.run()
    assert (result.outcome, company.model.card.rows) == ("released", len(first)), result.reason
    assert TENSOR in company.model.tensors

    company.publish(first)
    company.publish(company.part(0.99, 1).drop(OUTCOMES[kind]))
    if kind == "suppliers":
        assert company.run().outcome == "unchanged"

    company.publish(company.shuffled(company.part(0.6, 0.8)))
    result = company.run()
    assert result.outcome == "refused" and "chance" in result.reason and company.model is None

    company.publish(last := company.part(0.8, 0.99))
    result = company.run()
    assert result.outcome == "released" and "left out" in result.reason, result.reason
    assert company.model.card.rows <= len(first) + len(last) + len(company.part(0.99, 1))
    assert f"serving_{KINDS[kind].figure}" in result.entry.figures


def test_a_first_batch_of_shuffled_labels_is_refused(tmp_path):
    company = Company(tmp_path, "suppliers")
    company.publish(company.shuffled(company.rows))
    assert company.run().outcome == "refused"


def test_old_events_sent_again_with_other_suppliers_are_refused(tmp_path):
    company = Company(tmp_path, "suppliers")
    company.publish(company.rows)
    company.run()
    company.publish(company.shuffled(company.rows))
    result = company.run()
    assert result.outcome == "refused", result.reason


def test_older_history_that_arrives_later_is_learned(tmp_path):
    company = Company(tmp_path, "suppliers")
    company.publish(company.part(0.5, 1))
    company.run()
    company.publish(company.part(0, 0.5))
    result = company.run()
    assert (result.outcome, company.model and company.model.card.rows) == ("released", 300), result.reason


def test_a_model_from_files_gives_way_only_once_the_archive_holds_its_data(tmp_path):
    company = Company(tmp_path, "suppliers")
    model = KINDS["suppliers"].training.train({topics.EVENTS.name: company.rows}, company.log.settings)
    company.serve(RegistryEntry(card=model.card, decision="released", reason="from files"), model)
    company.publish(company.part(0.8, 1))
    result = company.run()
    assert result.outcome == "refused" and model.card.version in result.reason
    company.publish(company.part(0, 0.8))
    result = company.run()
    assert (result.outcome, company.model and company.model.card.rows) == ("released", 300), result.reason


def test_an_items_model_is_released_and_then_made_again_without_a_forgotten_buyer(tmp_path):
    log, task = Log(tmp_path, items={"encoder": planted.encoder()}), Retrain(kind="items")
    tables = catering.generate(400)
    for topic in KINDS["items"].learns_from:
        log.add(topic, tables[topic.name].to_dicts(), history=True)
    result, model = Retraining(log.settings, task, silent).run()
    assert result.outcome == "released", result.reason

    ModelFiles(log.settings).put(result.entry, model.to_bytes())
    leaver = tables[topics.ORDERS.name]["buyer_id"][0]
    note = Erasure(role="buyer", at=datetime.now(UTC), ids={hashed(leaver)}, ends={})
    log.archive.store.write(f"forgotten/buyer/{note.name}", note.model_dump_json().encode())
    task.serving, task.forgotten = model.card.version, 1
    result, again = Retraining(log.settings, task, silent).run()
    assert result.outcome == "released"
    assert [leaver.encode() in each.to_bytes() for each in (model, again)] == [True, False]


def test_training_goes_on_after_a_forget_has_taken_all_of_the_serving_models_data(tmp_path):
    company = Company(tmp_path, "suppliers")
    company.publish(gone := company.part(0, 0.5))
    assert company.run().outcome == "released"
    note = Erasure(role="purchaser", at=datetime.now(UTC), ids=set(map(hashed, gone["event_id"])), ends={})
    Store(company.log.settings).write(f"forgotten/purchaser/{note.name}", note.model_dump_json().encode())
    company.task.forgotten = 1
    assert company.run().outcome == "waiting"
    company.publish(company.part(0.5, 1))
    assert company.run().outcome == "released" and company.model.card.rows <= len(company.rows) - len(gone)
