"""BERT for product texts that are not yet cached, in a process of its own.

Importing torch holds the interpreter for seconds, which would stop every agent even from another thread.
"""

import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from time import monotonic

import numpy as np
import structlog
from numpy.typing import NDArray

from purveyor.models.items.gres.bert import Nodes, Read, encode, load
from purveyor.models.items.ranking.recommender import EncoderAway
from purveyor.models.items.variant import Variant
from purveyor.schemas.errors import UserError
from purveyor.streams.child import PythonChild

_PATIENCE = 300  # seconds for one answer, which may include fetching the encoder
_REST = 60  # seconds without trying, after a failure

log = structlog.get_logger()


class EncoderProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: PythonChild | None = None
        self._resting_until = 0.0

    def reader(self, variant: Variant, eager: bool) -> Read:
        """For a Recommender. With `eager` the process starts now, to be ready for the first new product."""
        if eager:
            with self._lock:
                self._connection(variant)
        return partial(self._read, variant)

    def _read(self, variant: Variant, walks: list[Nodes]) -> NDArray[np.float16]:
        try:
            ask = partial(self._ask, variant)
            return encode(variant.encoder, walks, level_positions=variant.level_positions, elsewhere=ask)
        except (UserError, OSError, EOFError) as error:
            with self._lock:
                if monotonic() >= self._resting_until:
                    log.error("answering new products without the encoder", reason=repr(error), next_try_in=_REST)
                    self._resting_until = monotonic() + _REST
                self._stop()
            raise EncoderAway from error

    def _ask(self, variant: Variant, walks: list[Nodes]) -> NDArray[np.float16]:
        with self._lock:
            if monotonic() < self._resting_until:
                raise EncoderAway
            connection = self._connection(variant)
            connection.send((variant, walks))
            reply = connection.recv() if connection.poll(_PATIENCE) else TimeoutError("the encoder did not answer")
        if isinstance(reply, Exception):
            raise reply
        return np.asarray(reply)

    def _connection(self, variant: Variant) -> Connection:
        if self._child is None or not self._child.is_running:
            self._stop()
            self._child = PythonChild(_serve)
            self._child.connection.send(variant.encoder)
        return self._child.connection

    def _stop(self) -> None:
        if self._child is not None:
            self._child.stop()
            self._child = None


def _serve(connection: Connection) -> None:
    with suppress(UserError):  # it is reported with the first product
        load(connection.recv())
    with suppress(EOFError, OSError):
        while True:
            variant, walks = connection.recv()
            try:
                connection.send(encode(variant.encoder, walks, level_positions=variant.level_positions))
            except UserError as error:
                connection.send(error)
