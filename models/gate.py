"""Whether a candidate may serve, from its figure on each recent case beside those of its rivals and of chance.

Each comparison is a paired t-test on the differences, case by case.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from purveyor.models.model_file import ModelFile

Figures = NDArray[np.float64]

TOLERANCE = 0.01  # the share of a rival's figure that a candidate may always fall short by
SURE = 0.95
SURE_OF_SKILL = 0.99
USUAL_SKILL = 0.1  # above chance; assumed of a serving model that was never judged


@dataclass(frozen=True)
class Rival:
    label: str  # in the figures
    name: str  # in the reason
    figures: Figures
    model: ModelFile | None = None  # None is the plain rule
    serves: bool = False


@dataclass(frozen=True)
class Verdict:
    fault: Literal["senseless", "unclear", "worse"] | None  # None if it passed
    reason: str
    figures: dict[str, float]


@dataclass(frozen=True)
class _Difference:
    mean: float
    error: float
    cases: int

    @classmethod
    def of(cls, ours: Figures, theirs: Figures) -> Self:
        gaps = ours - theirs
        return cls(float(gaps.mean()), float(gaps.std(ddof=1)) / len(gaps) ** 0.5 if len(gaps) > 1 else 0, len(gaps))

    def margin(self, confidence: float) -> float:
        return self.error * float(stdtrit(self.cases - 1, confidence)) if self.cases > 1 else math.inf


def is_better(ours: Figures, theirs: Figures, confidence: float = SURE) -> bool:
    lead = _Difference.of(ours, theirs)
    return lead.mean > lead.margin(confidence)


def decide(figure: str, ours: Figures, chance: Figures, rivals: list[Rival], usual_skill: float | None) -> Verdict:
    """`usual_skill` is how far above chance the serving model was when it was judged, if that is known."""
    if not np.isfinite(ours).all():
        return Verdict("unclear", f"its {figure} is not a number", {})
    means = {"": ours, **{f"{rival.label}_": rival.figures for rival in rivals}, "chance_": chance}
    figures = {label + figure: float(values.mean()) for label, values in means.items()}
    stated = f"{figure} {ours.mean():.3f}"

    # On shuffled outcomes every model scores what chance does, so none is worse than another.
    if not is_better(ours, chance, SURE_OF_SKILL):
        skill = _Difference.of(ours, chance)
        at_best = skill.mean + skill.margin(SURE)
        senseless = at_best < (USUAL_SKILL if usual_skill is None else usual_skill)
        why = "the recent outcomes do not follow from their inputs" if senseless else "more outcomes are needed to tell"
        reason = f"{stated} is not clearly better than chance ({chance.mean():.3f}): {why}"
        return Verdict("senseless" if senseless else "unclear", reason, figures)

    if loss := _loss(stated, ours, rivals):
        return Verdict("worse", loss, figures)
    return Verdict(None, f"{stated}, against {_listed(rivals)} and {chance.mean():.3f} by chance", figures)


def also(verdict: Verdict, figure: str, ours: Figures, rivals: list[Rival]) -> Verdict:
    """Hold a candidate that has passed to one more figure."""
    means = {figure: ours, **{f"{rival.label}_{figure}": rival.figures for rival in rivals}}
    figures = verdict.figures | {name: float(values.mean()) for name, values in means.items()}
    stated = f"{figure} {ours.mean():.3f}"
    if loss := _loss(stated, ours, rivals):
        return Verdict("unclear", loss, figures)  # it ranks well, so its data is not to blame
    return Verdict(None, f"{verdict.reason}; {stated}" + f", against {_listed(rivals)}" * bool(rivals), figures)


def _loss(stated: str, ours: Figures, rivals: list[Rival]) -> str | None:
    """To replace an older model, it must not be clearly worse. The rule never ages, so that must be matched."""
    for rival in rivals:
        lead, theirs = _Difference.of(ours, rival.figures), rival.figures.mean()
        if lead.mean + lead.margin(SURE) < -TOLERANCE * theirs:
            return f"{stated} is clearly worse than {theirs:.3f} for {rival.name}"
        if rival.serves and rival.model is None and lead.mean < 0:
            return f"{stated} is lower than {theirs:.3f} for {rival.name}"
    return None


def _listed(rivals: list[Rival]) -> str:
    return ", ".join(f"{rival.figures.mean():.3f} for {rival.name}" for rival in rivals)
