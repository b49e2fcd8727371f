"""The connection to Redis, and the names of its keys."""

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings

STATE_FORMAT = 1  # in every key. State of another format is not found, and so is rebuilt like any lost state


def connect(settings: Settings) -> Redis:
    """A client that fails at once, leaving retries to callers, who know what is safe to repeat."""
    if settings.redis is None:
        raise UserError("No Redis is set. Set PURVEYOR_REDIS, or run `purveyor up`.")
    try:
        return Redis.from_url(
            settings.redis.get_secret_value(), retry=Retry(NoBackoff(), 0), socket_timeout=10, socket_connect_timeout=5
        )
    except ValueError:
        raise UserError("The redis setting should be a URL like redis://:password@host:6379/0.") from None


def key(settings: Settings, *parts: str) -> str:
    return f"{settings.prefix}v{STATE_FORMAT}:{':'.join(parts)}"
