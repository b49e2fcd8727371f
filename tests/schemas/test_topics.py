from hypothesis import given, settings
from hypothesis import strategies as st

from purveyor.schemas.decoding import Rejected, decode_key
from purveyor.schemas.topics import EVENTS, PRODUCTS, SUPPLIERS

ids = st.text("ab/%2F", min_size=1, max_size=6)


@settings(derandomize=True)
@given(ids, ids)
def test_a_key_gives_back_its_parts(buyer, product):
    fields = {"buyer_id": buyer, "product_id": product}
    assert decode_key(PRODUCTS, PRODUCTS.key_of(fields).encode()) == fields


def test_a_deletion_may_have_a_key_of_columns_and_needs_a_whole_key():
    assert decode_key(SUPPLIERS, b'{"Supplier_ID": 7}') == {"supplier_id": "7"}
    for key in None, b"", b"buyer-only", b"\xff/\xff":
        assert isinstance(decode_key(PRODUCTS, key), Rejected)


def test_an_outcome_in_a_lot_makes_its_event_history():
    def event(**lot):
        return EVENTS.message(event_id="e", purchaser_id="p", description="Salt", lots=[{"description": "Fine", **lot}])

    assert EVENTS.carries_outcome(event(winners=["s"])) and not EVENTS.carries_outcome(event(participants=[]))
