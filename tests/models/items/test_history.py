from datetime import timedelta
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from purveyor.models.items.data import buyer_history
from purveyor.models.items.data.buyer_history import BuyerHistory, Listing, milliseconds, version_of
from purveyor.models.items.data.order_lines import LINE_SIZE, line, unpack
from purveyor.models.items.data.product_tree import Tree
from tests.models.items.planted import LATER, product

names, times = st.sampled_from("abcde"), st.integers(0, 8)


def told(quantities, day=None, order_id=None, place=0):
    lines = [{"item_id": item, "quantity": quantity} for item, quantity in quantities.items()]
    at = None if day is None else LATER + timedelta(days=day)
    return BuyerHistory.of_order({"order_id": order_id, "ordered_at": at, "lines": lines}, place)


def kept(*orders):
    purchases = BuyerHistory().merge(*orders).purchases()
    return {item: [quantity for _, _, quantity in unpack(lines)] for item, lines in purchases.items()}


def of_format_1(items, day):
    at = milliseconds(LATER + timedelta(days=day))
    return BuyerHistory.from_bytes(msgpack.encode([{item: [at] for item in items}, {}]))


quantities = st.dictionaries(names, st.sampled_from([-2, -1, 1, 2, 3]))
orders = st.builds(told, quantities, st.none() | times, st.none() | names, times)
orders |= st.builds(of_format_1, st.sets(names), times)
listings = st.builds(Listing, times, st.booleans(), times, st.builds(Tree, names))
messages = st.lists(
    orders | st.builds(BuyerHistory, st.just({}), st.dictionaries(names, listings, max_size=1)), max_size=15
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(messages, st.randoms(use_true_random=False))
def test_any_order_grouping_and_repetition_gives_one_bounded_history(sent, random):
    with patch.multiple(buyer_history, TIMES=2, LINES=4, PRODUCTS=2):
        expected = BuyerHistory().merge(*sent)
        parts = sent + random.choices(sent, k=len(sent))
        while len(parts) > 1:
            random.shuffle(parts)
            parts.append(BuyerHistory.from_bytes(parts.pop().merge(parts.pop()).to_bytes()))
        assert BuyerHistory().merge(*parts) == expected
    assert len(expected.products) <= 2
    for by_item in expected.ordered, expected.returned:
        assert sum(map(len, by_item.values())) <= 4 * LINE_SIZE
        assert all(len(lines) <= 2 * LINE_SIZE for lines in by_item.values())


@pytest.mark.parametrize(
    ("orders", "left"),
    [
        ([(0.5, 1, "x"), (0, 2, "y")], [0.5]),
        ([(500, 1, "x"), (-500, 2, "y")], []),
        ([(500, 1, "x"), (-500, 1, "x")], []),
        ([(12, 1, "x"), (-2, 2, "y")], [10]),
        ([(500, 1, "x"), (-500, 1, "y"), (50, 1, "z")], [50]),  # corrected within the day
        ([(500, 1, "x"), (50, 2, "y"), (-500, 3, "z")], [50]),
        ([(5, 1, "x"), (5, 2, "y"), (-7, 3, "z")], [3]),
        ([(5, 1, "x"), (5, 2, "y"), (-5, 3, "z"), (-5, 3, "z")], [5]),  # one return, sent twice
        ([(-5, 1, "x"), (5, 2, "y")], [5]),  # of a purchase from before the log
        ([(0.3, 1, "x"), (-0.1, 2, "y"), (-0.2, 3, "z")], []),
    ],
)
def test_a_return_undoes_what_it_sends_back(orders, left):
    assert kept(*(told({"a": units}, day, name) for units, day, name in orders)) == ({"a": left} if left else {})


@pytest.mark.parametrize("order_id", [None, "x"])
def test_an_undated_order_is_one_order_wherever_it_stands(order_id):
    first, again = (told({"a": 2}, None, order_id, place) for place in (0, 70))
    assert kept(first, again, told({"a": 3}, None, None, 71)) == {"a": [3, 2]}


def test_a_line_of_format_1_gains_its_quantity_when_its_order_comes_again():
    assert kept(of_format_1("a", 1), of_format_1("a", 2), told({"a": 4}, 2)) == {"a": [4, 0]}


def test_a_product_can_be_removed_and_listed_again_within_a_millisecond():
    first, again = (BuyerHistory.of_product(product("b", "soup"), version_of(5, offset)) for offset in (1, 3))
    removal = BuyerHistory.of_removal("soup", version_of(5, 2))
    assert removal.merge(first).listings() == []
    assert [listing.tree.name for listing in again.merge(removal, first).listings()] == ["soup"]


def test_both_stored_forms_open():
    products = {"p": Listing(7, False, 3, Tree("soup", (("veg", "a"),)))}
    stored_products = b"\x81\xa1p\x94\x07\xc2\x03\x92\xa4soup\x91\x92\xa3veg\xa1a"
    first = b"\x92\x81\xa1a\x92\x02\x01" + stored_products
    assert BuyerHistory.from_bytes(first) == BuyerHistory({"a": line(2, 0, 0) + line(1, 0, 0)}, products)
    lines = b"\x81\xa1a\xc4\x14" + bytes.fromhex("0000000000000002 00000009 3ff8000000000000")
    second = b"\x94\x02" + lines + stored_products + lines
    assert BuyerHistory.from_bytes(second) == BuyerHistory({"a": line(2, 9, 1.5)}, products, {"a": line(2, 9, 1.5)})
