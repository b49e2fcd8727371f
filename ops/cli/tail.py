"""`purveyor tail`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def tail(
    topic: Annotated[str, typer.Argument(help="Like backorder-alerts.")],
    settings: "Settings",
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with what the topic already holds.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="End after this many messages.")] = None,
    exit_at_end: Annotated[bool, typer.Option("--exit", help="End when there are no more, without waiting.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Follow a topic."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.kafka.cluster import Cluster, ensure_topics
    from purveyor.streams.kafka.topic_reader import reading

    settings = connected(settings, redis=False)
    name = settings.topic_named(topic)
    show = _as_lines if as_json or not sys.stdout.isatty() else _as_table

    async def follow() -> None:
        await ensure_topics(settings)
        left = count
        async with reading(Cluster.of(settings), settings.topic(name), from_start=from_start) as reader:
            async for _, records in reader.catch_up() if exit_at_end else reader.follow():
                values = [record.value for record in records if record.value is not None][:left]
                show(name, values)
                if left is not None and not (left := left - len(values)):
                    return

    run(settings, follow())


def _as_lines(topic: str, values: list[bytes]) -> None:
    # In JSON, a raw line break can only be white space.
    sys.stdout.buffer.write(b"".join(value.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n" for value in values))
    sys.stdout.buffer.flush()


def _as_table(topic: str, values: list[bytes]) -> None:
    import json

    from purveyor.ops.cli.terminal import out, plain
    from purveyor.ops.results import render

    try:
        out.print(render(topic, [json.loads(value) for value in values]))
    except (ValueError, KeyError, TypeError):  # not ours, or not JSON
        for value in values:
            out.print(plain(value.decode(errors="replace")))
