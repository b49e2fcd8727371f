"""Copying a store while it is in use. With the store, everything else can be rebuilt."""

from pydantic import SecretStr

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.store import Store

_MARK = "backup-of-purveyor"  # holds "whole" once a backup has finished
_NEVER_CHANGED = (".parquet", ".safetensors")
_GROUP = "archive/group/"


def back_up(settings: Settings, destination: str) -> int:
    """Bring a copy of the store up to date, removals included. Gives the number of files in it."""
    source, copy = Store(settings), _store_at(settings, destination)
    there = set(copy.paths())
    if copy.locate("").startswith(source.locate("")) or (there and _MARK not in there):
        raise UserError("A backup needs an empty folder outside the store, or an earlier backup. Nothing was copied.")
    if not source.paths():
        raise UserError("The store is empty, so nothing was copied. Check the settings data and store.")
    if _MARK not in there:
        copy.write(_MARK, b"")
    # A file is removed only after its rows are in another, so two listings in a row with no loss hold every row.
    wanted: set[str] = set()
    whole_passes = 0
    while whole_passes < 2:
        whole_passes += 1
        for path in set(source.paths()) - wanted:
            try:
                if path not in there or not path.endswith(_NEVER_CHANGED):
                    copy.write(path, source.read(path))
                wanted.add(path)
            except FileNotFoundError:
                whole_passes = 0
    for path in there - wanted - {_MARK}:  # so that whoever was forgotten leaves the backup too
        copy.remove(path)
    copy.write(_MARK, b"whole")
    return len(wanted)


def restore(settings: Settings, origin: str) -> int:
    """Fill an empty store from a backup, or finish doing so. Gives the number of files."""
    copy, store = _store_at(settings, origin), Store(settings)
    paths = copy.paths()
    if _MARK not in paths or copy.read(_MARK) != b"whole":
        raise UserError("That is not a finished backup from `purveyor backup`.")
    # With a consumer group of its own, the archiver takes from Kafka whatever has come since the backup.
    paths = [path for path in paths if path != _MARK and not path.startswith(_GROUP)]
    if own := [path for path in set(store.paths()).difference(paths) if path.endswith(_NEVER_CHANGED)]:
        raise UserError(f"The store has data that the backup lacks, such as {min(own)}. Move the store away first.")
    for path in paths:
        store.write(path, copy.read(path))
    for name in store.names(_GROUP):
        store.remove(_GROUP + name)
    return len(paths)


def _store_at(settings: Settings, place: str) -> Store:
    store = Store(settings.model_copy(update={"store": SecretStr(place)}))
    store.check()
    return store
