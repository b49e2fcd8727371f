"""Something that is read again and again, and may be away."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Generic, TypeVar

from redis.exceptions import RedisError

from purveyor.schemas.errors import UserError
from purveyor.streams.retry import TRANSIENT

T = TypeVar("T")


class Source(Generic[T]):
    """`last` is what was last read, and `value` is that only while reading works."""

    def __init__(self, read: Callable[[], Awaitable[T]], *, every: float, patience: float, share: float = 1) -> None:
        self._read, self._every, self._patience = read, every, patience
        self._share = share  # the most of its time that `follow` spends reading
        self.last: T | None = None
        self.problem: str | None = None
        self.tried = asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def value(self) -> T | None:
        return None if self.problem else self.last

    async def refresh(self) -> None:
        async with self._turn:
            try:
                self.last, self.problem = await asyncio.wait_for(self._read(), self._patience), None
            except (UserError, RedisError) as error:
                self.problem = str(error).rstrip(".")
            except TimeoutError:
                self.problem = f"no answer in {self._patience:g} s"
            except (*TRANSIENT, ValueError) as error:  # the text could hold a store's URL
                self.problem = getattr(error, "strerror", None) or type(error).__name__
        self.tried.set()

    async def follow(self) -> None:
        while True:
            began = monotonic()
            await self.refresh()
            rest = 0 if self.problem else (monotonic() - began) * (1 / self._share - 1)
            await asyncio.sleep(max(self._every, min(rest, 30)))
