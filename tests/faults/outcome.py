"""What a deployment published and stored, and how that differs from what it should have."""

import json
import math
from base64 import b64decode
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from purveyor.models.backorder.memory.records import HEAD, heads_of
from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, INPUTS, RANKINGS, RECOMMENDATIONS
from purveyor.streams.archive import read_archive
from purveyor.streams.state.redis import redis_key
from tests.running import Subscriber

PUBLISHED = (ALERTS, RANKINGS, RECOMMENDATIONS, DEAD_LETTERS)
_OPEN = "alerts:open"
# The other keys are caches and signs of life.
_STATE = (
    "ledger",
    _OPEN,
    "alerts:outbox",
    "stock:items",
    "demand:series",
    "demand:calendar",
    "activity",
    "recent",
    "buyers",
    "popular-items",
)


@dataclass(frozen=True)
class Outcome:
    outputs: dict  # by topic and id, the first message of each id, in the order of its partition
    repeats: int
    last_alerts: dict  # by SKU, what compaction would leave
    state: dict
    archive: dict  # by topic, a hash of each row that training would get

    @classmethod
    def of(cls, site):
        records = {topic.name: _records(site, topic) for topic in PUBLISHED}
        outputs = {name: {} for name in records}
        for name, messages in records.items():
            for message in messages:
                outputs[name].setdefault(message["id"], message)
        repeats = sum(len(records[name]) - len(outputs[name]) for name in records)
        last_alerts = {alert["sku"]: alert for alert in records[ALERTS.name]}
        archive = {name: rows.hash_rows().to_list() for name, rows in read_archive(site.settings, INPUTS).items()}
        return cls(outputs, repeats, last_alerts, _state(site), archive)


def _records(site, topic):
    total = sum(site.ends([topic]).values())
    subscriber = Subscriber(site.settings, topic)
    site.until(lambda: subscriber.poll(0.1) or len(subscriber.records) >= total, f"all of {topic.name}")
    return [json.loads(record.value()) for record in subscriber.records]


def _state(site):
    client, start = site.servers.cache, redis_key(site.settings)
    readers = {
        b"hash": client.hgetall,
        b"zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        b"set": lambda key: dict.fromkeys(client.smembers(key), True),
        b"string": lambda key: {b"": client.pfcount(key) if (value := client.get(key)).startswith(b"HYLL") else value},
    }
    keys = [key for name in _STATE for key in client.scan_iter(f"{start}{name}*", count=10_000)]
    state = {
        (key.decode().removeprefix(start), field): value
        for key in keys
        for field, value in readers[client.type(key)](key).items()
        if not field.startswith(b"restore-")  # left in a ledger by a worker that was killed during a restore
    }
    return {place: _LASTING.get(place[0], lambda value: value)(value) for place, value in state.items()}


def _of_record(record):
    """Its newest snapshot, readings and alert. The rest depends on when it was last judged."""
    (head,) = heads_of([record])
    status = head["mark"]["status"][["level", "number", "notice", "changed_at"]]
    return head["mark"]["stamp"].item(), status.item(), head["stated"].tobytes(), record[HEAD.itemsize :]


_LASTING = {
    "stock:items": _of_record,
    _OPEN: lambda alert: {name: json.loads(alert)[name] for name in ("sku", "id", "severity")},
}


def unmet(outcome, messages, settings):
    """Differences from what the input alone says is due. These would show in a run without faults too."""
    alerts, rankings, recommendations, letters = (outcome.outputs[topic.name].values() for topic in PUBLISHED)
    changes = [(alert["sku"], alert["severity"], datetime.fromisoformat(alert["as_of"])) for alert in alerts]
    yield from _tally("alerts", changes, messages.alerts)
    yield from _tally("rankings", [ranking["event_id"] for ranking in rankings], messages.events)
    yield from _tally("recommendations", [one["buyer_id"] for one in recommendations], messages.buyers)
    buried = [(one["topic"].removeprefix(settings.prefix), b64decode(one["value"])) for one in letters]
    yield from _tally("dead letters", buried, messages.poison)
    times = defaultdict(list)
    for sku, _, as_of in changes:
        times[sku].append(as_of)
    yield from _some("SKUs have alerts out of order", [sku for sku, own in times.items() if own != sorted(own)])
    still_open = [alert["sku"] for (key, _), alert in outcome.state.items() if key == _OPEN]
    yield from _tally("open alerts in Redis", still_open, list(messages.open))
    firing = [sku for sku, alert in outcome.last_alerts.items() if alert["status"] == "firing"]
    yield from _tally("open alerts on the topic", firing, list(messages.open))


def differences(outcome, references):
    """`references` are runs without faults, by model version. An answer must equal that of the version it names."""
    usual = next(iter(references.values()))
    for name, found in outcome.outputs.items():
        yield from _tally(f"ids on {name}", list(found), list(usual.outputs[name]))
        shared = [message for id, message in found.items() if id in usual.outputs[name]]
        yield from _some(f"messages on {name} are wrong", [_wrong(name, one, references) for one in shared])
    for name in outcome.archive | usual.archive:
        yield from _tally(f"archived {name}", outcome.archive.get(name, []), usual.archive.get(name, []))
    yield from _tally("entries in Redis", list(outcome.state), list(usual.state))
    wrong = [
        value != usual.state[place] and (place, value, usual.state[place])
        for place, value in outcome.state.items()
        if place in usual.state
    ]
    yield from _some("entries in Redis are wrong", wrong)


def _wrong(topic, message, references):
    allowed = {version: reference.outputs[topic].get(message["id"], {}) for version, reference in references.items()}
    due = allowed.get(message.get("model_version", next(iter(allowed))), {})
    if topic == ALERTS.name and message.get("suppliers"):  # these come from a model whose version it does not name
        lists = [alert.get("suppliers") for alert in allowed.values()]
        due = due | {"suppliers": next((one for one in lists if _same(one, message["suppliers"])), lists[0])}
    return {
        name: (message.get(name), due.get(name))
        for name in message | due
        if not _same(message.get(name), due.get(name))
    }


def _same(one, other):
    """Equal, but for the last digits of a score, which depend on the batch that it was computed in."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        if len(one) == len(other) and all(isinstance(entry, dict) and "score" in entry for entry in one + other):
            # So entries whose scores tie may change places.
            scores = ([entry["score"] for entry in entries] for entries in (one, other))
            return all(map(_same, *scores)) and all(any(_same(mine, theirs) for theirs in other) for mine in one)
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=1.5e-4)
    return one == other


def _tally(what, found, due):
    found, due = Counter(found), Counter(due)
    yield from _some(f"{what} are lost", list((due - found).elements()))
    yield from _some(f"{what} were not due", list((found - due).elements()))


def _some(what, cases):
    if cases := [case for case in cases if case]:
        yield f"{len(cases)} {what}, such as {str(cases[0])[:1500]}"
