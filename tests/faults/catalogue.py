"""The faults. Each strikes, yields the seconds that it should last, and is then undone."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from purveyor.models.kinds import KINDS
from purveyor.ops.servers.server import HOST, free_port
from purveyor.schemas.topics import ALERTS, SNAPSHOTS
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.registry.files import ModelFiles
from tests.faults.deployment import WORKERS, Stuck
from tests.faults.messages import PARTITIONS
from tests.faults.versions import VERSIONS

# Faults that come together have different targets, and strike in this order.
TARGETS = ("input", "models", "worker", "trainer", "store", "redis", "kafka")
FAULTS = {}
_DUMP = """
local copy = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  copy[#copy + 1] = {key, math.max(0, redis.call('PTTL', key)), redis.call('DUMP', key)}
end
return copy
"""


class Fault(NamedTuple):
    name: str
    target: str
    strike: Callable


def fault(target):
    def register(function):
        name = function.__name__.replace("_", " ")
        FAULTS[name] = Fault(name, target, contextmanager(function))

    return register


@fault("input")
def poison_messages(site, traffic, rng):
    traffic.send(traffic.messages.poisoned)
    yield 0


@fault("input")
def offset_gaps(site, traffic, rng):
    traffic.transact(False, True, False)
    yield 0


@fault("input")
def repeated_messages(site, traffic, rng):
    traffic.send(traffic.messages.repeats)
    yield 0


@fault("input")
def late_snapshots(site, traffic, rng):
    traffic.send(traffic.messages.late)
    yield 0


@fault("models")
def models_swapped(site, traffic, rng):
    for kind in KINDS:
        (other,) = set(VERSIONS) - {ModelFiles(site.settings).releases(kind).serving}
        site.serve(kind, other)
    yield 0


def _take_worker(site, rng):
    return site.workers.pop(rng.randrange(len(site.workers)))


def dismiss(worker):
    worker.terminate()
    worker.wait(30)
    if worker.status != 0:
        raise Stuck(str(worker.failure(f"did not stop cleanly (status {worker.status})")))


@fault("worker")
def worker_killed_and_restarted(site, traffic, rng):
    _take_worker(site, rng).kill()
    site.start_worker()
    yield 0


@fault("worker")
def worker_killed_for_good(site, traffic, rng):
    _take_worker(site, rng).kill()
    yield 0


@fault("worker")
def worker_joins(site, traffic, rng):
    site.start_worker()
    site.wait_for_workers()
    yield 0


@fault("worker")
def worker_leaves(site, traffic, rng):
    worker = _take_worker(site, rng)
    worker.terminate()
    try:
        yield 0
    finally:
        dismiss(worker)


@fault("worker")
def worker_frozen(site, traffic, rng):
    worker = rng.choice(site.workers)
    os.kill(worker.pid, signal.SIGSTOP)
    yield site.settings.session_timeout + rng.uniform(0.5, 3)
    os.kill(worker.pid, signal.SIGCONT)


@fault("worker")
def all_workers_killed_in_an_outage(site, traffic, rng):
    """Redis takes no writes at the time, so they die holding batches that they could not finish."""
    site.servers.cache.config_set("maxmemory", 1)
    traffic.surge(2000)
    time.sleep(2)
    while site.workers:
        site.workers.pop().kill()
    site.servers.cache.config_set("maxmemory", 0)
    for _ in range(WORKERS):
        site.start_worker()
    yield 0


@fault("trainer")
def trainer_killed(site, traffic, rng):
    site.trainer.kill()
    site.start_trainer()
    yield 0


@fault("store")
def store_unwritable(site, traffic, rng):
    with site.store_away():
        yield rng.uniform(2, 6)


@fault("redis")
def redis_killed(site, traffic, rng):
    site.servers.redis.kill()
    yield rng.uniform(0, 2)
    site.servers.redis.start()


@fault("redis")
def redis_flushed(site, traffic, rng):
    site.servers.cache.flushall()
    yield 0


@fault("redis")
def redis_out_of_memory(site, traffic, rng):
    site.servers.cache.config_set("maxmemory", 1)
    yield rng.uniform(1, 3)
    site.servers.cache.config_set("maxmemory", 0)


@fault("redis")
def redis_read_only(site, traffic, rng):
    """As in a failover, when the primary has become a replica."""
    site.servers.cache.replicaof(HOST, free_port())
    yield rng.uniform(1, 3)
    site.servers.cache.replicaof("NO", "ONE")


@fault("redis")
def redis_set_back(site, traffic, rng):
    """As after a failover to a replica that was behind."""
    copy = site.servers.cache.eval(_DUMP, 0)
    yield rng.uniform(0.1, 1.5)
    at_once = site.servers.cache.pipeline().flushall()
    for key, milliseconds, value in copy:
        at_once.restore(key, milliseconds, value)
    at_once.execute()


@fault("kafka")
def kafka_killed(site, traffic, rng):
    for broker in site.servers.brokers:
        broker.kill()
    yield rng.uniform(0, 2)
    for broker in site.servers.brokers:
        broker.launch()
    for broker in site.servers.brokers:
        broker.wait_ready()


@fault("kafka")
def leader_killed(site, traffic, rng):
    """The broker that leads an input, an output or a consumer group. It stays down until work has resumed."""
    admin, group = site.servers.admin, group_of(site.settings, "backorder")
    names = [site.settings.topic(topic.name) for topic in (SNAPSHOTS, ALERTS)]
    known = admin.list_topics(timeout=30).topics
    leaders = [known[name].partitions[rng.randrange(PARTITIONS)].leader for name in names]
    leaders.append(admin.describe_consumer_groups([group])[group].result(30).coordinator.id)
    site.servers.brokers[rng.choice(leaders) - 1].kill()
    yield 0


def rounds(rng, names, size):
    """`size` faults, in groups that come together. Each of `names` comes once before any comes again."""
    due = [FAULTS[name] for _ in range(-(-size // len(names))) for name in rng.sample(names, len(names))][:size]
    while due:
        together = [due.pop(0)]
        while due and rng.random() < 0.45 and due[0].target not in {fault.target for fault in together}:
            together.append(due.pop(0))
        yield sorted(together, key=lambda fault: TARGETS.index(fault.target))
