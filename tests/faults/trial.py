"""One trial: traffic and faults, then the same input without faults, then the comparison."""

import os
import random
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from purveyor.schemas import topics
from tests.faults import catalogue
from tests.faults.deployment import WORKERS, Deployment
from tests.faults.messages import Messages, directories
from tests.faults.outcome import Outcome, differences, unmet
from tests.faults.traffic import Traffic
from tests.faults.versions import VERSIONS
from tests.running import PURVEYOR

_RATE = 200  # messages a second between surges


@dataclass(frozen=True)
class Plan:
    names: list[str]
    faults: int
    messages: int  # at least
    seed: int = 0
    session_timeout: float = 10
    launcher: tuple[str, ...] = tuple(PURVEYOR)
    compared: bool = True  # with runs that have no faults, as well as with what the input says is due


@dataclass
class Result:
    resumed: list = field(default_factory=list)  # for each round its faults, the seconds, and the load average
    sent: int = 0
    outputs: dict = field(default_factory=dict)
    repeats: int = 0
    archived: int = 0
    problems: list = field(default_factory=list)


def run(plan, servers, models, folder):
    """Raises Stuck if the service needs a person."""
    result = Result()
    messages = Messages(plan.seed, models["backorder"].values(), skus=plan.messages // 200, one_in=250)
    with Deployment(servers, folder / "harmed", plan.launcher, session_timeout=plan.session_timeout) as site:
        site.stock(models, VERSIONS[0])
        traffic = Traffic(site.settings, messages, _RATE)
        traffic.send(directories)
        traffic.flush()
        site.start_trainer()
        _repair(site)
        with traffic:
            _harm(site, traffic, plan, result)
        _resume(site, traffic)
        site.catch_up_archive()
    outcome = Outcome.of(site)
    result.sent, result.repeats = traffic.sent, outcome.repeats
    result.outputs = {name: len(found) for name, found in outcome.outputs.items()}
    result.archived = sum(map(len, outcome.archive.values()))
    result.problems += unmet(outcome, messages, site.settings)
    if plan.compared:
        result.problems += differences(outcome, _without_faults(site, models))
    return result


def _harm(site, traffic, plan, result):
    rng = random.Random(plan.seed)
    rounds = list(catalogue.rounds(rng, plan.names, plan.faults))
    for done, together in enumerate(rounds):
        traffic.surge(max(2000, (plan.messages - traffic.sent) // (len(rounds) - done)))
        time.sleep(rng.uniform(0.05, 0.5))  # so that it strikes with batches in hand
        with ExitStack() as striking:
            time.sleep(max([striking.enter_context(fault.strike(site, traffic, rng)) for fault in together]))
        ended = time.monotonic()
        _resume(site, traffic)
        names, seconds, load = [fault.name for fault in together], time.monotonic() - ended, os.getloadavg()[0]
        result.resumed.append((names, seconds, load))
        progress = f"{time.strftime('%X')} {done + 1}/{len(rounds)}, {traffic.sent:,} sent, load {load:.1f}:"
        print(progress, f"resumed {seconds:.1f} s after", " + ".join(names), file=sys.stderr)
        _repair(site)


def _resume(site, traffic):
    """Work has resumed once every partition has committed all that came before, and one message more."""
    traffic.send(traffic.messages.one_for_each_partition)
    traffic.flush()
    site.catch_up()


def _repair(site):
    """Back to two workers and every broker, ready for the next round."""
    for broker in site.servers.brokers:
        if broker.child.status is not None:
            broker.start()

    def in_sync():
        known = site.servers.admin.list_topics(timeout=5).topics.values()
        return all(len(one.isrs) == len(one.replicas) for topic in known for one in topic.partitions.values())

    site.until(in_sync, "the brokers to catch up")
    while len(site.workers) > WORKERS:
        catalogue.dismiss(site.workers.pop())
    while len(site.workers) < WORKERS:
        site.start_worker()
    site.wait_for_workers()


def _without_faults(harmed, models):
    """For each model version, one worker reads the same input topics, with outputs and state of its own."""
    inputs = {topic.name: harmed.settings.topic(topic.name) for topic in topics.INPUTS}
    given, sites = {"topics": inputs, "trainer": {"start_after_seconds": 3600}}, {}
    with ExitStack() as stack:
        for version in VERSIONS:
            site = stack.enter_context(Deployment(harmed.servers, harmed.folder.with_name(version), **given))
            site.stock(models, version)
            site.start_worker()
            sites[version] = site
        sites[VERSIONS[0]].start_trainer()
        for site in sites.values():
            site.catch_up(patience=600)
        sites[VERSIONS[0]].catch_up_archive()
    return {version: Outcome.of(site) for version, site in sites.items()}
