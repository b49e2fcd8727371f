"""How a command finds the running `purveyor up`: a lock that dies with it, and a record of its addresses."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, Field, SecretStr, field_serializer

from purveyor.ops.servers.server import write_private
from purveyor.schemas.errors import UserError
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.settings import Settings

_LOCK, _RECORD = "up.lock", "up.json"
_SHARED = ("kafka", "redis", "store", "prefix", "topics", "mappings")  # what a command must have in common with `up`
_START_SECONDS = 300  # a first start includes downloads


class Running(BaseModel):
    format: Literal[1] = 1
    kafka: str
    redis: SecretStr
    store: SecretStr | None
    prefix: str
    topics: dict[str, str]
    mappings: dict[str, Mapping]
    dashboard: str = Field(repr=False)

    @field_serializer("redis", "store")
    def _revealed(self, secret: SecretStr | None) -> str | None:
        return secret.get_secret_value() if secret else None


def data_folder(settings: Settings) -> Path:
    return Path(settings.data).absolute()


def connected(settings: Settings, *, redis: bool = True) -> Settings:
    """The settings, with those that are unset taken from the running `purveyor up`. `redis=False` needs Kafka alone."""
    if settings.kafka and (settings.redis or not redis):
        return beside_up(settings)
    up = running(settings)
    if not up:
        needed = {"PURVEYOR_KAFKA": not settings.kafka, "PURVEYOR_REDIS": redis and not settings.redis}
        names = " and ".join(name for name, missing in needed.items() if missing)
        raise UserError(f"No `purveyor up` is running on {data_folder(settings)}. Run `purveyor up`, or set {names}.")
    return _completed(settings, up)


def beside_up(settings: Settings) -> Settings:
    """The same for a command that can do without `up`. It waits for none, and ignores one on another Kafka."""
    with suppress(FileNotFoundError):
        if _is_claimed(folder := data_folder(settings)) and settings.kafka in (None, (up := _record(folder)).kafka):
            return _completed(settings, up)
    return settings


def _record(folder: Path) -> Running:
    return Running.model_validate_json((folder / _RECORD).read_bytes())


def _completed(settings: Settings, up: Running) -> Settings:
    given = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    return settings.model_copy(update={name: getattr(up, name) for name in _SHARED if name not in given})


def running(settings: Settings) -> Running | None:
    """The record of the `purveyor up` on the data folder. One that is still starting is waited for."""
    folder = data_folder(settings)
    deadline = time.monotonic() + _START_SECONDS
    while _is_claimed(folder):
        try:
            return _record(folder)
        except FileNotFoundError:
            if time.monotonic() > deadline:
                raise UserError(f"The `purveyor up` on {folder} is not ready. See what it has printed.") from None
            time.sleep(0.1)
    return None


@contextmanager
def claim(settings: Settings) -> Iterator[None]:
    """Holds the data folder for one `purveyor up`."""
    folder = data_folder(settings)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / _LOCK).open("a")
    except OSError as error:
        raise UserError(f"{folder} cannot be the data folder ({error.strerror}). Set PURVEYOR_DATA.") from None
    with lock:
        if not _is_claimed(folder):
            (folder / _RECORD).unlink(missing_ok=True)  # a killed one's, before the lock makes it look current
        # A command that looks for `up` holds the lock for an instant.
        if not any(_locks(lock, fcntl.LOCK_EX, after=pause) for pause in (0, 0.05, 0.1, 0.2)):
            raise UserError(f"`purveyor up` is already running on {folder}. Stop it, or give this one another --data.")
        try:
            yield
        finally:
            (folder / _RECORD).unlink(missing_ok=True)


def announce(settings: Settings, dashboard: str) -> None:
    record = Running(**{name: getattr(settings, name) for name in _SHARED}, dashboard=dashboard)
    write_private(data_folder(settings) / _RECORD, record.model_dump_json())


def _is_claimed(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open() as lock:
            return not _locks(lock, fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        raise UserError(f"The data folder {folder} belongs to another user. Set PURVEYOR_DATA.") from None


def _locks(file: IO[str], kind: int, after: float = 0) -> bool:
    time.sleep(after)
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
