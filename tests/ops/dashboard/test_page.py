from urllib.parse import quote

import pytest

from purveyor.schemas import topics
from tests.ops.dashboard.browser import Page, chromium
from tests.ops.dashboard.proxy import behind_tls
from tests.ops.status.planted import plant_model, plant_troubles
from tests.running import Subscriber, running, send
from tests.watching import link_of

TOKEN = "a-token-that-is-long-enough"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
VIEWS = "overview", "alerts", "shortlists", "recommendations", "models", "federation", "dead-letters"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def test_an_operator_signs_in_behind_tls_and_works_through_every_view(settings, browser):
    page = Page(browser)
    with (
        running(settings, "dashboard", "--set", f"web.token={TOKEN}") as dashboard,
        behind_tls(link_of(dashboard)) as link,
    ):
        browser.get(link)
        page.all("#token")[0].send_keys("wrong\n")
        page.shows("That is not the token")
        page.all("#token")[0].clear()
        page.all("#token")[0].send_keys(TOKEN + "\n")
        page.shows("No worker is running", "Nothing is at risk")
        assert [cookie["secure"] for cookie in browser.get_cookies()] == [True]
        page.press("Sign out")
        page.shows("Access token")
        page.all("#token")[0].send_keys(TOKEN + "\n")
        page.shows("Nothing is at risk")
        browser.get_log("browser")  # the refusals so far
        for view, text in ("shortlists", "No shortlists yet"), ("models", "No model yet"), ("federation", "No rounds"):
            page.go(view, text)

        send(settings, topics.SUPPLIERS, [{"supplier_id": "s1", "name": f"Supplier {MARKUP}"}])
        send(settings, topics.ITEMS, [{"item_id": "i1", "name": f"Item {MARKUP}", "category": "c"}])
        send(settings, topics.EVENTS, [{"event_id": "e0", "purchaser_id": "p", "description": "x", "winners": ["s1"]}])
        order = {"buyer_id": "b1", "ordered_at": "2026-03-01", "lines": [{"item_id": "i1", "quantity": 1}]}
        send(settings, topics.ORDERS, [order])
        empty = {"national_inv": 0, "sales_1_month": 90, "lead_time": 4}
        skus = [MARKUP, *(f"nut-{n:02}" for n in range(60))]
        send(settings, topics.SNAPSHOTS, [*({"sku": sku} | empty for sku in skus), MARKUP.encode()])
        send(settings, topics.SNAPSHOTS, [b"x" * 2000 + b" needle", b"hay"], key="the-key")
        page.go("overview", "No answers lately", "No alert yet")
        with running(settings):
            page.go("overview", "Running", "1 worker", "All caught up")
            assert any("L" in path.get_attribute("d") for path in page.all("svg[aria-label=Lag] path"))
            send(settings, topics.EVENTS, [{"event_id": "e1", "purchaser_id": "p", "description": f"Event {MARKUP}"}])
            page.go("shortlists", f"Event {MARKUP}", f"Supplier {MARKUP}")
            page.all("input[type=search]")[0].send_keys("nothing like it")
            page.shows("No tender matches")
            page.press("Try a tender")
            page.all("textarea")[0].send_keys(f"Typed {MARKUP}")
            page.press("Rank suppliers")
            page.shows("A trial", f"Typed {MARKUP}", f"Supplier {MARKUP}")
            page.go("recommendations", f"Item {MARKUP}")

            page.go("alerts", "1\N{EN DASH}50 of 61")
            page.press("Next")
            page.shows("51\N{EN DASH}61 of 61")
            search = page.all("input[type=search]")[0]
            search.send_keys("<IMG")
            page.shows("1 of 1", MARKUP)
            assert browser.switch_to.active_element == search and not page.all("main img")
            page.press("Snooze")
            page.press("1 day")
            page.shows("is snoozed until")
            page.choose("shown", "snoozed")
            page.shows("Snoozed until")
            page.press("Wake")
            page.shows("is no longer snoozed")
            page.open("#item?sku=" + quote(MARKUP), MARKUP, "Free stock")
            assert not page.all("main img")

            page.go("dead-letters", "it is not JSON", MARKUP, "key the-key", "Replay all 3")
            page.all("input[type=search]")[0].send_keys("NEEDLE")
            page.shows("Replay 1")
            page.all("button.preview")[0].click()
            page.shows("x needle")
            browser.refresh()
            page.shows("x needle")
            page.press("Replay 1")
            page.shows("Replay 1 letter with")
            page.all("dialog button")[0].click()
            page.shows("Replayed 1 letter.")
            Subscriber(settings, topics.DEAD_LETTERS).until(4)  # it is as bad as before
            page.open("#dead-letters?search=hay", "Dismiss 1")
            page.press("Dismiss")
            page.shows("Dismissed 1 letter.")
            page.open("#dead-letters", "Replay all 2")

        plant_model(settings)
        page.go("models")
        page.press("Items")
        page.shows("v7", "0.625", "basket size", "a day has passed")
        browser.refresh()
        page.shows("v7")
        plant_troubles(settings)
        page.shows("Interrupted", "Rolled back", "Held by rollback")
        page.shows("The shadow is better", "10 of 40 answers would change", "0.750, against 0.500")
        page.press("Suppliers")
        page.shows("No model yet", "Only 12 events have winners")

        phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        for view in VIEWS:
            page.go(view)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= phone["width"], view
        page.open("#item?sku=nut-01", "Free stock")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= phone["width"]
        assert browser.get_log("browser") == []

        dashboard.terminate()
        assert dashboard.wait(30) == 0
        page.shows("No connection")
