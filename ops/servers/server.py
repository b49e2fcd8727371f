"""What the two embedded servers share: a private folder, ports that they keep, and a life cycle."""

import json
import random
import socket
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from purveyor.ops.servers.process import Child

HOST = "127.0.0.1"
# Below the range that outgoing connections draw from, so that none takes a port while its server is starting or down.
_PORTS = range(20000, 32768)
_handed_out: set[int] = set()


def is_free(port: int, host: str = HOST) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def accepts(port: int, host: str = HOST) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def free_port(preferred: int | None = None) -> int:
    port = preferred
    while not (port and is_free(port)):
        drawn = random.SystemRandom().choice(_PORTS)
        port = None if drawn in _handed_out else drawn
    _handed_out.add(port)
    return port


def write_private(file: Path, text: str) -> None:
    """Replaces a file in one step with one that only its owner can read."""
    draft = file.with_name(file.name + ".new")
    draft.touch(0o600)
    draft.write_text(text)
    draft.replace(file)


class Server(ABC):
    """After `stop` or `kill`, `start` brings it back with the same data on the same ports."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.child: Child | None = None

    def reserve_port(self, name: str) -> int:
        """The port that this folder last had under this name if it is still free, or else another."""
        file = self.folder / "ports.json"
        ports = json.loads(file.read_text()) if file.exists() else {}
        ports[name] = port = free_port(ports.get(name))
        write_private(file, json.dumps(ports))
        return port

    @abstractmethod
    def _spawn(self) -> Child: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    def launch(self) -> None:
        """Starts it without waiting for it to answer."""
        self.kill()
        self.child = self._spawn()

    def wait_ready(self) -> None:
        assert self.child, "launch comes first"
        self.child.wait_until(self._answers)

    def start(self) -> Self:
        try:
            self.launch()
            self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        if self.child:
            self.child.terminate()
            self.child.wait()

    def kill(self) -> None:
        if self.child:
            self.child.kill()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
