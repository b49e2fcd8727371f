"""Scoring tables outside the stream, as `purveyor score` and the Python API do."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from purveyor.models.kinds import KINDS
from purveyor.models.model_file import ModelFile
from purveyor.ops.servers.discovery import beside_up
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables
from purveyor.streams.registry.files import ModelFiles


def published_model(kind: str, settings: Settings) -> ModelFile | None:
    files = ModelFiles(beside_up(settings))
    return files.model(kind, version) if (version := files.releases(kind).serving) else None


def answers(
    kind: str, model: ModelFile | None, tables: Tables, settings: Settings, warn: Callable[[str], object]
) -> Iterator[dict[str, Any]]:
    """A supplier that the service has blocked is not listed here either."""
    if kind == "suppliers":
        from purveyor.ops.supplier_service import with_directory

        tables = asyncio.run(with_directory(beside_up(settings), tables, warn))
    return KINDS[kind].scoring.score(model, tables, settings)
