"""Train, score and publish from Python, with pandas DataFrames.

A frame is read exactly as a file with the same columns would be, so a mapping works here too. The first bad row
raises UserError, before anything is trained or sent.
"""

import asyncio
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeVar

import pandas as pd
from pydantic import ValidationError

from purveyor.models.drift import with_profile
from purveyor.models.kinds import KINDS, ModelKind
from purveyor.models.model_file import Kind, ModelFile
from purveyor.ops import offline, publishing, spreadsheet
from purveyor.ops.servers.discovery import connected
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import Observer, read_batches, read_tables
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.registry.releases import open_registry

__all__ = ["UserError", "load", "publish", "release", "save", "score", "train"]

T = TypeVar("T")
Frames: TypeAlias = pd.DataFrame | dict[str, pd.DataFrame]
"""One frame for the kind's main topic, or frames by topic name."""
MappingFields = dict[str, Any] | None
"""What a mapping file would hold, like `{"columns": {"sku": "Part No"}}`. It is for the main topic."""


def train(kind: Kind, data: Frames, *, mapping: MappingFields = None, settings: Settings | None = None) -> ModelFile:
    """Learn a model of `suppliers`, `items` or `backorder`. It needs no server."""
    tables = _tables(data, _kind(kind).learns_from, mapping)
    return with_profile(KINDS[kind].training.train(tables, settings or Settings()), tables)


def score(
    kind: Kind,
    data: Frames,
    model: ModelFile | None = None,
    *,
    mapping: MappingFields = None,
    settings: Settings | None = None,
) -> pd.DataFrame:
    """The rows of `purveyor score --out`: one for each ranked supplier or item, or for each snapshot.

    Without a `model` the published one answers, or else the plain rule.
    """
    tables, settings = _tables(data, _kind(kind).scores_from, mapping), settings or Settings()
    if model is not None and model.card.kind != kind:
        raise UserError(f"This is a model for {model.card.kind}, not for {kind}.")
    model = model or offline.published_model(kind, settings)
    results = _beside_any_loop(partial(offline.answers, kind, model, tables, settings, warnings.warn))
    header, rows = spreadsheet.sheet_of(results, kind)
    return pd.DataFrame(list(rows), columns=list(header))


def publish(
    topic: str,
    frame: pd.DataFrame,
    *,
    history: bool = False,
    mapping: MappingFields = None,
    settings: Settings | None = None,
) -> int:
    """Send rows to an input topic, and give the number of messages. With `history` they are not answered."""
    target, service = topics.find(topic, topics.INPUTS), connected(settings or Settings(), redis=False)
    with TemporaryDirectory() as folder:
        tables = read_batches([_as_file(frame, Path(folder), topic)], target, _mapping(mapping))
        batches = [publishing.encoded(target, table, Observer().bad_row) for table in tables]
    return _beside_any_loop(lambda: asyncio.run(publishing.send(iter(batches), target, service, history=history)))


def release(model: ModelFile, *, settings: Settings | None = None) -> None:
    """Make the service serve this model. Like `purveyor models publish`, it passes no gate."""

    async def send() -> None:
        async with open_registry(connected(settings or Settings())) as registry:
            entry = RegistryEntry(card=model.card, decision="released", reason="published from Python")
            await registry.publish(model, entry)

    _beside_any_loop(lambda: asyncio.run(send()))


def save(model: ModelFile, path: str | Path) -> None:
    Path(path).write_bytes(model.to_bytes())


def load(path: str | Path) -> ModelFile:
    return ModelFile.read(Path(path))


def _beside_any_loop(work: Callable[[], T]) -> T:
    """A notebook already runs an event loop on its own thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _kind(name: str) -> ModelKind:
    if name not in KINDS:
        raise UserError(f"There is no model of the kind {name!r}. Choose from: {', '.join(KINDS)}.")
    return KINDS[name]


def _mapping(fields: MappingFields) -> Mapping:
    try:
        return Mapping.model_validate(fields or {})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise UserError(f"Bad mapping. {'; '.join(problems)}.") from None


def _tables(data: Frames, wanted: Sequence[topics.Topic[Message]], mapping: MappingFields) -> Tables:
    with TemporaryDirectory() as folder:
        for name, frame in (data if isinstance(data, dict) else {wanted[0].name: data}).items():
            _as_file(frame, Path(folder), topics.find(name, tuple(wanted)).name)
        return read_tables([Path(folder)], wanted, _mapping(mapping))


def _as_file(frame: pd.DataFrame, folder: Path, topic: str) -> Path:
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"{topic}: give a pandas DataFrame, not a {type(frame).__name__}.")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise UserError(f"{topic}: the column {frame.columns[frame.columns.duplicated()][0]!r} is there twice.")
    # Parquet gives a column one type, and a column from a spreadsheet often mixes numbers and text.
    mixed = [
        name
        for name, column in frame.items()
        if column.dtype == object
        and pd.api.types.infer_dtype(column).startswith("mixed")
        and column.map(pd.api.types.is_scalar).all()
    ]
    try:
        frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path := folder / f"{topic}.parquet", index=False)
    except (ValueError, TypeError) as error:
        raise UserError(f"{topic}: a column mixes values of different shapes ({error}).") from None
    return path
