"""`purveyor evaluate items`: the paper's metrics over the full catalogue, beside baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from purveyor.models import ranking_metrics
from purveyor.models.items import evaluation
from purveyor.models.items.data.catalogue import incidence
from purveyor.models.items.data.order_lines import order_count
from purveyor.models.items.data.order_log import Case
from purveyor.models.items.data.product_tree import Depth
from purveyor.models.items.data.questions import Lists, Question
from purveyor.models.items.features.ease import ACTIVE, ease
from purveyor.models.items.ranking.recommender import Recommender
from purveyor.models.items.training import ItemTraining
from purveyor.models.items.variant import ABLATIONS, Variant
from purveyor.models.kinds import Progress, silent
from purveyor.models.model_file import Recipe
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables

KS = (5, 10, 20, 50)
SPARSE = 2  # orders at most
EASE_PENALTIES = (1, 5, 25)


@dataclass(frozen=True)
class ItemComparisonLine:
    list: str
    group: str  # all, sparse or cold
    buyers: int
    model: str
    hr: dict[int, float]
    ndcg: dict[int, float]
    mrr: dict[int, float]


def compare(
    tables: Tables,
    settings: Settings,
    *,
    recipe: Recipe = "default",
    ablations: bool = False,
    depth: Depth = "name",
    progress: Progress = silent,
) -> list[ItemComparisonLine]:
    """Train on the earlier orders, and judge on the rest. `depth` is how much is told of a product before its order."""
    past, recent = evaluation.split(tables, settings)
    cases = [case.cut(depth) for case in evaluation.recent_cases(past, recent, settings)]
    questions = [Question(case.buyer, case.history, max(KS)) for case in cases]
    variant = Variant(settings.items.encoder, recipe)
    removals = ABLATIONS if ablations else {}

    def report(run: int, step: str, done: float) -> None:
        progress(step, (run + done) / (1 + len(removals)))

    training = ItemTraining(past, settings, variant, partial(report, 0))
    lines = list(_baselines(training, cases))
    model = training.run()
    models = {"GReS": replace(model, ranker={})}
    if recipe == "default":
        models = {"Blend without GReS": training.without_gres(), "Blend": model, **models}
    for name, each in models.items():
        lines += measure(name, Recommender(each).recommend(questions), cases)
    for run, (name, removal) in enumerate(removals.items(), 1):
        ablated = ItemTraining(past, settings, Variant(variant.encoder, recipe, **removal), partial(report, run))
        lines += measure(name, Recommender(ablated.run(blended=False)).recommend(questions), cases)
    return sorted(lines, key=lambda line: (line.list, ("all", "sparse", "cold").index(line.group)))


def measure(model: str, lists: Sequence[Lists], cases: Sequence[Case]) -> Iterator[ItemComparisonLine]:
    orders = np.array([order_count(b"".join(case.history.ordered.values())) for case in cases])
    groups = {"all": orders >= 0, "sparse": (orders > 0) & (orders <= SPARSE), "cold": orders == 0}
    for name, (found, wanted) in evaluation.outcomes(lists, cases, max(KS)).items():
        for group, members in groups.items():
            if (judged := members & (wanted > 0)).any():
                yield ItemComparisonLine(
                    name,
                    group,
                    int(judged.sum()),
                    model,
                    {k: float(ranking_metrics.hit_rate(found[judged], k).mean()) for k in KS},
                    {k: float(ranking_metrics.ndcg(found[judged], wanted[judged], k).mean()) for k in KS},
                    {k: float(ranking_metrics.mrr(found[judged], k).mean()) for k in KS},
                )


def _baselines(training: ItemTraining, cases: Sequence[Case]) -> Iterator[ItemComparisonLine]:
    """EASE is given the penalty that is best on these very cases. Popularity breaks its ties."""
    catalogue = training.catalogue
    ordered = incidence([history.purchases() for history in training.log.histories.values()], catalogue.row)
    popularity = ordered.sum(0) / ordered.nnz
    known = incidence([case.history.ordered for case in cases], catalogue.row)

    def lines(name: str, penalty: float | None) -> list[ItemComparisonLine]:
        weights = None if penalty is None else ease(ordered, penalty, ACTIVE)
        lists = []
        for row in range(len(cases)):
            own = known[[row]]
            scores = popularity if weights is None else (own @ weights).toarray()[0] + 1e-3 * popularity
            best = np.argsort(-scores)[: max(KS) + own.nnz]
            rankings = best[~np.isin(best, own.indices)], best
            lists.append(Lists(*([{"item_id": catalogue.ids[item]} for item in each[: max(KS)]] for each in rankings)))
        return list(measure(name, lists, cases))

    yield from lines("Popularity", None)
    yield from max((lines("EASE", penalty) for penalty in EASE_PENALTIES), key=lambda found: found[0].ndcg[10])
