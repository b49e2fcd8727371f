"""Tree2vec for products that a model has not seen, in a process of its own.

Importing torch holds the interpreter for seconds, which would stop every agent even from another thread.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from time import monotonic
from typing import TYPE_CHECKING, Any

import structlog

if TYPE_CHECKING:
    from purveyor.models.items.item_model import ItemModel

_PATIENCE = 300  # seconds for one answer, which may include fetching the encoder
_REST = 60  # seconds without trying, after a failure

log = structlog.get_logger()


class EncoderProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None
        self._holds: ItemModel | None = None
        self._resting_until = 0.0

    def serving(self, model: "ItemModel") -> Callable[[list[Any]], Any]:
        """A Recommender's `embed`. If the model reads products, the process starts now, to be ready for the first."""
        if model.products:
            with self._lock:
                self._connection(model)
        return partial(self._embed, model)

    def _embed(self, model: "ItemModel", products: list[Any]) -> Any:
        """None if the encoder cannot be had. The blend's other signals still see the products."""
        with self._lock:
            if monotonic() < self._resting_until:
                return None
            try:
                connection = self._connection(model)
                connection.send((None if self._holds is model else model.tree2vec, products))
                self._holds = model
                reply = connection.recv() if connection.poll(_PATIENCE) else "it did not answer"
            except (OSError, EOFError):
                reply = "its process ended"
            if not isinstance(reply, str):
                return reply
            log.error("answering new products without the encoder", reason=reply, next_try_in=_REST)
            self._stop()
            self._resting_until = monotonic() + _REST
            return None

    def _connection(self, model: "ItemModel") -> Connection:
        if self._child is None or not self._child[0].is_alive():
            spawning = multiprocessing.get_context("spawn")
            ours, theirs = spawning.Pipe()
            process = spawning.Process(target=_serve, args=(theirs, model.variant.encoder), daemon=True)
            process.start()
            theirs.close()
            self._child, self._holds = (process, ours), None
        return self._child[1]

    def _stop(self) -> None:
        if self._child is not None:
            self._child[0].kill()
            self._child[0].join()
            self._child[1].close()
            self._child = None


def _serve(connection: Connection, encoder: str) -> None:
    """Until the pipe closes, as it does when the worker ends in any way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    import torch

    from purveyor.models.items import encoder as bert
    from purveyor.models.items.tree2vec import embed
    from purveyor.schemas.errors import UserError

    torch.set_num_threads(1)
    with suppress(UserError):  # it is reported with the first product
        bert.load(encoder)
    held: Any = None
    with suppress(EOFError, OSError):
        while True:
            network, products = connection.recv()
            held = network or held
            try:
                connection.send(embed(held, products))
            except UserError as error:
                connection.send(str(error))
