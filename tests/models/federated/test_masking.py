from itertools import combinations

import numpy as np
import pytest

from purveyor.models.federated import shamir
from purveyor.models.federated.masking import Group, Masker, Unsafe, least_threshold, unmask


def dealt(count):
    maskers = {f"p{number}": Masker(f"p{number}") for number in range(count)}
    group = Group({name: masker.public_key for name, masker in maskers.items()}, least_threshold(count))
    return maskers, group, {name: masker.deal(group, b"first") for name, masker in maskers.items()}


def test_a_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    secret = shamir.new_secret()
    shares = dict(enumerate(shamir.split(secret, 6, 4), 1))
    for size in range(1, 7):
        assert {shamir.join(dict(some)) == secret for some in combinations(shares.items(), size)} == {size >= 4}


@pytest.mark.parametrize("seed", range(25))
def test_the_sum_is_exact_whoever_leaves_at_whichever_step(seed):
    rng = np.random.default_rng(seed)
    maskers, group, dealings = dealt(count := int(rng.integers(1, 13)))
    names = [str(name) for name in rng.permutation(list(maskers))]
    sizes = sorted(rng.integers(group.threshold, count + 1, 4), reverse=True)
    dealers, survivors, signers, holders = (names[:size] for size in sizes)
    dealings = {name: dealings[name] for name in dealers}
    vectors = {name: rng.integers(0, 2**32, 50, np.uint32) for name in survivors}
    masked = [maskers[name].mask(vectors[name], dealings, b"weights") for name in survivors]
    signatures = {name: maskers[name].confirm(survivors) for name in signers}
    revealed = {name: maskers[name].reveal(survivors, signatures) for name in holders}
    found = unmask(np.sum(masked, axis=0, dtype=np.uint32), group, dealings, b"weights", survivors, revealed)
    np.testing.assert_array_equal(found, np.sum(list(vectors.values()), axis=0, dtype=np.uint32))


def test_no_mask_is_used_twice_and_no_dealing_serves_another_sum():
    maskers, group, dealings = dealt(3)
    words, masker = np.zeros(4, np.uint32), maskers["p0"]
    masker.mask(words, dealings, b"")
    with pytest.raises(Unsafe, match="no shares"):
        masker.mask(words, dealings, b"")
    with pytest.raises(Unsafe, match="not dealt"):
        masker.mask(words, dealings | {"p0": masker.deal(group, b"second")}, b"")
    with pytest.raises(Unsafe, match="not dealt"):
        maskers["p1"].mask(words, dealings | {"p2": dealings["p0"][:32] + dealings["p2"][32:]}, b"")


def test_signatures_of_another_list_do_not_count():
    maskers, _, dealings = dealt(7)
    names = list(maskers)
    for masker in maskers.values():
        masker.mask(np.zeros(4, np.uint32), dealings, b"")
    signatures = {name: maskers[name].confirm(names[:6] if name < "p3" else names[1:]) for name in names}
    with pytest.raises(Unsafe, match="different things"):
        maskers["p1"].reveal(names[:6], signatures)
