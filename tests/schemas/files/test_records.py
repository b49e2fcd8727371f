from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from purveyor.schemas import limits
from purveyor.schemas.files.fields import row_fields
from purveyor.schemas.files.records import map_records
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import EVENTS, INPUTS, ORDERS, SNAPSHOTS

quick = settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
IDS = st.sampled_from(["", "a", " a", "007", 7, 1.5, True, "é/%", "x" * (limits.ID_LENGTH + 1), [], {"a": 1}, None])
NUMBERS = st.sampled_from([0, -1, 2.5, 1.234, "3", "-0.25", 1e15, 2e15, 10**30, float("inf"), "x", [], None])
TIMES = st.sampled_from(["2026-03-01", "2026-03-01T10:00:00.5+02:00", "1970-01-01", "soon", 1774022400, [], None])
FLAGS = st.sampled_from([True, False, "Yes", "no", 0, 1, 2, "maybe", None])
LINES = st.lists(st.fixed_dictionaries({"item_id": IDS}, optional={"quantity": NUMBERS}), max_size=2)
SHAPES = {
    SNAPSHOTS: {"location": IDS, "national_inv": NUMBERS, "lead_time": NUMBERS, "as_of": TIMES, "rev_stop": FLAGS},
    ORDERS: {"buyer_id": IDS, "lines": LINES, "k": NUMBERS, "ordered_at": TIMES},
    EVENTS: {"description": IDS.filter(lambda one: one != []), "winners": st.lists(IDS, max_size=2), "value": NUMBERS},
}
VALID = {"sku": "s", "national_inv": 1, "buyer_id": "b", "lines": [{"item_id": "i"}]}
VALID |= {"event_id": "e", "purchaser_id": "p", "description": "d"}
ANYTHING = st.recursive(
    IDS | NUMBERS | TIMES | st.floats() | st.text("0123456789.,-/: e+\x1e[TZ", max_size=12) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "item_id", "regions"]), inner),
    max_leaves=4,
)


@quick
@given(st.data())
def test_columns_are_held_to_the_same_rules_as_messages(data):
    topic = data.draw(st.sampled_from(list(SHAPES)))
    changes = data.draw(st.lists(st.fixed_dictionaries({}, optional=SHAPES[topic]), max_size=5))
    records = [VALID | change for change in changes]
    for record, result in zip(records, map_records(topic, Mapping(), records), strict=True):
        try:
            expected = topic.message.model_validate(record)
        except ValidationError:
            assert isinstance(result, ValueError)
        else:
            assert topic.message.model_validate(result) == expected


@quick
@given(st.data())
def test_any_json_gets_a_result_that_its_batch_does_not_change(data):
    topic = data.draw(st.sampled_from(INPUTS))
    names = st.sampled_from([*row_fields(topic), "parts"])
    records = [VALID | own for own in data.draw(st.lists(st.dictionaries(names, ANYTHING, max_size=3), max_size=3))]
    mapping = Mapping(columns={"item_id": "parts.id"} if topic is ORDERS else {}, missing=["7"])

    def results(batch):
        return [isinstance(one, ValueError) or one for one in map_records(topic, mapping, batch)]

    assert results(records) == [results([record])[0] for record in records]


def test_nested_fields_and_lists():
    mapping = Mapping(
        columns={"buyer_id": "customer.id", "item_id": "Line Items.sku", "quantity": "Line Items.qty"},
        drop={"test": True},
    )
    order = {"customer": {"id": 5}, "line_items": [{"sku": "a", "qty": 2}, {"sku": "b"}]}
    half_bad = order | {"line_items": [{"sku": "a"}, {"qty": 1}]}
    whole, dropped, bad, no_object = map_records(ORDERS, mapping, [order, order | {"test": True}, half_bad, 3])
    assert whole == {"buyer_id": "5", "lines": [{"item_id": "a", "quantity": 2}, {"item_id": "b", "quantity": 1}]}
    assert (dropped, str(bad), str(no_object)) == (None, "item_id: is missing", "it is not a JSON object")


def test_one_message_does_not_settle_anothers_date():
    records = [VALID | {"as_of": text} for text in ("03/04/2026", "13/04/2026")]
    ambiguous, plain = map_records(SNAPSHOTS, Mapping(), records)
    assert "date_order" in str(ambiguous)
    assert plain["as_of"].day == 13


def test_a_message_with_one_bid_joins_it_to_its_lists():
    event = {"event_id": "e", "purchaser_id": "p", "description": "d"}
    bid = event | {"supplier_name": "Acme Ltd", "awarded": True, "participants": ["x"]}
    one, plain = map_records(EVENTS, Mapping(), [bid, event])
    assert (one["participants"], one["winners"], plain) == (["x", "ACMELTD"], ["ACMELTD"], event)
    assert one["supplier_names"] == [{"supplier_id": "ACMELTD", "name": "Acme Ltd"}]
