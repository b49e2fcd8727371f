"""`purveyor dead-letters`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings

app = typer.Typer(help="List, replay and dismiss messages that could not be answered.", no_args_is_help=True)
TopicOption = Annotated[str | None, typer.Option(help="Only those from this input topic.")]
SearchOption = Annotated[
    str, typer.Option(metavar="TEXT", help="Only those with this in their reason, key or message.")
]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Letters, from `list`.")]
AllFlag = Annotated[bool, typer.Option("--all", help="All that are waiting.")]

_AT_A_TERMINAL = 20  # letters


@app.command("list")
@with_settings
def list_letters(
    settings: "Settings",
    topic: TopicOption = None,
    search: SearchOption = "",
    everything: Annotated[bool, typer.Option("--all", help="Those that have been replayed or dismissed too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the letters that are waiting: the latest in a table, or all of them, whole, as JSON."""
    from collections import deque

    import msgspec

    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import err, out, table
    from purveyor.streams.dead_letters.read import Dismissed, Replayed, Selection, all_letters, brief

    settings, source = _connected(settings, topic)
    replayed, as_lines = Replayed(settings).times(), as_json or not sys.stdout.isatty()
    selection, done = Selection(None, source, search), replayed | Dismissed(settings).times()
    latest: deque[dict[str, Any]] = deque(maxlen=_AT_A_TERMINAL)

    async def read() -> int:
        total = 0
        async for letters in all_letters(settings):
            chosen = [one for one in letters if one in selection and (everything or one.id not in done)]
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
    ids: Ids = None,
    everything: AllFlag = False,
    topic: TopicOption = None,
    search: SearchOption = "",
    again: Annotated[bool, typer.Option("--again", help="Even if they have been replayed before.")] = False,
) -> None:
    """Send letters back to their topics as they first arrived. Exits with 3 if any had to be left."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import plain
    from purveyor.streams.dead_letters.replay import replay

    _check_choice("replay", ids, everything, topic or search)
    settings, source = _connected(settings, topic)
    outcome = run(settings, replay(settings, ids or None, topic=source, text=search, again=again))
    for name, reason in outcome.skipped.items():
        typer.echo(plain(f"Left {name}: {reason}."), err=True)
    typer.echo(f"Replayed {outcome.replayed:,}.", err=True)
    raise typer.Exit(3 if outcome.skipped else 0)


@app.command("dismiss")
@with_settings
def dismiss_letters(
    settings: "Settings",
    ids: Ids = None,
    everything: AllFlag = False,
    topic: TopicOption = None,
    search: SearchOption = "",
) -> None:
    """Leave letters unanswered, so that they no longer count as waiting."""
    from purveyor.ops.cli.reaching import run
    from purveyor.streams.dead_letters.read import Selection, dismiss

    _check_choice("dismiss", ids, everything, topic or search)
    settings, source = _connected(settings, topic)
    count = run(settings, dismiss(settings, Selection(set(ids) if ids else None, source, search)))
    typer.echo(f"Dismissed {count:,}.", err=True)


def _check_choice(verb: str, ids: list[str] | None, everything: bool, narrowed: str | None) -> None:
    if bool(ids) == bool(everything or (narrowed and not ids)):
        raise UserError(f"Name the letters to {verb} by their ids, or else give --all, --topic or --search.")


def _connected(settings: "Settings", topic: str | None) -> tuple["Settings", str | None]:
    """The settings, and the topic's name in Kafka."""
    from purveyor.ops.servers.discovery import connected

    settings = connected(settings, redis=False)
    return settings, topic and settings.topic(settings.topic_named(topic))
