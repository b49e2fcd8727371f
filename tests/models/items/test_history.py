from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from purveyor.models.items.data import buyer_history
from purveyor.models.items.data.buyer_history import BuyerHistory, Listing, version_of
from purveyor.models.items.data.product_tree import Tree
from tests.models.items.planted import LATER, product

names, times = st.sampled_from("abcde"), st.integers(0, 8)
orders = st.builds(lambda items, at: BuyerHistory(dict.fromkeys(items, (at,))), st.sets(names), times)
listings = st.builds(Listing, times, st.booleans(), times, st.builds(Tree, names))
messages = st.lists(
    orders | st.builds(BuyerHistory, st.just({}), st.dictionaries(names, listings, max_size=1)), max_size=15
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(messages, st.randoms(use_true_random=False))
def test_any_order_grouping_and_repetition_gives_one_bounded_history(told, random):
    with patch.multiple(buyer_history, TIMES=2, LINES=4, PRODUCTS=2):
        expected = BuyerHistory().merge(*told)
        parts = told + random.choices(told, k=len(told))
        while len(parts) > 1:
            random.shuffle(parts)
            parts.append(BuyerHistory.from_bytes(parts.pop().merge(parts.pop()).to_bytes()))
        assert BuyerHistory().merge(*parts) == expected
    assert sum(map(len, expected.ordered.values())) <= 4
    assert len(expected.products) <= 2
    assert all(len(times) <= 2 for times in expected.ordered.values())


def test_returns_and_empty_lines_are_not_orders():
    lines = [{"item_id": item, "quantity": quantity} for item, quantity in {"a": 0.5, "b": 0, "c": -2}.items()]
    assert list(BuyerHistory.of_order({"ordered_at": LATER, "lines": lines}).ordered) == ["a"]


def test_a_product_can_be_removed_and_listed_again_within_a_millisecond():
    first, again = (BuyerHistory.of_product(product("b", "soup"), version_of(5, offset)) for offset in (1, 3))
    removal = BuyerHistory.of_removal("soup", version_of(5, 2))
    assert removal.merge(first).listings() == []
    assert [listing.tree.name for listing in again.merge(removal, first).listings()] == ["soup"]


def test_the_stored_form_of_this_release_still_opens():
    stored = b"\x92\x81\xa1a\x92\x02\x01\x81\xa1p\x94\x07\xc2\x03\x92\xa4soup\x91\x92\xa3veg\xa1a"
    listing = Listing(7, False, 3, Tree("soup", (("veg", "a"),)))
    assert BuyerHistory.from_bytes(stored) == BuyerHistory({"a": (2, 1)}, {"p": listing})
