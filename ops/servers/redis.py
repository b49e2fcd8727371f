"""Redis with its append-only file on, behind a password of its own."""

import json
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from purveyor.ops.servers.downloads import redis_program
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.server import HOST, Server, write_private


class Redis(Server):
    """`options` are added to those of redis.conf, and win over them."""

    def __init__(self, folder: Path, options: Mapping[str, object] | None = None) -> None:
        super().__init__(folder)
        self.options = dict(options or {})
        self.port = self.reserve_port("redis")
        file = self.folder / "password"
        if not file.exists():
            write_private(file, secrets.token_hex(24))
        self.password = file.read_text().strip()

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/0"

    def _spawn(self) -> Child:
        options = {
            "bind": HOST,
            "port": self.port,
            "protected-mode": "yes",
            "requirepass": self.password,
            "appendonly": "yes",
            "save": "",
            "maxmemory-policy": "noeviction",
            **self.options,
        }
        # In a file, because every user of the machine can read a command line.
        lines = (f"{name} {json.dumps(str(value), ensure_ascii=False)}\n" for name, value in options.items())
        write_private(self.folder / "redis.conf", "".join(lines))
        return Child("Redis", [redis_program(), "redis.conf"], log=self.folder / "redis.log", folder=self.folder)

    def _answers(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1) as connection:
            connection.sendall(f"AUTH {self.password}\r\nPING\r\n".encode())
            with connection.makefile("rb") as replies:
                return [replies.readline(), replies.readline()] == [b"+OK\r\n", b"+PONG\r\n"]
        return False
