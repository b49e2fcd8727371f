"""One run's work: read the archive, train a candidate, put it to the gate, and train the model to release."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from purveyor.models import gate
from purveyor.models.backorder.labels import KNOWN_AT, SETTLED_AT, labelled
from purveyor.models.drift import with_profile
from purveyor.models.kinds import KINDS, NotEnoughData, Progress
from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers.data.history import outcomes
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.registry.files import ModelFiles, RegistryEntry
from purveyor.streams.store import Store
from purveyor.streams.trainer.run_log import Window
from purveyor.streams.trainer.tasks import Retrain, TaskResult, is_federated

_NEVER, _FOR_EVER = datetime(1900, 1, 1, tzinfo=UTC), datetime(2500, 1, 1, tzinfo=UTC)
_DIRECTORIES = {topic.name for topic in topics.INPUTS if topic.compacted}
_SAME_DATA = 0.8  # of a model's rows: with so many, the archive is taken to hold the files that it was trained from


@dataclass(frozen=True)
class Trial:
    """What to learn from and to judge on."""

    past: Tables
    recent: Tables
    fresh: bool  # whether the recent cases were all received after the serving model's data


@dataclass
class Retraining:
    settings: Settings
    task: Retrain
    progress: Progress
    tables: Tables = field(init=False)

    def __post_init__(self) -> None:
        self.kind, self.model_files = KINDS[self.task.kind], ModelFiles(self.settings)
        self.serving = self._serving()
        self.forgetting = self.serving is not None and self._predates_a_forget(self.serving[0])

    def run(self) -> tuple[TaskResult, ModelFile | None]:
        self.progress("Reading the archive", 0)
        self.tables = read_archive(self.settings, self.kind.learns_from, most_rows=self.settings.trainer.most_rows)
        digest, federated = self._digest(), is_federated(self.settings, self.kind.name)
        try:
            if self.forgetting and federated:
                self.serving = None  # only the federation can remake it, and what comes from there is always checked
            if self.forgetting and self.serving and self.serving[0].received_until and not self.task.by_hand:
                with suppress(NotEnoughData):
                    return self._unlearn(self.serving[0], self.serving[0].received_until)
                self.serving = None  # too little of its data is left for it to be remade, or to be a rival
            if digest == self.task.digest and not (self.task.by_hand or self.task.summoned or self.forgetting):
                return TaskResult(outcome="unchanged", reason="there is nothing new to learn from", digest=digest), None
            result, model = self._federate() if federated else self._compete()
        except NotEnoughData as error:
            return TaskResult(outcome="waiting", reason=str(error), digest=digest), None
        return result.model_copy(update={"digest": digest}), model

    def _unlearn(self, entry: RegistryEntry, until: datetime) -> tuple[TaskResult, ModelFile]:
        """The serving model's data has been through the gate already, so the rest of it need not be again."""
        tables = without(self.tables, [*self.task.suspect, (until, _FOR_EVER)])
        model = with_profile(self._train(tables, "", 0, 1), tables)
        reason = f"{entry.card.version} trained again, without what was forgotten"
        update = {"card": model.card, "decision": "released", "reason": reason, "forgotten": self.task.forgotten}
        return TaskResult(outcome="released", reason=reason, entry=entry.model_copy(update=update)), model

    def _federate(self) -> tuple[TaskResult, ModelFile | None]:
        """A federation's run is not repeated for a trial, so its model is judged on the rows that it held out."""
        from purveyor.streams.federation.acceptance import check
        from purveyor.streams.federation.party import train_together

        tables = without(self.tables, self.task.suspect)
        model, rows = train_together(tables, self.settings, progress=self.progress)
        verdict = check(model, self.serving and self.serving[1], rows, self.settings)
        update = {"received_until": self._received_until(), "forgotten": self.task.forgotten}
        entry = verdict.entry(model).model_copy(update=update)
        result = TaskResult(outcome=entry.decision, reason=entry.reason, entry=entry)
        return result, with_profile(model, tables) if verdict.passed else None

    def _compete(self) -> tuple[TaskResult, ModelFile | None]:
        trial, suspect = self._trial(), self.task.suspect
        model, ours, left_out = self._candidate(trial)
        self.progress("Judging the candidate", 0.5)
        rivals = [gate.Rival("plain", "the plain rule", self._judge(None, trial), serves=self.serving is None)]
        rivals = [*self._incumbent(trial, model), *rivals]
        chance = self._judge(model, trial, shuffled=True)
        verdict = gate.decide(self.kind.figure, ours, chance, rivals, self._usual_skill())
        if review := getattr(self.kind.evaluation, "review", None):
            verdict = review(verdict, model, rivals, trial.recent, self.settings)

        until, tables = self._received_until(), without(self.tables, left_out)
        if verdict.fault is None:
            suspect = left_out
            model = self._train(tables, "On everything: ", 0.55, 1)  # the latest outcomes are worth the most
            model = with_profile(model, tables)
        elif self._blames_data(verdict, ours, rivals) and (since := self._since()) and since < until:
            suspect = [*suspect, (since, until)]
        entry = RegistryEntry(
            card=model.card,
            decision="released" if verdict.fault is None else "refused",
            reason=verdict.reason + ("; data that was turned away before is left out" if left_out else ""),
            figures=verdict.figures,
            received_until=until,
            forgotten=self.task.forgotten,
        )
        result = TaskResult(outcome=entry.decision, reason=entry.reason, entry=entry, suspect=suspect)
        return result, model if verdict.fault is None else None

    def _trial(self) -> Trial:
        split, since = self.kind.evaluation.split, self._since()
        try:
            return Trial(*split(self.tables, self.settings, since), fresh=True)
        except NotEnoughData:
            if since is None or self._is_in_doubt():
                raise
        with suppress(NotEnoughData):  # what is new may be older history, or more about old events
            past, recent = split(without(self.tables, [(_NEVER, since)]), self.settings)
            old = without(self.tables, [(since, _FOR_EVER)])
            for name in old.keys() - _DIRECTORIES:
                past = {**past, name: pl.concat([old[name], past.get(name, old[name].clear())], how="diagonal")}
            return Trial(past, recent, fresh=True)
        # It is too little to judge on, or only a directory. The cases are then ones that were known before.
        past, recent = split(self.tables, self.settings)
        known = without(recent, [*self.task.suspect, (since, _FOR_EVER)])
        return Trial(past, known if self._rows(known) > self._rows(recent) / 2 else recent, fresh=False)

    def _candidate(self, trial: Trial) -> tuple[ModelFile, gate.Figures, list[Window]]:
        """Data that was once turned away is learned from only if the candidate does better with it than without."""
        choices = [self.task.suspect]
        if self.task.suspect:
            choices.append([])
        tried = []
        for number, left_out in enumerate(choices):
            start, end = (0.05 + 0.45 * step / len(choices) for step in (number, number + 1))
            try:
                model = self._train(without(trial.past, left_out), "Candidate: ", start, end)
            except NotEnoughData:
                if left_out is choices[-1]:
                    raise
            else:
                tried.append((model, self._judge(model, trial), left_out))
        if len(tried) == 2 and gate.is_better(tried[1][1], tried[0][1]):
            return tried[1]
        return tried[0]

    def _incumbent(self, trial: Trial, candidate: ModelFile) -> list[gate.Rival]:
        """The serving model or, where that would be unfair, one trained on the part of its data that the candidate had.

        It is unfair if the serving model has learned the recent cases, or rows that the candidate had to leave out
        because their outcomes overlap those cases.
        """
        if self.serving is None:
            return []
        entry, model = self.serving
        ours, theirs = candidate.card.data_until, model.card.data_until
        if entry.received_until is None:
            if self._holds_its_files(model, trial, candidate):
                return []
        elif not trial.fresh or (ours and theirs and ours < theirs):
            its_past = without(trial.past, [*self.task.suspect, (entry.received_until, _FOR_EVER)])
            if sum(map(len, its_past.values())) == sum(map(len, trial.past.values())):
                return []
            try:
                stand_in = self._train(its_past, "Stand-in for the serving model: ", 0.5, 0.55)
            except NotEnoughData:
                return []
            return [gate.Rival("serving", f"the data of {model.card.version}", self._judge(stand_in, trial), stand_in)]
        return [gate.Rival("serving", model.card.version, self._judge(model, trial), model)]

    def _holds_its_files(self, model: ModelFile, trial: Trial, candidate: ModelFile) -> bool:
        """Whether a model from files may have learned the recent cases, and has little else that the archive lacks."""
        main = self.kind.learns_from[0]
        first = table_of(main, trial.recent).select(pl.col(str(main.time)).min()).item()
        until = model.card.data_until
        later = first is not None and until is not None and first > until
        rows = candidate.card.rows + self._rows(trial.recent)
        return not later and rows >= _SAME_DATA * model.card.rows * (0.5 if self.forgetting else 1)

    def _blames_data(self, verdict: gate.Verdict, ours: gate.Figures, rivals: list[gate.Rival]) -> bool:
        """Whether the new data is at fault, and is to be left out of later models.

        Losing only to the plain rule does not show that, since the serving model lost too. Nor does losing to a
        model from files, which may have had more data.
        """
        from_archive = self.serving is not None and self.serving[0].received_until is not None
        lost = any(rival.label == "serving" and gate.is_better(rival.figures, ours) for rival in rivals)
        return verdict.fault == "senseless" or (verdict.fault == "worse" and from_archive and lost)

    def _train(self, tables: Tables, label: str, start: float, end: float) -> ModelFile:
        def progress(step: str, done: float) -> None:
            self.progress(label + step, start + (end - start) * done)

        return self.kind.training.train(tables, self.settings, recipe=self.task.recipe, progress=progress)

    def _judge(self, model: ModelFile | None, trial: Trial, *, shuffled: bool = False) -> gate.Figures:
        return self.kind.evaluation.judge(model, trial.past, trial.recent, self.settings, shuffled=shuffled)

    def _serving(self) -> tuple[RegistryEntry, ModelFile] | None:
        """None also where its file is lost or damaged, since then it is no rival."""
        if self.task.serving is None:
            return None
        try:
            kind, version = self.kind.name, self.task.serving
            return self.model_files.entry(kind, version), self.model_files.model(kind, version)
        except (FileNotFoundError, UserError):
            return None

    def _predates_a_forget(self, entry: RegistryEntry) -> bool:
        if entry.received_until:
            return entry.forgotten < self.task.forgotten
        notes = Erasures.read(Store(self.settings), self.kind.learns_from[0]).notes
        return any(note.at > entry.card.trained_at for note in notes)

    def _learned_until(self) -> datetime | None:
        return self.serving and (self.serving[0].received_until or self.serving[0].card.trained_at)

    def _since(self) -> datetime | None:
        """Cases received after this are new to the serving model, and have not been turned away."""
        until = self._learned_until()
        return until and max([until, *(end for _, end in self.task.suspect)])

    def _is_in_doubt(self) -> bool:
        """Whether the latest cases are ones that were turned away, so that only new ones can decide."""
        return self._since() != self._learned_until()

    def _usual_skill(self) -> float | None:
        figures, name = self.serving[0].figures if self.serving else {}, self.kind.figure
        return figures[name] - figures[f"chance_{name}"] if f"chance_{name}" in figures else None

    def _received_until(self) -> datetime:
        """A producer's clock may be far ahead."""
        now = datetime.now(UTC)
        latest = (
            table.select(pl.col(RECEIVED_AT).filter(pl.col(RECEIVED_AT) <= now).max()) for table in self.tables.values()
        )
        return max(filter(None, (time.item() for time in latest)), default=now)

    def _rows(self, tables: Tables) -> int:
        return len(table_of(self.kind.learns_from[0], tables))

    def _digest(self) -> str:
        """Of what can be learned from, in any order. Events and snapshots that await an outcome are no part of it."""
        tables = dict(self.tables)
        if self.kind.name == "backorder":
            tables = {"labelled": labelled(tables, self.settings.backorder, memory=False)}
        elif self.kind.name == "suppliers" and topics.EVENTS.name in tables:
            tables[topics.EVENTS.name] = tables[topics.EVENTS.name].join(outcomes(tables), on="event_id", how="semi")
        contents = (table.drop(RECEIVED_AT, KNOWN_AT, SETTLED_AT, strict=False) for table in tables.values())
        return topics.message_id(*(int(table.hash_rows().to_numpy().sum()) for table in contents if len(table)))


def without(tables: Tables, windows: Sequence[Window]) -> Tables:
    """Without the messages, other than directories, that were received in these windows."""
    kept = dict(tables)
    for name, table in tables.items():
        received = pl.coalesce(KNOWN_AT, RECEIVED_AT) if KNOWN_AT in table.columns else pl.col(RECEIVED_AT)
        if windows and name not in _DIRECTORIES and len(table):
            kept[name] = table.remove(pl.any_horizontal(received.is_between(*window, "right") for window in windows))
    return kept
