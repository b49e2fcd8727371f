import asyncio
import json

from rich.console import Console

from purveyor.ops.status.report import read, sections
from purveyor.schemas.topics import DEAD_LETTERS, SNAPSHOTS, SUPPLIERS
from purveyor.streams.kafka.cluster import ensure_topics
from tests.ops.status.planted import plant_model
from tests.running import Subscriber, purveyor, running, send, wait_for
from tests.watching import alert, fetch, link_of, set_open


def status():
    done = purveyor("status", "--json", check=False)
    return done.returncode, json.loads(done.stdout)


def lag(summary):
    return sum(job["lag"] for job in summary["jobs"])


def test_status_follows_the_service(settings):
    asyncio.run(ensure_topics(settings))
    send(
        settings, SNAPSHOTS, [{"sku": "[red]bolt\x1b[2J", "national_inv": 0, "sales_1_month": 90, "lead_time": 4}, b"{"]
    )
    code, summary = status()
    assert (code, summary["state"], lag(summary)) == (1, "down", 2)
    assert summary["findings"][0]["text"].startswith("No worker")

    with running(settings) as worker:
        Subscriber(settings, DEAD_LETTERS).until(1)
        wait_for(lambda: fetch(link_of(worker) + "readyz")[0] == 200)
        wait_for(lambda: (now := asyncio.run(read(settings)))["state"] == "ok" and not lag(now))
        code, summary = status()
        assert (code, summary["alerts"]["open"], summary["dead_letters"]["waiting"]) == (0, 1, 1)
        assert summary["processes"][0]["link"] == link_of(worker)

        plant_model(settings, outcome="failed")
        code, summary = status()
        assert code == 3 and "Training the items model failed: a reason." in [
            one["text"] for one in summary["findings"]
        ]

    console = Console(width=160, force_terminal=False, markup=False)  # as the command's is
    with console.capture() as shown:
        console.print(*sections(summary))
    for part in "needs attention", "[red]bolt", "0.625", "basket size 0.40":
        assert part in shown.get()
    assert "\x1b" not in shown.get()


def test_alerts_are_listed_snoozed_and_woken(settings):
    def listed(*flags):
        lines = purveyor("alerts", "list", *flags).stdout.splitlines()
        return [(one["sku"], one["location"]) for one in map(json.loads, lines)]

    bolts = [alert("bolt", location=place, supplier_id="s1") for place in ("Lyon", "Gent")]
    set_open(settings, [*bolts, alert("nut", severity="medium")])
    asyncio.run(ensure_topics(settings))
    send(settings, SUPPLIERS, [{"supplier_id": "s1", "name": "Müller"}])
    assert purveyor("alerts", "snooze", "bolt", "--for", "2h").stderr.count("is snoozed until") == 2
    purveyor("alerts", "wake", "bolt", "--location", "Gent")
    assert listed() == [("bolt", "Gent"), ("nut", None)]
    assert listed("--all", "--severity", "high", "--search", "lyon muller") == [("bolt", "Lyon")]
    assert "until 2099-05-01 00:00" in purveyor("alerts", "snooze", "nut", "--until", "2099-05-01").stderr
    assert "1 snoozed alert is not shown" in purveyor("alerts", "list", "--location", "Lyon").stderr
    assert "No alert is open for 'blot'" in purveyor("alerts", "snooze", "blot", check=False).stderr
    assert "like 30m" in purveyor("alerts", "snooze", "nut", "--for", "2", check=False).stderr
