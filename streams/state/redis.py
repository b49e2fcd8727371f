"""The connection to Redis, and the names of its keys."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, ReadOnlyError, ResponseError

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.retry import Refused

STATE_FORMAT = 1  # in every key. State of another format is not found, and so is rebuilt like any lost state
_SENTINEL_PORT = 26379


class Evicting(Refused):
    """Redis may drop any key when it is full."""


def connect_redis(settings: Settings) -> Redis:
    """A client that fails at once, leaving retries to callers, who know what is safe to repeat."""
    if settings.redis is None:
        raise UserError("No Redis is set. Set PURVEYOR_REDIS, or run `purveyor up`.")
    url = settings.redis.get_secret_value()
    options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 10, "socket_connect_timeout": 5}
    # This closes a connection to a server that a failover has made a replica, so that the next one finds the primary.
    options["retry_on_error"] = [ReadOnlyError]
    try:
        if url.startswith(("redis+sentinel:", "rediss+sentinel:")):
            return _through_sentinels(url, options)
        return Redis.from_url(url, **options)
    except ValueError:
        forms = "redis://:password@host:6379/0 or redis+sentinel://:password@host1:26379,host2:26379/name/0"
        raise UserError(f"The redis setting should be a URL like {forms}.") from None


class _UnderSentinels(Redis):
    sentinels: list[Redis]

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        await super().aclose(close_connection_pool)
        for sentinel in self.sentinels:
            await sentinel.aclose()


def _through_sentinels(url: str, options: dict[str, Any]) -> Redis:
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    given: dict[str, Any] = dict(parse_url(f"redis://{login}{at}/{database or 0}?{parts.query}"))
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not name or not all(address.hostname for address in addresses):
        raise ValueError
    tls = {key: value for key, value in given.items() if key.startswith("ssl_")} | {"ssl": True}
    shared: dict[str, Any] = options | (tls if parts.scheme.startswith("rediss") else {})
    own_login = {key: given.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    sentinel = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=shared | own_login | {"socket_timeout": 2, "socket_connect_timeout": 2},
        **shared,
    )
    client: _UnderSentinels = sentinel.master_for(name, _UnderSentinels, **given)
    client.sentinels = sentinel.sentinels
    return client


async def check_redis(redis: Redis, settings: Settings) -> None:
    """For `retry_forever`, which explains a refused login and a Redis Cluster."""
    try:
        await redis.exists(redis_key(settings, "a"), redis_key(settings, "b"))  # a cluster refuses two keys at once
    except ConnectionError as error:
        if "certificate verify failed" in str(error):
            raise Refused("Redis has a certificate that is not trusted. Add ?ssl_ca_certs=FILE to its URL.") from None
        raise
    with suppress(ResponseError):  # a login without INFO cannot tell
        if (policy := (await redis.info("memory")).get("maxmemory_policy", "")).startswith("allkeys"):
            raise Evicting(
                f"Redis has maxmemory-policy {policy}, and would silently drop some alerts and buyers when it is "
                "full. Set it to noeviction, or to a volatile policy."
            )


def redis_key(settings: Settings, *parts: str) -> str:
    return f"{settings.prefix}v{STATE_FORMAT}:{':'.join(parts)}"


async def unlink_all(redis: Redis, settings: Settings, *names: str) -> None:
    """Remove the keys whose names begin with these, all at one moment."""
    patterns = [redis_key(settings, name) + "*" for name in names]
    if keys := [key for pattern in patterns async for key in redis.scan_iter(pattern, count=10_000)]:
        await redis.unlink(*keys)
