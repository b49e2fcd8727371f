"""The connection to Redis, and the names of its keys."""

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, ConnectionError

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.retry import Refused

STATE_FORMAT = 1  # in every key. State of another format is not found, and so is rebuilt like any lost state


def connect_redis(settings: Settings) -> Redis:
    """A client that fails at once, leaving retries to callers, who know what is safe to repeat."""
    if settings.redis is None:
        raise UserError("No Redis is set. Set PURVEYOR_REDIS, or run `purveyor up`.")
    try:
        return Redis.from_url(
            settings.redis.get_secret_value(), retry=Retry(NoBackoff(), 0), socket_timeout=10, socket_connect_timeout=5
        )
    except ValueError:
        raise UserError("The redis setting should be a URL like redis://:password@host:6379/0.") from None


async def check_redis(redis: Redis) -> None:
    """Check that Redis takes our password, and will keep what it is given."""
    try:
        policy = (await redis.info("memory")).get("maxmemory_policy", "")
    except AuthenticationError:
        raise Refused("Redis refused the user name or password. Check the redis setting.") from None
    except ConnectionError as error:
        if "certificate verify failed" in str(error):
            raise Refused("Redis has a certificate that is not trusted. Add ?ssl_ca_certs=FILE to its URL.") from None
        raise
    if policy.startswith("allkeys"):
        raise Refused(
            f"Redis has maxmemory-policy {policy}, and would silently drop some alerts and buyers when it is full. "
            "Set it to noeviction, or to a volatile policy."
        )


def redis_key(settings: Settings, *parts: str) -> str:
    return f"{settings.prefix}v{STATE_FORMAT}:{':'.join(parts)}"
