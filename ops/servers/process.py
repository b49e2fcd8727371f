"""A child process that cannot outlive its parent."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from purveyor.schemas.errors import UserError

# The parent holds the other end of the watchdog's input, so `read` returns when the parent is gone, however it went.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


class Child:
    """Runs in a process group of its own, led by a watchdog. Ctrl-C misses it, so the parent orders the stops."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.log = name, log
        self._watchdog = subprocess.Popen(
            _WATCHDOG, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            with log.open("ab") if log else nullcontext() as output:
                self._process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._watchdog.pid,
                )
        except OSError:
            self._watchdog.communicate()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """The exit status; None while it runs."""
        return self._process.poll()

    def wait_until(self, ready: Callable[[], bool], seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if self.status is not None:
                raise self.failure(f"stopped with status {self.status}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {seconds:.0f} s")
            time.sleep(0.05)

    def failure(self, what: str) -> UserError:
        if not self.log:
            return UserError(f"{self.name} {what}.")
        lines = self.log.read_bytes()[-8000:].decode(errors="replace").splitlines()
        told = [line for line in lines if not line.startswith("\t")]  # without Java's stack frames
        return UserError("\n".join([f"{self.name} {what}. The end of {self.log}:", *told[-8:]]))

    def terminate(self) -> None:
        """Asks it to stop, without waiting."""
        self._process.terminate()

    def wait(self, seconds: float = 30) -> None:
        """Gives it this long to end, then kills whatever is left of its group."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        # Until the watchdog is reaped, no other group can have its number.
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
        self._process.wait()
