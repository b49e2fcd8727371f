"""BERT for product texts that are not yet cached, in a process of its own.

Importing torch holds the interpreter for seconds, which would stop every agent even from another thread.
"""

import multiprocessing
import signal
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from time import monotonic

import numpy as np
import structlog
from numpy.typing import NDArray

from purveyor.models.items.gres.bert import Nodes, Read, encode, load
from purveyor.models.items.ranking.recommender import EncoderAway
from purveyor.models.items.variant import Variant
from purveyor.schemas.errors import UserError

_PATIENCE = 300  # seconds for one answer, which may include fetching the encoder
_REST = 60  # seconds without trying, after a failure

log = structlog.get_logger()


class EncoderProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None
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
        if self._child is None or not self._child[0].is_alive():
            spawning = multiprocessing.get_context("spawn")
            ours, theirs = spawning.Pipe()
            process = spawning.Process(target=_serve, args=(theirs, variant.encoder), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        return self._child[1]

    def _stop(self) -> None:
        if self._child is not None:
            self._child[0].kill()
            self._child[0].join()
            self._child[1].close()
            self._child = None


def _serve(connection: Connection, first_encoder: str) -> None:
    """Until the pipe closes, as it does when the worker ends in any way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import torch

    torch.set_num_threads(1)
    with suppress(UserError):  # it is reported with the first product
        load(first_encoder)
    with suppress(EOFError, OSError):
        while True:
            variant, walks = connection.recv()
            try:
                connection.send(encode(variant.encoder, walks, level_positions=variant.level_positions))
            except UserError as error:
                connection.send(error)
