"""Waiting out a server that is away, and telling that from one that will never do what is asked."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import structlog
from aiokafka import errors as kafka
from redis import exceptions as redis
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

TRANSIENT = (kafka.KafkaError, redis.RedisError, OSError)
"""Errors that say "try again", unless `raise_if_lasting` knows better. A timeout is an OSError."""

_KAFKA_RIGHTS = {
    kafka.TopicAuthorizationFailedError: "topic",
    kafka.GroupAuthorizationFailedError: "consumer group",
    kafka.ClusterAuthorizationFailedError: "cluster",
}
_KAFKA_CANNOT = (kafka.InvalidTopicError, kafka.UnsupportedVersionError, kafka.IncompatibleBrokerVersion)
_REDIS_CLUSTER = (redis.ClusterCrossSlotError, redis.ClusterDownError, redis.AskError)
_REDIS_PASSING = re.compile(r"\b(OOM|READONLY|BUSY|MISCONF|NOREPLICAS|MASTERDOWN|LOADING|max number of clients)\b")
_RIGHTS = "docs/deployment.md lists the rights that are needed."

log = structlog.get_logger()


class Refused(UserError):
    """A server is there, and will not have us with these settings. Waiting is no use."""


class CommandFailed(Exception):
    """Redis found fault with a command or a script, and would again."""


@contextmanager
def lost_connections() -> Iterator[None]:
    """uvloop raises a RuntimeError for a write to a connection that has just been lost, and the clients pass it on."""
    try:
        yield
    except RuntimeError as error:
        if "the handler is closed" not in str(error):
            raise
        raise ConnectionResetError("the connection was lost") from error


def raise_if_lasting(error: BaseException) -> None:
    if what := _KAFKA_RIGHTS.get(type(error)):
        raise Refused(f"Kafka refused access to the {what} {' '.join(map(str, error.args))}. {_RIGHTS}") from None
    if isinstance(error, _KAFKA_CANNOT):
        raise Refused(f"Kafka cannot do what Purveyor needs: {error}") from None
    if isinstance(error, redis.AuthenticationError):
        raise Refused("Redis refused the user name or password. Check the redis setting.") from None
    if not isinstance(error, redis.ResponseError) or isinstance(error, redis.MasterDownError):
        return
    if isinstance(error, redis.NoPermissionError) or "ACL failure" in str(error):
        raise Refused(f"Redis refused a command ({error}). {_RIGHTS}") from None
    if isinstance(error, _REDIS_CLUSTER) or "cluster mode" in str(error):
        raise Refused("Redis Cluster is not supported. Use a single Redis, or replicas under Sentinel.") from None
    if type(error) is redis.ResponseError and not _REDIS_PASSING.search(str(error)):
        raise CommandFailed(str(error)) from error


async def retry_forever(doing: str, attempt: Callable[[], Awaitable[T]], *, patience: float | None = None) -> T:
    """Repeat `attempt` with backoff until it works, or raise its error after `patience` seconds."""

    def report(state: RetryCallState) -> None:
        if state.outcome and state.attempt_number.bit_count() == 1:  # ever more rarely
            error = state.outcome.exception()
            log.warning("retrying", doing=doing, attempt=state.attempt_number, error=f"{type(error).__name__}: {error}")

    async def run() -> T:
        try:
            with lost_connections():
                return await attempt()
        except TRANSIENT as error:
            raise_if_lasting(error)
            raise

    try:
        return await run()  # tenacity's set-up would cost every batch as much as a Redis call
    except TRANSIENT:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TRANSIENT),
            wait=wait_random_exponential(multiplier=0.05, max=1),
            stop=stop_never if patience is None else stop_after_delay(patience),
            before_sleep=report,
            reraise=True,
        )
        return await retrying(run)
