"""A planner's morning, in a browser, with a real worker, dashboard and webhook."""

import json
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from openpyxl import load_workbook
from selenium.webdriver import ActionChains

from purveyor.schemas import topics
from tests.ops.dashboard.browser import Page, chromium
from tests.running import running, send, wait_for
from tests.watching import link_of

TODAY = datetime.now(UTC).date()
ROWS = "table.alerts td.lead a"
CREAM, BOLT, NUT, GLUE = "Crème fraîche", "Bolt", "Nut", "Glue"
ITEMS = {  # name, location, supplier, price, and today's stock, which falls by 10 a day
    "cream": (CREAM, "DC 1", "s1", 3, 45),
    "bolt": (BOLT, "DC 12", "s2", 1, 0),
    "nut": (NUT, "DC 2", "s2", 9, 0),
    "glue": (GLUE, "DC 1", "s1", 5, 900),
}


@pytest.fixture
def hook():
    """The SKU and change of each alert that it is sent."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            server.taken += [(alert["sku"], alert["change"]) for alert in alerts]
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.taken = []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def snapshot(sku, stock, days_ago=0):
    return {"sku": sku, "location": ITEMS[sku][1], "national_inv": stock, "as_of": str(TODAY - timedelta(days_ago))}


def shown(day):
    return f"{day:%b} {day.day}"


def publish(settings):
    send(settings, topics.SUPPLIERS, [{"supplier_id": "s1", "name": "Müller"}])
    for sku, (name, _, supplier, price, _) in ITEMS.items():
        terms = {"supplier_id": supplier, "unit_price": price, "unit_cost": price / 2, "lead_time": 2}
        send(settings, topics.ITEMS, [{"item_id": sku, "name": name, "category": "c", **terms}])
    due = {"location": "DC 1", "due_at": str(TODAY + timedelta(9))}
    send(settings, topics.PURCHASE_ORDERS, [{"order_id": "PO-7", "sku": "cream", "quantity": 30, **due}])
    counts = [snapshot(sku, of[-1] + 10 * ago, ago) for sku, of in ITEMS.items() for ago in range(6, 0, -1)]
    send(settings, topics.SNAPSHOTS, counts, headers={topics.HISTORY_HEADER: b"1"})
    send(settings, topics.SNAPSHOTS, [snapshot(sku, of[-1]) for sku, of in ITEMS.items()])


def skus_in(path):
    wait_for(path.exists)
    head, *rows = load_workbook(path).worksheets[0].values
    return [sku for row in rows if (sku := row[[name.lower() for name in head].index("sku")])]


def finds_and_exports(page, downloads):
    page.open("#alerts")
    page.lists(ROWS, NUT, BOLT, CREAM)
    page.shows(f"counted {shown(TODAY)}", shown(TODAY + timedelta(4)), "Expedite PO-7")

    page.choose("location", "DC 1")
    page.lists(ROWS, CREAM)
    page.browser.refresh()
    page.lists(ROWS, CREAM)
    page.browser.back()
    page.lists(ROWS, NUT, BOLT, CREAM)
    assert page.all("select[name=location]")[0].get_property("value") == ""

    page.choose("supplier", "s2")
    page.lists(ROWS, NUT, BOLT)
    page.press("Export this list")
    assert skus_in(downloads / "alerts.xlsx") == ["nut", "bolt"]
    page.press("Buy list")
    assert sorted(skus_in(downloads / "buy-list.xlsx")) == ["bolt", "cream", "nut"]

    page.choose("supplier", "")
    page.all("input[type=search]")[0].send_keys("creme muller")
    page.lists(ROWS, CREAM)


def reads_an_item(page):
    page.all(ROWS)[0].click()
    page.shows("Projected", "Expedite PO-7", "from Müller", shown(TODAY + timedelta(9)), "Opened")
    stock, runs_out, *_ = page.texts(".tile strong")
    assert (stock, runs_out.partition(",")[0]) == ("45", shown(TODAY + timedelta(4)))  # the year may follow
    counted, projected = (path.get_attribute("d") for path in page.all("svg.plot path"))
    assert counted.count("L") == 6 and projected.count("L") >= 3

    page.open("#alerts?search=glue", "No alert matches")
    page.all(".empty a")[0].click()
    page.shows("Choose a location")
    page.all(".places a")[0].click()
    page.shows(GLUE, "No alert", "900")


def snoozes_and_wakes(page):
    for sku, field, typed in ("cream", "date", "03012099"), ("bolt", "number", "11"), ("nut", "number", "0.5"):
        page.open(f"#alerts?search={sku}", "1 of 1")
        page.press("Snooze")
        page.all(f"dialog input[type={field}]")[0].send_keys(typed + "\n")
        page.shows(f"{ITEMS[sku][0]} at {ITEMS[sku][1]} is snoozed until")
        page.point_away()
        page.shows("The only match is snoozed")
    page.open("#overview", "3 alerts still open, but snoozed")
    assert "Nothing is at risk" not in page.text()

    page.open("#alerts?shown=snoozed", "Snoozed until Mar 1, 2099")
    page.lists(ROWS, NUT, BOLT, CREAM)
    wake = page.button("Wake")
    page.browser.set_network_conditions(latency=300, throughput=10**7)
    ActionChains(page.browser, duration=0).double_click(wake).perform()
    assert wake.get_attribute("aria-busy") and "Working" in page.text()
    page.browser.delete_network_conditions()
    page.shows("Nut at DC 2 is no longer snoozed", "2 of 2")
    time.sleep(0.5)  # so that the next click is no part of the double click
    ActionChains(page.browser, duration=0).click().perform()
    page.lists(ROWS, NUT, BOLT, CREAM)
    page.point_away()
    page.lists(ROWS, BOLT, CREAM)


def test_from_an_alert_to_a_buy_list(settings, hook, tmp_path):
    to_hook = "--set", f"webhook.url=http://127.0.0.1:{hook.server_port}/", "--set", "webhook.wait=0"
    with running(settings, "dashboard", *to_hook) as dashboard:
        publish(settings)
        with running(settings), chromium() as browser:
            page = Page(browser)
            page.command("Emulation.setTimezoneOverride", timezoneId="Pacific/Pago_Pago")
            page.command("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
            browser.get(link_of(dashboard))
            finds_and_exports(page, tmp_path)
            reads_an_item(page)
            snoozes_and_wakes(page)

            # Waking sent a reminder. A worsening ends a snooze, and so does closing.
            wait_for(lambda: len(hook.taken) == 4, shown=lambda: hook.taken)
            assert sorted(hook.taken) == [(sku, "opened") for sku in ("bolt", "cream", "nut", "nut")]
            send(settings, topics.SNAPSHOTS, [snapshot("cream", 0), snapshot("bolt", 5000)])
            wait_for(lambda: len(hook.taken) == 6, shown=lambda: hook.taken)
            send(settings, topics.SNAPSHOTS, [snapshot("bolt", 0)])
            wait_for(lambda: len(hook.taken) == 7, shown=lambda: hook.taken)
            assert sorted(hook.taken[4:]) == [("bolt", "closed"), ("bolt", "opened"), ("cream", "worsened")]
            page.shows("Nothing is snoozed")
            page.open("#item?sku=bolt&location=DC+12")
            page.lists("table.changes td.lead", "Opened", "Closed", "Opened")
            assert browser.get_log("browser") == []
