"""A function run in a new Python process, on one thread, so that its imports, its crash or its memory cost only it.

The process ends when its input closes, as that does however its parent goes. This file imports little, so that the
process can lower its priority before the imports that are much of a short run.
"""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

_POOLS = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS"
_LOWEST = 19


class PythonChild:
    """`function` is given the other end of `connection`. It must be at the top level of its module."""

    def __init__(self, function: Callable[[Connection], None], niceness: int = 0) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            arguments = function.__module__, function.__name__, str(theirs.fileno()), str(niceness)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments],
                stdin=subprocess.PIPE,
                stdout=2,  # what a library prints is no part of a command's output
                pass_fds=[theirs.fileno()],
                env=os.environ | dict.fromkeys(_POOLS, "1") | {"TOKENIZERS_PARALLELISM": "false"},
                process_group=0,  # Ctrl-C is for the parent
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def receive(self) -> Any:
        """Raises EOFError or OSError once the process has ended."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self.connection.fileno())
        return await asyncio.to_thread(self.connection.recv)

    def stop(self) -> int:
        """Gives its exit status, which is minus the signal if one ended it."""
        self._process.kill()
        if not self.connection.closed:
            self._process.communicate()
        self.connection.close()
        return self._process.returncode


def _give_way(niceness: int) -> None:
    os.nice(niceness)
    if sys.platform == "linux" and niceness == _LOWEST:
        with suppress(OSError):  # so that a worker that wakes need not wait for the end of this process's turn
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    module, name, descriptor, niceness = sys.argv[1:]
    _give_way(int(niceness))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    theirs = Connection(int(descriptor))  # held here, so that it closes only when the exit status is settled
    getattr(import_module(module), name)(theirs)
    os._exit(0)  # tearing torch down takes a second
