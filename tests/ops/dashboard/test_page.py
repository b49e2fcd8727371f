import pytest
from selenium.webdriver.common.by import By

from purveyor.schemas import topics
from tests.ops.dashboard.browser import chromium
from tests.ops.status.planted import plant_model
from tests.running import Subscriber, running, send, wait_for
from tests.watching import link_of

TOKEN = "a-token-that-is-long-enough"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
VIEWS = "overview", "alerts", "shortlists", "recommendations", "models", "federation", "dead-letters"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


class Page:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self):
        return self.browser.execute_script("return document.body?.innerText ?? ''")

    def shows(self, *texts):
        wait_for(lambda: all(text in self.text() for text in texts), 60, self.text)

    def go(self, view, *texts):
        self.all(f"nav a[href^='#{view}']")[0].click()
        wait_for(lambda: self.all(f".view[data-key='{view}']") and "Loading" not in self.text())
        self.shows(*texts)

    def press(self, label):
        self.browser.find_element(By.XPATH, f"//button[text()='{label}']").click()


def test_a_planner_signs_in_and_works_through_every_view(settings, browser):
    page = Page(browser)
    with running(settings, "dashboard", "--set", f"web.token={TOKEN}") as dashboard:
        browser.get(link_of(dashboard))
        page.all("#token")[0].send_keys("wrong\n")
        page.shows("That is not the token")
        page.all("#token")[0].clear()
        page.all("#token")[0].send_keys(TOKEN + "\n")
        page.shows("No worker is running", "Nothing is at risk")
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
            page.shows("is snoozed until", "is snoozed")
            page.browser.execute_script("location.hash += '&order=newest'")
            page.all("select[name=shown] option[value=snoozed]")[0].click()
            page.shows("Snoozed until")
            page.press("Wake")
            page.shows("is no longer snoozed")

            page.go("dead-letters", "it is not JSON", MARKUP)
            page.press("Replay")
            page.shows("Replayed 1 letter.")
            Subscriber(settings, topics.DEAD_LETTERS).until(2)  # it is as bad as before

        plant_model(settings)
        page.go("models")
        page.press("Items")
        page.shows("v7", "0.625", "basket size", "a day has passed")

        phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        for view in VIEWS:
            page.go(view)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= phone["width"], view
        assert browser.get_log("browser") == []

        dashboard.terminate()
        assert dashboard.wait(30) == 0
        page.shows("No connection")
