"""Whether a candidate may serve, from its figure on each recent case beside those of its rivals and of chance.

Each comparison is a paired t-test on the differences, case by case.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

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

    for rival in rivals:
        lead = _Difference.of(ours, rival.figures)
        if lead.mean + lead.margin(SURE) < -TOLERANCE * rival.figures.mean():
            reason = f"{stated} is clearly worse than {rival.figures.mean():.3f} for {rival.name}"
            return Verdict("worse", reason, figures)
    others = ", ".join(f"{rival.figures.mean():.3f} for {rival.name}" for rival in rivals)
    return Verdict(None, f"{stated}, against {others} and {chance.mean():.3f} by chance", figures)
