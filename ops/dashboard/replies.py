"""What the API's calls have in common: their paging, and their replies."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from aiohttp import web
from pydantic import BaseModel, Field

from purveyor.schemas.fields import Label

PATIENCE = 8  # seconds that a request waits for a server
_WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


class Paged(BaseModel):
    search: Label = ""
    start: int = Field(0, ge=0, le=10**9)
    size: int = Field(50, ge=1, le=1000)


def json_reply(content: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), content_type="application/json")


async def workbook_reply(name: str, write: Callable[[Path], object]) -> web.Response:
    def content() -> bytes:
        with TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            return path.read_bytes()

    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=await asyncio.to_thread(content), content_type=_WORKBOOK, headers=headers)
