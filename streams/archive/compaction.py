"""Merging small files, and rewriting those that hold expired or forgotten rows."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from math import log
from typing import Any

from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import INPUTS, Topic
from purveyor.streams.archive.current import Current
from purveyor.streams.archive.erasures import note_paths
from purveyor.streams.archive.files import Archive, File

FAN_IN = 8  # files of about one size are merged once there are this many, so a row is rewritten only a few times
_FULL_ROWS = 200_000
_FULL_BYTES = 8 << 20  # compressed; with the rows, it bounds the memory that a merge or a reader needs for one file
_OVERDUE = timedelta(days=1)  # readers skip a row once it expires; its file is rewritten at most this much later


def tidy(settings: Settings, topic: Topic[Any]) -> None:
    """All the upkeep of a topic's files. Blocks, and raises OSError or Damaged."""
    compact(Archive(settings), topic)
    if topic.compacted:
        (current := Current(settings)).checkpoint(topic)
        if topic in INPUTS:
            compact(current, topic)


def compact(archive: Archive, topic: Topic[Any]) -> None:
    notes, cutoff = len(note_paths(archive.store, topic)), archive.cutoff(topic)
    overdue = cutoff - min(_OVERDUE, (datetime.now(UTC) - cutoff) / 10) if cutoff else None
    for file in archive.files(topic):
        if file.forgotten < notes or (overdue and file.oldest_ms < overdue.timestamp() * 1000):
            archive.replace(topic, [file])
    tiers = defaultdict(list)
    for file in archive.files(topic):
        if file.rows <= _FULL_ROWS // 2:
            tiers[int(log(max(1, file.rows / FAN_IN**2), FAN_IN))].append(file)
    for files in tiers.values():
        if len(files) >= FAN_IN:
            for group in _groups(archive, files):
                if len(group) > 1:
                    archive.replace(topic, group)


def _groups(archive: Archive, files: list[File]) -> Iterator[list[File]]:
    group: list[File] = []
    rows = size = 0
    for file in files:
        try:
            own_size = archive.store.size(file.path)
        except FileNotFoundError:
            continue
        if rows + file.rows > _FULL_ROWS or size + own_size > _FULL_BYTES:
            yield group
            group, rows, size = [], 0, 0
        group.append(file)
        rows, size = rows + file.rows, size + own_size
    yield group
