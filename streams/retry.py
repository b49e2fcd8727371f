"""Waiting out a server that is away."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
from aiokafka.errors import KafkaError
from redis.exceptions import RedisError
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    stop_after_delay,
    stop_never,
    wait_random_exponential,
)

from purveyor.schemas.errors import UserError

T = TypeVar("T")

TRANSIENT = (KafkaError, RedisError, OSError)
"""Errors that say "try again", as opposed to "this message is bad". A timeout is an OSError."""

log = structlog.get_logger()


class Refused(UserError):
    """A server is there, and will not have us with these settings. Waiting is no use."""


async def retry_forever(doing: str, attempt: Callable[[], Awaitable[T]], *, patience: float | None = None) -> T:
    """Repeat `attempt` with backoff until it works, or raise its error after `patience` seconds."""

    def report(state: RetryCallState) -> None:
        if state.outcome and state.attempt_number.bit_count() == 1:  # ever more rarely
            error = state.outcome.exception()
            log.warning("retrying", doing=doing, attempt=state.attempt_number, error=f"{type(error).__name__}: {error}")

    async def run() -> T:
        return await attempt()

    try:
        return await attempt()  # tenacity's set-up would cost every batch as much as a Redis call
    except TRANSIENT:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TRANSIENT),
            wait=wait_random_exponential(multiplier=0.05, max=1),
            stop=stop_never if patience is None else stop_after_delay(patience),
            before_sleep=report,
            reraise=True,
        )
        return await retrying(run)
