from datetime import UTC, datetime

from purveyor.schemas.inputs import Supplier
from purveyor.streams.alerts.search import OpenAlerts
from purveyor.streams.alerts.snoozes import Notice
from purveyor.streams.state.redis import connect_redis
from tests.watching import alert, set_open


async def opened(settings, alerts):
    if alerts:
        set_open(settings, alerts)
    async with connect_redis(settings) as redis:
        return await OpenAlerts.read(redis, settings)


def skus(alerts, **options):
    return [one["sku"] for one in alerts.page({}, **options)]


async def test_the_most_urgent_runs_out_first_and_is_worth_most(settings):
    out = {"severity": "critical", "probability": 1, "out_of_stock": True}
    wanted = [
        alert("z-dear", runs_out_on="2026-03-01", value_at_risk=900, **out),
        alert("y-counted-earlier", as_of="2026-02-27T00:00:00Z", runs_out_on="2026-02-27", value_at_risk=5, **out),
        alert("x-unpriced", shortfall=40, **out),
        alert("w-critical-of-the-first-release", severity="critical"),
        alert("v-tomorrow", runs_out_on="2026-03-02", value_at_risk=1, severity="medium"),
        alert("u-of-the-first-release", days_of_cover=4.5),
        alert("t-next-week", runs_out_on="2026-03-08", value_at_risk=10_000),
        alert("s-unknown-demand", probability=0.9),
        alert("r-silent", stale=True, value_at_risk=10**6, **out),
    ]
    alerts = await opened(settings, wanted)
    assert skus(alerts) == [one["sku"] for one in wanted]
    assert skus(alerts, order="value", size=3) == ["r-silent", "t-next-week", "z-dear"]


async def test_search_ignores_accents_and_finds_names_and_suppliers(settings):
    alerts = await opened(
        settings,
        [
            alert("a", name="Crème brûlée", location="Łódź", supplier_id="s1"),
            alert("b", name="Strasse", location="DC 1", suppliers=[{"supplier_id": "s2"}]),
            alert("c", location="DC 12", reasons=["1 unit left"], supplier_id="s12"),
            alert("d", location="DC 2", reasons=["1 unit left"]),
        ],
    )
    directory = {"s1": Supplier(supplier_id="s1", name="Müller"), "s2": Supplier(supplier_id="s2", name="Ørsted")}
    found = {
        "creme BRULEE": "a",
        "cre\N{COMBINING GRAVE ACCENT}me lodz": "a",
        "straße": "b",
        "muller creme": "a",
        "orsted": "b",
        "s12": "c",
        " dc  1 ": "b",
        "dc unit": "cd",
        ".* (": "",
        " ": "abcd",
    }
    assert {text: "".join(sorted(skus(alerts.search(text, directory)))) for text in found} == found
    assert skus(alerts.where(location="DC 1")) == ["b"]
    assert skus(alerts.where(supplier_id="s1", location=None)) == ["a"]


async def test_a_snooze_hides_only_the_notice_that_it_was_set_on(settings):
    alerts = await opened(settings, [alert("same", notice=3), alert("worse", notice=4), alert("old")])
    snoozed = dict.fromkeys([Notice(":same", 3), Notice(":worse", 3), Notice(":old", 0)], datetime.now(UTC))
    assert skus(alerts.showing("active", snoozed)) == ["worse"]
    assert skus(alerts.showing("snoozed", snoozed)) == ["old", "same"]
    assert [one["sku"] for one in alerts.page(snoozed) if not one["snoozed_until"]] == ["worse"]


async def test_no_alerts_can_be_searched_too(settings):
    alerts = (await opened(settings, [])).search("bolt", {}).showing("snoozed", {})
    assert (alerts.page({}), alerts.value_at_risk(), alerts.commonest("location", 5)) == ([], None, [])
