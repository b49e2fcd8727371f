"""What each process says of itself, in one Redis hash. All times are Redis's, so that clocks need not agree."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ValidationError
from redis.asyncio import Redis

from purveyor.schemas.settings import Settings
from purveyor.streams.state.redis import redis_key

SILENT_AFTER = 10  # seconds
_FORGOTTEN_AFTER = 120


class Heartbeat(BaseModel):
    format: Literal[1] = 1
    role: str
    name: str
    link: str  # to its metrics and health checks
    uptime: float  # seconds
    live: bool
    problems: list[str]
    warnings: list[str] = []  # what is wrong, though it is ready; each ends a sentence about the process
    models: dict[str, str | None] = {}  # the version of each kind; None is the plain rule
    rates: dict[str, float] = {}  # messages a second, by topic
    latency: float | None = None  # the recent mean, in seconds
    at: float = 0
    age: float = 0  # seconds, when it was read


def _key(settings: Settings) -> str:
    return redis_key(settings, "processes")


async def beat(redis: Redis, settings: Settings, heartbeat: Heartbeat) -> None:
    heartbeat.at = (await redis.time())[0]
    async with redis.pipeline(transaction=False) as pipeline:
        pipeline.hset(_key(settings), f"{heartbeat.role}:{heartbeat.name}", heartbeat.model_dump_json())
        pipeline.expire(_key(settings), _FORGOTTEN_AFTER)
        await pipeline.execute()


async def leave(redis: Redis, settings: Settings, role: str, name: str) -> None:
    await redis.hdel(_key(settings), f"{role}:{name}")


async def heartbeats(redis: Redis, settings: Settings) -> list[Heartbeat]:
    """The running processes, and for two minutes those that ended without leaving."""
    now, found = (await redis.time())[0], []
    for field, content in sorted((await redis.hgetall(_key(settings))).items()):
        with suppress(ValidationError):
            heartbeat = Heartbeat.model_validate_json(content)
            heartbeat.age = now - heartbeat.at
            if heartbeat.age > _FORGOTTEN_AFTER:
                await redis.hdel(_key(settings), field)
            else:
                found.append(heartbeat)
    return found
