import numpy as np

from purveyor.models.gate import Rival, decide


def verdict(ours, serving, chance, cases, seed=0):
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(0, 0.1, cases)
    ours, serving, chance = (mean + difficulty + rng.normal(0, 0.1, cases) for mean in (ours, serving, chance))
    return decide("ndcg10", ours, chance, [Rival("serving", "v1", serving)], usual_skill=0.3)


def test_a_small_loss_is_clear_only_on_many_cases():
    assert verdict(0.57, 0.6, 0.2, 20).fault is None
    worse = verdict(0.57, 0.6, 0.2, 2000)
    assert worse.fault == "worse" and "v1" in worse.reason
    assert list(worse.figures) == ["ndcg10", "serving_ndcg10", "chance_ndcg10"]


def test_a_trifling_loss_passes_however_many_cases_there_are():
    assert verdict(0.597, 0.6, 0.2, 200_000).fault is None


def test_equal_models_mostly_pass_and_chance_hardly_ever_does():
    for cases in 10, 500:
        assert sum(verdict(0.6, 0.6, 0.2, cases, seed).fault is None for seed in range(300)) > 280
        assert sum(verdict(0.2, 0.2, 0.2, cases, seed).fault is None for seed in range(300)) < 9


def test_too_few_cases_are_not_held_against_the_data():
    assert verdict(0.2, 0.2, 0.2, 500).fault == "senseless"
    assert verdict(0.6, 0.6, 0.2, 1).fault == "unclear"


def test_a_figure_that_is_no_number_fails():
    assert verdict(np.nan, 0.6, 0.2, 50).fault
