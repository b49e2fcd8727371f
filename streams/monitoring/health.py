"""Whether a process is live and ready.

It is live unless restarting it would help. So an outage of Kafka or Redis, which it waits out, fails readiness alone,
and time spent in one does not count towards a stall.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

_UNREADY_AFTER = 20  # seconds without progress


class Consuming(Protocol):
    """What is asked of a `Feed`."""

    alive_at: float

    @property
    def joined(self) -> bool: ...

    @property
    def done(self) -> Mapping[tuple[str, int], int]: ...

    def lag(self) -> dict[str, int]: ...


@dataclass(frozen=True)
class Health:
    live: bool = True
    problems: tuple[str, ...] = ()  # why it is not ready

    @property
    def ready(self) -> bool:
        return self.live and not self.problems


class Watch:
    """Judges a process's consumers, by job. `look` is called on the event loop, and `health` from anywhere."""

    def __init__(
        self, feeds: Mapping[str, Consuming], stalled_after: float, clock: Callable[[], float] = monotonic
    ) -> None:
        self._feeds, self._limit, self._clock = feeds, stalled_after, clock
        self._done: dict[str, Mapping[tuple[str, int], int]] = {}
        self._moved_at: dict[str, float] = {}
        self._looked_at = self._excused_at = clock()
        self._health = Health(problems=("starting",))

    def look(self, excuses: Iterable[str]) -> None:
        """`excuses` are the reasons, if any, why no progress can be expected now."""
        now, problems, live = self._clock(), list(excuses), True
        if problems or now - self._looked_at > self._limit / 2:  # or the whole process was paused
            self._excused_at = now
        for job, feed in self._feeds.items():
            # `lag` leaves out transaction markers, so a consumer that has only those before it is idle.
            if feed.joined and (feed.done != self._done.get(job) or not any(feed.lag().values())):
                self._done[job], self._moved_at[job] = dict(feed.done), now
            quiet = now - max(self._excused_at, min(feed.alive_at, self._moved_at.get(job, self._excused_at)))
            live = live and quiet <= self._limit
            if quiet > min(self._limit, _UNREADY_AFTER):
                problems.append(f"the {job} consumer has made no progress for {quiet:.0f} s")
            elif not feed.joined:
                problems.append(f"the {job} consumer has not joined its group")
        self._looked_at, self._health = now, Health(live, tuple(problems))

    def health(self) -> Health:
        if (blocked := self._clock() - self._looked_at) > self._limit:
            return Health(False, (f"the event loop has been blocked for {blocked:.0f} s",))
        return self._health
