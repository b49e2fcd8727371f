"""How to reach a Kafka cluster, and the creation of its topics."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.admin import NewTopic
from aiokafka.conn import collect_hosts, create_conn

from purveyor.schemas import limits, topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.security import KafkaSecurity
from purveyor.streams.kafka.aiokafka_patches import PatchedAdmin
from purveyor.streams.retry import Refused

DEAD_LETTER_BYTES = 4 * limits.MESSAGE_BYTES  # a letter holds its message in Base64
_DAY_MS = 24 * 3600 * 1000
_WEEK_MS = str(7 * _DAY_MS)
# Subscribers get a week to see every change, and every tombstone, before compaction takes it.
COMPACTED = {"cleanup.policy": "compact", "min.compaction.lag.ms": _WEEK_MS, "delete.retention.ms": _WEEK_MS}


class _TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    """Read for each connection, so that whatever renews the token only has to replace the file."""

    def __init__(self, file: Path) -> None:
        self._file = file

    async def token(self) -> str:
        return self._file.read_text().strip()


@dataclass(frozen=True)
class Cluster:
    servers: str
    security: KafkaSecurity

    @classmethod
    def of(cls, settings: Settings) -> Self:
        if settings.kafka is None:
            raise UserError("No Kafka is set. Set PURVEYOR_KAFKA, or run `purveyor up`.")
        return cls(settings.kafka, settings.kafka_security)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The arguments that every aiokafka client needs."""
        security = self.security
        tls = None
        if security.effective_protocol.endswith("SSL"):
            try:
                tls = ssl.create_default_context(cafile=security.ca_file)
                if security.cert_file:
                    tls.load_cert_chain(security.cert_file, security.key_file)
            except OSError as error:
                raise Refused(f"A certificate or key file in kafka_security is not valid PEM: {error}") from None
        return {
            "bootstrap_servers": [server.strip() for server in self.servers.split(",")],
            "client_id": "purveyor",
            "security_protocol": security.effective_protocol,
            "ssl_context": tls,
            "sasl_mechanism": "OAUTHBEARER" if security.token_file else security.mechanism,
            "sasl_plain_username": security.username,
            "sasl_plain_password": security.password and security.password.get_secret_value(),
            "sasl_oauth_token_provider": security.token_file and _TokenFile(security.token_file),
            "request_timeout_ms": 15_000,
            "metadata_max_age_ms": 30_000,
        }

    async def start(self, client: Any) -> None:
        """Connect a client, telling a refusal, which needs a person, from an outage, which may pass."""
        try:
            await client.start()
        except BaseException as error:
            await close(client)
            if isinstance(error, errors.KafkaConnectionError):
                await self._diagnose()
            raise

    async def _diagnose(self) -> None:
        """aiokafka hides why it could not connect, so connect once more without it in between."""
        hidden = ("bootstrap_servers", "metadata_max_age_ms")
        options = {name: value for name, value in self.options.items() if name not in hidden}
        for host, port, _ in collect_hosts(self.options["bootstrap_servers"]):
            try:
                (await create_conn(host, port, **options)).close()
            except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError) as error:
                raise Refused(f"Kafka at {host}:{port} refused the login ({error}). Check kafka_security.") from None
            except ssl.SSLCertVerificationError as error:
                problem = f"Kafka at {host}:{port} has a certificate that is not trusted ({error.verify_message})."
                raise Refused(f"{problem} Check kafka_security.ca_file.") from None
            except (OSError, errors.KafkaError):
                continue

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[PatchedAdmin]:
        admin = PatchedAdmin(**self.options)
        await self.start(admin)
        try:
            yield admin
        finally:
            await close(admin)

    async def create_missing(self, wanted: Mapping[str, tuple[int, dict[str, str]]], replication: int | None) -> None:
        """Create those of the topics, given with their partition counts and configs, that do not exist."""
        async with self.admin() as admin:
            missing = wanted.keys() - await admin.describe(wanted)
            if not missing:
                return
            copies = replication or min(3, len((await admin.describe_cluster())["brokers"]))
            # With three copies, an acknowledged message is on two brokers at least.
            durable = {"min.insync.replicas": str(max(1, copies - 1))}
            response = await admin.create_topics(
                [NewTopic(name, wanted[name][0], copies, topic_configs=wanted[name][1] | durable) for name in missing]
            )
            for name, code, detail in response.topic_errors:
                error = errors.for_code(code)
                if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                    raise error() if error.retriable else UserError(f"Kafka would not create {name}: {detail}")
            async with asyncio.timeout(15):
                while missing.difference(await admin.describe(missing)):
                    await asyncio.sleep(0.02)


async def close(client: Any) -> None:
    """Let go of a client. One whose broker is gone would wait for it without end."""
    with suppress(Exception):
        async with asyncio.timeout(3):
            await (client.close() if isinstance(client, PatchedAdmin) else client.stop())


async def ensure_topics(settings: Settings, only: Iterable[topics.Topic[Any]] = ()) -> None:
    """Create the input and output topics that are missing. With `only`, rights to those topics are enough."""
    wanted = {}
    for topic in only or (*topics.INPUTS, *topics.OUTPUTS):
        wanted[settings.topic(topic.name)] = (
            1 if topic in (topics.RELEASES, topics.DEAD_LETTERS) else settings.partitions,
            _letters_config(settings) if topic is topics.DEAD_LETTERS else COMPACTED if topic.compacted else {},
        )
    await Cluster.of(settings).create_missing(wanted, settings.replication)


def _letters_config(settings: Settings) -> dict[str, str]:
    return {"max.message.bytes": str(DEAD_LETTER_BYTES), "retention.ms": str(settings.dead_letter_days * _DAY_MS)}
