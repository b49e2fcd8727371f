"""The whole service on one machine: servers where none are set, a worker, the trainer and the dashboard."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from pydantic import SecretStr

from purveyor.ops.servers import discovery
from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.redis import Redis
from purveyor.ops.servers.server import Server, accepts, free_port, is_free
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.monitoring.http import link_to, reachable
from purveyor.streams.retry import TRANSIENT, retry_forever

_LONGEST_PAUSE = 30  # seconds before a restart; a process that ran this long is restarted at once
_KAFKA_PATIENCE = 30

log = structlog.get_logger()


@dataclass
class ServiceProcess:
    """A `purveyor` command as a child process. It gets its settings the way this process did, plus `variables`."""

    command: str
    variables: dict[str, str]
    logs: Path | None
    child: Child | None = None

    def launch(self) -> None:
        self.child = Child(
            f"The {self.command}",
            [sys.executable, "-P", "-m", "purveyor.ops.cli", self.command],
            log=self.logs and self.logs / f"{self.command}.log",
            environment=os.environ | self.variables,
        )


class Supervised:
    """Starts a process again when it ends, after a pause that doubles while it keeps ending."""

    def __init__(self, process: ServiceProcess | Server) -> None:
        self._process = process
        self._started, self._pause = time.monotonic(), 0.0
        self._due: float | None = None

    def check(self) -> None:
        child, now = self._process.child, time.monotonic()
        if child is None or child.status is None:
            return
        if self._due is None:
            child.kill()  # whatever it had started
            steady = now - self._started > _LONGEST_PAUSE
            self._pause = 0 if steady else min(2 * self._pause or 1, _LONGEST_PAUSE)
            self._due = now + self._pause
            log.warning(f"{child.name} stopped", status=child.status, restart_in_seconds=self._pause)
        if now >= self._due:
            self._started, self._due = now, None
            try:
                self._process.launch()
            except (OSError, UserError) as error:  # as on a full disk; its old child still counts as stopped
                log.error(f"{child.name} cannot be started", reason=str(error))


@dataclass(frozen=True)
class Service:
    settings: Settings  # with the servers' addresses
    dashboard: str
    worker: ServiceProcess
    processes: list[Supervised]

    def supervise(self) -> None:
        for process in self.processes:
            process.check()

    def addresses(self) -> str:
        assert self.settings.redis
        redis = urlsplit(self.settings.redis.get_secret_value())
        lines = {
            "Dashboard": self.dashboard,
            "Kafka": self.settings.kafka,
            "Redis": redis.netloc.rpartition("@")[2] or redis.path,  # without its password
            "Data": discovery.data_folder(self.settings),
        }
        return "\n".join(f"  {name:<10} {value}" for name, value in lines.items())


@contextmanager
def serving(settings: Settings, logs: Path | None = None) -> Iterator[Service]:
    """Ready on entry. The roles log to files in `logs`, or else to this process's standard error."""
    with ExitStack() as stack:
        stack.enter_context(discovery.claim(settings))
        folder = discovery.data_folder(settings)
        host, port = settings.web.host, _dashboard_port(settings)
        servers: list[Server] = []
        if not settings.redis:
            servers.append(redis := stack.enter_context(Redis(folder / "redis")))
            settings = settings.model_copy(update={"redis": SecretStr(redis.url)})
        if not settings.kafka:
            servers.append(kafka := stack.enter_context(Kafka(folder / "kafka")))
            settings = settings.model_copy(update={"kafka": kafka.address})
        _create_topics(settings)

        assert settings.kafka and settings.redis
        variables = {"PURVEYOR_KAFKA": settings.kafka, "PURVEYOR_REDIS": settings.redis.get_secret_value()}
        roles = [
            ServiceProcess(command, variables | {"PURVEYOR_WEB_PORT": str(web_port)}, logs)
            for command, web_port in (("worker", 0), ("trainer", 0), ("dashboard", port))
        ]
        stack.callback(_stop, roles)  # last in, so first out: the worker commits while its servers are still there
        for role in roles:
            role.launch()
        assert roles[-1].child
        roles[-1].child.wait_until(lambda: accepts(port, reachable(host)))
        dashboard = link_to(host, port)
        discovery.announce(settings, dashboard)
        yield Service(settings, dashboard, roles[0], [*map(Supervised, servers), *map(Supervised, roles)])


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ends the block quietly, through its clean-up, on Ctrl-C, SIGTERM or the loss of the terminal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        yield


def _dashboard_port(settings: Settings) -> int:
    host, port = settings.web.host, settings.web_port
    if port and is_free(port, host):
        return port
    if port and "web_port" in settings.model_fields_set:
        raise UserError(f"The dashboard cannot listen on {host}, port {port}. Set PURVEYOR_WEB_PORT to a free one.")
    return free_port()


def _create_topics(settings: Settings) -> None:
    try:
        asyncio.run(retry_forever("creating topics", lambda: ensure_topics(settings), patience=_KAFKA_PATIENCE))
    except TRANSIENT as error:
        raise UserError(f"Kafka at {settings.kafka} does not answer ({error}). Check PURVEYOR_KAFKA.") from None


def _stop(roles: list[ServiceProcess]) -> None:
    with ExitStack() as stack:
        for role in roles:
            if role.child:
                role.child.terminate()
                stack.callback(role.child.wait)
