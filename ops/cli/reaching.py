"""Running a command's work against the servers."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiokafka.errors import KafkaError
from redis.exceptions import RedisError

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.monitoring import logs
from purveyor.streams.retry import raise_if_lasting

T = TypeVar("T")


def run(settings: Settings, work: Coroutine[Any, Any, T]) -> T:
    """A command that a person waits for does not wait for a server without end: it says which one is away."""
    logs.configure(settings.log_level)
    try:
        return asyncio.run(work)
    except (KafkaError, TimeoutError) as error:
        raise_if_lasting(error)
        raise UserError(f"Kafka at {settings.kafka} is not answering ({error!r}).") from None
    except RedisError as error:
        raise_if_lasting(error)
        raise UserError(f"Redis is not answering ({error}).") from None
