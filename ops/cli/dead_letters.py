"""`purveyor dead-letters`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings

app = typer.Typer(help="List and replay messages that could not be answered.", no_args_is_help=True)
TopicOption = Annotated[str | None, typer.Option(help="Only those from this input topic.")]

_AT_A_TERMINAL = 20  # letters


@app.command("list")
@with_settings
def list_letters(
    settings: "Settings",
    topic: TopicOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Those that have been replayed too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the letters that have not been replayed: the latest in a table, or all of them, whole, as JSON."""
    from collections import deque

    import msgspec

    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import err, out, table
    from purveyor.streams.dead_letters.read import Replayed, all_letters, brief

    settings, source = _connected(settings, topic)
    replayed, as_lines = Replayed(settings).times(), as_json or not sys.stdout.isatty()
    latest: deque[dict[str, Any]] = deque(maxlen=_AT_A_TERMINAL)

    async def read() -> int:
        total = 0
        async for letters in all_letters(settings):
            chosen = [one for one in letters if source in (None, one.topic) and (everything or one.id not in replayed)]
            total += len(chosen)
            if as_lines:
                lines = [one.model_dump() | {"replayed_at": replayed.get(one.id)} for one in chosen]
                sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
            else:
                latest.extend(map(brief, chosen[-_AT_A_TERMINAL:]))
        return total

    total = run(settings, read())
    if latest:
        rows = [
            (
                one["id"],
                one["topic"],
                "(replayed) " * (one["id"] in replayed) + one["reason"][:200],
                one["preview"][:80],
            )
            for one in latest
        ]
        shown = table(("Id", "Topic", "Why", "Message"), rows)
        shown.columns[0].no_wrap = True  # it is there to be copied
        out.print(shown)
    if not as_lines:
        err.print(f"The latest {len(latest)} of {total:,}." if total else "No dead letter is waiting.")


@app.command("replay")
@with_settings
def replay_letters(
    settings: "Settings",
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Letters, from `list`.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that are waiting.")] = False,
    topic: TopicOption = None,
    again: Annotated[bool, typer.Option("--again", help="Even if they have been replayed before.")] = False,
) -> None:
    """Send letters back to their topics as they first arrived. Exits with 3 if any had to be left."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import plain
    from purveyor.streams.dead_letters.replay import replay

    if bool(ids) == bool(everything or (topic and not ids)):
        raise UserError("Name the letters to replay by their ids, or else give --all or --topic.")
    settings, source = _connected(settings, topic)
    outcome = run(settings, replay(settings, ids or None, topic=source, again=again))
    for name, reason in outcome.skipped.items():
        typer.echo(plain(f"Left {name}: {reason}."), err=True)
    typer.echo(f"Replayed {outcome.replayed:,}.", err=True)
    raise typer.Exit(3 if outcome.skipped else 0)


def _connected(settings: "Settings", topic: str | None) -> tuple["Settings", str | None]:
    """The settings, and the topic's name in Kafka."""
    from purveyor.ops.servers.discovery import connected

    settings = connected(settings, redis=False)
    return settings, topic and settings.topic(settings.topic_named(topic))
