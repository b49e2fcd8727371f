"""A worker's name in its consumer groups."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from secrets import token_hex

from filelock import FileLock, Timeout

from purveyor.schemas.settings import Settings


@contextmanager
def worker_id(settings: Settings) -> Iterator[str]:
    """A name that no running worker has, and that a worker restarted with the same data folder gets again."""
    with ExitStack() as held:
        name = settings.worker_id or f"{socket.gethostname()}-{_take_slot(Path(settings.data) / 'workers', held)}"
        yield name


def _take_slot(folder: Path, held: ExitStack) -> str:
    token = token_hex(3)
    with suppress(OSError):  # with nowhere to keep the name, a restart only has to wait for the old session to end
        for slot in count():
            with suppress(Timeout):
                held.enter_context(FileLock(folder / f"{slot}.lock", blocking=False))
                file = folder / str(slot)
                if not file.exists():
                    file.write_text(token)
                return file.read_text()
    return token
