from purveyor.ops.status.past_alerts import past_alerts
from purveyor.schemas.topics import ALERTS
from purveyor.streams.archive.catch_up import catch_up
from purveyor.streams.kafka.cluster import ensure_topics
from tests.running import send
from tests.watching import alert


async def test_an_items_changes_come_once_each_from_the_archive_and_the_topic(settings):
    changes = [alert("a/b", location="Lyon", id=name, change=name) for name in ("opened", "worsened", "eased")]
    await ensure_topics(settings)
    assert await past_alerts(settings, "a/b", "Lyon") == []
    send(settings, ALERTS, [*changes[:2], alert("a/b", location="Gent"), alert("a/b")])
    await catch_up(settings, [ALERTS])
    send(settings, ALERTS, changes[1:])  # the first is a repeat
    assert [one["change"] for one in await past_alerts(settings, "a/b", "Lyon")] == ["eased", "worsened", "opened"]
    assert [one["id"] for one in await past_alerts(settings, "a/b", None)] == [alert("a/b")["id"]]
