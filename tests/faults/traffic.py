"""A user's producer, which sends without a pause and waits out any outage."""

import threading
import time
from contextlib import AbstractContextManager
from secrets import token_hex

from tests.running import producer

PATIENCE = 120  # seconds
_TICK = 0.1


class Traffic(AbstractContextManager):
    """Inside `with`, it sends `rate` messages a second."""

    def __init__(self, settings, messages, rate=0):
        self.messages, self.sent = messages, 0
        self._settings, self._rate, self._owed = settings, rate, 0
        self._failures = []
        self._client = self._connect(**{"message.timeout.ms": 0, "on_delivery": self._delivered})
        self._order, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._flow, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def send(self, make):
        """Messages go out in the order in which they are made, whichever thread asks."""
        with self._order:
            self._produce(self._client, make())

    def surge(self, size):
        """Send so many more, as fast as they can be made, without waiting."""
        with self._order:
            self._owed += size

    def transact(self, *outcomes):
        client = self._connect(**{"transactional.id": token_hex(4)})
        client.init_transactions(PATIENCE)
        for committed in outcomes:
            client.begin_transaction()
            with self._order:
                self._produce(client, self.messages.transaction(committed))
            client.flush(PATIENCE)
            (client.commit_transaction if committed else client.abort_transaction)(PATIENCE)

    def flush(self):
        deadline = time.monotonic() + PATIENCE
        while self._owed and time.monotonic() < deadline:
            time.sleep(0.02)
        with self._order:
            unsent = self._owed + self._client.flush(PATIENCE)
        assert not unsent and not self._failures, f"the suite's own producer failed: {unsent} {self._failures[:1]}"

    def _connect(self, **options):
        quick = {"reconnect.backoff.max.ms": 300, "retry.backoff.max.ms": 300, "log_level": 0}
        roomy = {"queue.buffering.max.messages": 0, "delivery.report.only.error": True, "compression.type": "lz4"}
        return producer(self._settings, **quick, **roomy, **options)

    def _delivered(self, error, _):
        if error:
            self._failures.append(error)

    def _produce(self, client, messages):
        for topic, partition, key, value in messages:
            client.produce(self._settings.topic(topic), value, key, partition)
        self.sent += len(messages)
        client.poll(0)

    def _flow(self):
        while not self._stop.wait(0.001 if self._owed else _TICK):
            with self._order:
                extra = min(self._owed, 1000)
                self._produce(self._client, self.messages.take(extra or round(self._rate * _TICK)))
                self._owed -= extra
