"""The coordinator's side of a run: it sets each round's task, and folds the parties' sums into the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from purveyor.models.backorder import noisy_counts, paper, validation
from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.features import GRID, NAMES
from purveyor.models.backorder.party import EASY, POSITIVE_WEIGHT
from purveyor.models.backorder.snapshots import AT, Floats
from purveyor.models.federated import aggregation, perceptron
from purveyor.models.federated.optimisers import adam, muon
from purveyor.models.federated.rounds import Task, Tensors, Update
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import Card, ModelFile, Recipe
from purveyor.schemas.federation import Plan, Reason
from purveyor.schemas.settings import Settings

HIDDEN = (96, 48)
PRIVATE_HIDDEN = (32,)  # every weight gets noise
ROUNDS = 150
RATE = 0.02
MOMENTUM = 0.8
DECAY = 1.0  # with 1,500 rows of the rarer outcome; it grows as they get fewer
# The rows of one item's series are alike, and say less than their number, so the hidden layers decay this many times as
# much. With under SERIES_ROWS of the rarer outcome the factor is less, or nothing would be learned.
SERIES_DECAY, SERIES_ROWS = 8, 1000
BATCH = 4000  # rows drawn in a round, by all parties together
VETTED = 3  # the first rounds, in which honest gradients agree however the parties' data differ
FEWEST = 20  # training rows of each outcome


def plan(settings: Settings, recipe: Recipe = "default", *, private: bool = False) -> Plan:
    hidden, rounds = (
        (paper.HIDDEN[settings.backorder.paper_network], paper.ROUNDS) if recipe == "paper" else (HIDDEN, ROUNDS)
    )
    federation = settings.federation
    if private := private and recipe == "default":
        hidden = PRIVATE_HIDDEN
    rounds = federation.rounds or rounds
    return Plan(recipe=recipe, hidden=hidden, rounds=rounds, aggregation=federation.aggregation, private=private)


def contributors(model: ModelFile) -> list[str]:
    """The parties whose updates a model has learned from. Its card also has the number of rounds for each."""
    named = model.card.settings.get("contributors")
    return list(named) if isinstance(named, dict) else []


def _check_enough(histograms: Floats) -> None:
    """Of [parties, outcomes, NAMES, GRID] counts, as they were sent."""
    negatives, positives = histograms[:, :, AT["national_inv"]].sum(axis=(0, 2))
    if min(negatives, positives) < FEWEST:
        raise NotEnoughData(
            f"Training needs {FEWEST} snapshots that went on backorder and {FEWEST} that did not, besides those"
            f" held out; there are {positives:.0f} and {negatives:.0f}. Give went_on_backorder, backorder-outcomes,"
            " or several weeks of each item's snapshots with as_of."
        )


@dataclass
class Coordinator:
    """Its fields are all of its state, so that a run can be saved and resumed."""

    plan: Plan
    round: int = 0
    public: Tensors = field(default_factory=dict)  # sent to the parties
    private: Tensors = field(default_factory=dict)
    opposed: list[str] = field(default_factory=list)  # parties whose updates are left out for the rest of the run
    contributions: dict[str, int] = field(default_factory=dict)  # the rounds in which each party's update was used

    @property
    def task(self) -> Task:
        return Task(self.plan, self.round, self.public)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of this round's updates."""
        if self.task.stage == "train":
            return self.public["weights"].shape
        *outer, bins = (2, len(NAMES), len(GRID)) if self.task.stage == "survey" else validation.SHAPE
        return *outer, bins // noisy_counts.MERGED if self.plan.private else bins

    def fault(self, update: Update) -> Reason | None:
        """Why the update cannot be used in this round, if it cannot."""
        if not np.isfinite(update.values).all():
            return "non-finite"
        are_exact_counts = self.task.stage != "train" and not self.plan.private
        return "misshapen" if are_exact_counts and update.values.min() < 0 else None

    def advance(self, updates: Mapping[str, Update]) -> None:
        """Close the round with these updates, by party, checking each against the others."""
        names = self._trusted(updates)
        self._close([updates[name] for name in names], names)

    def advance_by_sum(self, total: Update, names: Iterable[str]) -> None:
        """Close the round with the sum of these parties' updates."""
        self._close([total], names)

    def _close(self, updates: list[Update], names: Iterable[str]) -> None:
        for name in names:
            self.contributions[name] = self.contributions.get(name, 0) + 1
        values = np.stack([update.values for update in updates]).astype(np.float32)
        rows = np.array([update.rows for update in updates], np.float64)
        if self.task.stage != "train":
            values = np.stack([self._counts(each) for each in values])
        if self.task.stage == "survey":
            _check_enough(values)
            self._begin(aggregation.pool(values))
        elif self.task.stage == "validate":
            self.private |= {"counts": aggregation.pool(values), "validated": rows.sum(keepdims=True)}
        elif self.plan.recipe == "paper":
            self.public["weights"] = self.public["weights"] + aggregation.combine(values, rows, self.plan.aggregation)
        else:
            self._descend(aggregation.combine(values, rows, self.plan.aggregation))
        self.round += 1

    def _counts(self, values: Floats) -> Floats:
        """Without what noise, or a dishonest party in a sum, has made of the empty bins."""
        if not self.plan.private:
            return values.clip(min=0)
        return noisy_counts.of_survey(values) if self.task.stage == "survey" else noisy_counts.of_validation(values)

    def model(self) -> ModelFile:
        """The result, once the stage is "done"."""
        counts = self.private["counts"]
        if not counts.sum():
            raise NotEnoughData("No rows were held out to set the alert threshold on. Give more labelled snapshots.")
        line = validation.calibration(counts)
        tensors = {name: tensor for name, tensor in self.public.items() if name not in ("sampling", "rows")}
        parties = {"parties": len(self.contributions), "contributors": dict(sorted(self.contributions.items()))}
        card = Card(
            kind="backorder",
            recipe=self.plan.recipe,
            rows=int(max(self.public["rows"][0], self.private["validated"][0]) + counts.sum()),
            metrics=validation.figures(counts, line),
            settings=self.plan.model_dump(mode="json") | parties,
        )
        return ModelFile(
            card, tensors | {"calibration": line, "threshold": np.array([validation.threshold(counts, line)])}
        )

    def _trusted(self, updates: Mapping[str, Update]) -> list[str]:
        """Inputs are centred between the two outcomes, so at first every row pulls the first matrix the same way."""
        names = sorted(updates)
        if self.task.stage == "train" and self.round <= VETTED and self.plan.recipe == "default":
            first_matrix = self.public["sizes"][:2].prod()
            against = aggregation.opposed(np.stack([updates[name].values[:first_matrix] for name in names]))
            self.opposed = sorted({*self.opposed, *compress(names, against)})
        # A quorum so small that it is all opposed parties has nothing else to go on.
        return [name for name in names if name not in self.opposed] or names

    def _begin(self, histograms: validation.Counts) -> None:
        """Set the encoding and the first weights from [outcomes, NAMES, GRID] counts."""
        negatives, positives = totals = histograms[:, AT["national_inv"]].sum(axis=1)
        # Each outcome gets half of the say, so that knots are dense where backorders are.
        shares = (histograms / totals[:, None, None]).mean(axis=0).astype(np.float32)
        encoding = paper.min_max(shares) if self.plan.recipe == "paper" else Encoding.from_shares(shares)
        sizes = np.array([len(encoding.source), *self.plan.hidden, 1])
        weights = perceptron.glorot(sizes, np.random.default_rng(0))
        if self.plan.recipe == "default":
            weights *= 0.5
            weights[-1] = np.log(POSITIVE_WEIGHT * positives / negatives)
        errors = 1.6 * POSITIVE_WEIGHT * totals.min() + EASY * totals.sum()  # about what the rows' errors add up to
        sampling = np.array([max(BATCH, min(2 * positives, 4 * BATCH)) / errors], np.float32)
        self.public = vars(encoding) | {"sizes": sizes, "weights": weights, "sampling": sampling}
        self.public["rows"] = totals.sum(keepdims=True)
        series = min(1, shares[NAMES.index("days_between")].sum()) * min(1, totals.min() / SERIES_ROWS)
        decay = DECAY * (1500 / totals.min()) ** 0.25 * np.array([1 + (SERIES_DECAY - 1) * series, 1])
        self.private = {
            "moments": np.zeros((2, len(weights)), np.float32),
            "decay": decay / (2 if self.plan.private else 1),
        }

    def _descend(self, gradient: Floats) -> None:
        """One step: Muon for the hidden matrices, and Adam for the biases and the last layer."""
        weights, moments, sizes = self.public["weights"].copy(), self.private["moments"], self.public["sizes"]
        step = adam(gradient, moments, self.round, (MOMENTUM, 0.95))
        ahead = MOMENTUM * moments[0] + (1 - MOMENTUM) * gradient
        for depth, ((matrix, _), (change, _), (momentum, _)) in enumerate(
            zip(*(perceptron.layers(vector, sizes) for vector in (weights, step, ahead)), strict=True)
        ):
            if depth < len(self.plan.hidden):
                change[:] = muon(momentum)
            change += float(self.private["decay"][int(depth == len(self.plan.hidden))]) * matrix
        remaining = 1 - (self.round - 1) / self.plan.rounds
        weights -= RATE * min(1, self.round / 5) * min(1, remaining / 0.7) * step
        if self.round == self.plan.rounds:
            weights[-1] -= np.log(POSITIVE_WEIGHT)
        self.public["weights"] = weights
