"""`purveyor federate`."""

import json
from collections import deque
from collections.abc import Coroutine
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, check_writable, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.federation import Round
    from purveyor.schemas.settings import Settings

app = typer.Typer(help="Train the backorder model with other companies, sharing no rows.", no_args_is_help=True)

T = TypeVar("T")
RosterFlag = Annotated[Path | None, typer.Option("--roster", help="The members' public keys.")]
KeyFlag = Annotated[Path | None, typer.Option("--key", help="Your private key.")]


def _federated(settings: "Settings", roster: Path | None, key: Path | None = None) -> "Settings":
    from purveyor.ops.servers.discovery import connected

    flags = {name: path for name, path in {"roster": roster, "key": key}.items() if path}
    settings = settings if settings.federation.kafka else connected(settings, redis=False)
    return settings.model_copy(update={"federation": settings.federation.model_copy(update=flags)})


def _attend(
    settings: "Settings", role: str, name: str | None, work: Coroutine[Any, Any, T], endless: bool = False
) -> T:
    """Do the work as a process that has metrics and health checks, and that signs off when it is told to stop."""
    from purveyor.ops.cli import reaching
    from purveyor.streams.monitoring.reporter import Reporter
    from purveyor.streams.shutdown import until_signal

    results: list[T] = []

    async def attended() -> None:
        async with Reporter(settings, role, name).shown():
            results.append(await work)

    reaching.run(settings, until_signal(attended()))
    if not results:
        raise typer.Exit(0 if endless else 130)  # a script must not take a run that was stopped for one that ended
    return results[0]


def _report(model: "ModelFile", out: Path | None) -> None:
    from purveyor.models.backorder.coordinator import contributors
    from purveyor.ops.cli import terminal

    figures = ", ".join(f"{name} {value:.3f}" for name, value in model.card.metrics.items())
    terminal.err.print(f"Model {model.card.version}, from {model.card.rows:,} rows: {figures}", soft_wrap=True)
    terminal.err.print(f"Contributors: {', '.join(contributors(model))}.", soft_wrap=True)
    if out:
        out.write_bytes(model.to_bytes())
        terminal.err.print(f"Wrote {out}.", soft_wrap=True)


def _show(call: "Round") -> None:
    from purveyor.ops.cli import terminal
    from purveyor.streams.federation.status import trouble

    facts: dict[str, object] = {
        "Run": call.run,
        "Stage": call.stage,
        "Round": f"{min(call.round, call.plan.rounds)} of {call.plan.rounds}, since {call.since:%Y-%m-%d %H:%M:%S} UTC",
        "Present": ", ".join(call.present),
        "Missing": ", ".join(call.missing),
        "Problem": trouble(call),
    }
    if outcome := call.outcome:
        facts |= {"Last run ended": f"{outcome.at:%Y-%m-%d %H:%M:%S} UTC", "Failure": outcome.failure}
        facts |= {"Contributors": ", ".join(outcome.contributors), **outcome.figures}
    terminal.out.print(terminal.table(("Federation", ""), (fact for fact in facts.items() if fact[1])))
    if call.refusals:
        refusals = ((each.party or "(unverified)", each.reason, each.count, each.last_round) for each in call.refusals)
        terminal.out.print(terminal.table(("Refused from", "Reason", "Updates", "Last in round"), refusals))


@app.command()
def keygen(
    name: Annotated[str, typer.Argument(help="Your name on the roster, or `coordinator`.")],
    out: Annotated[Path | None, typer.Option(help="The private key's file; NAME.key if unset.")] = None,
) -> None:
    """Make a private key, and print its line for the roster."""
    from pydantic import TypeAdapter, ValidationError

    from purveyor.schemas.federation import Name
    from purveyor.streams.federation.roster import generate_key

    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise UserError("A name is up to 64 letters, digits, hyphens and underscores.") from None
    path = out or Path(f"{name}.key")
    public = generate_key(path)
    typer.echo(f"Wrote {path}. Keep it private, and share only the roster line.", err=True)
    # A dotted key, so that the lines make a roster in any order.
    typer.echo(f'{name if name == "coordinator" else "parties." + name} = "{public}"')


@app.command()
@with_settings
def coordinate(
    settings: "Settings",
    roster: RosterFlag = None,
    key: KeyFlag = None,
    recipe: Annotated[Literal["default", "paper"], typer.Option(help="How to train.")] = "default",
    out: Annotated[Path | None, typer.Option(help="Keep the final model in this file.", dir_okay=False)] = None,
    repeat: Annotated[
        bool, typer.Option("--repeat", help="Keep running, and open a run whenever a party asks.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Drop an interrupted run instead of resuming it.")] = False,
) -> None:
    """Lead a run: gather the parties' updates, round by round, and send them the model."""
    from purveyor.models.kinds import NotEnoughData
    from purveyor.ops.cli import terminal
    from purveyor.streams.federation import coordinator as coordinating
    from purveyor.streams.federation.run import RunFailed
    from purveyor.streams.federation.status import share_done

    check_writable(out)
    settings = _federated(settings, roster, key)

    async def one_run(fresh: bool) -> None:
        calls: deque[Round] = deque(maxlen=1)

        def watch(call: "Round") -> None:
            calls.append(call)
            progress(*share_done(call))

        with terminal.progress() as progress:
            model = await coordinating.coordinate(settings, recipe=recipe, fresh=fresh, on_demand=repeat, watch=watch)
        _show(calls[0])
        _report(model, out)

    async def run_after_run() -> None:
        for number in count():
            try:
                await one_run(fresh and not number)
            except (NotEnoughData, RunFailed) as error:
                terminal.err.print(str(error))

    _attend(settings, "coordinator", None, run_after_run() if repeat else one_run(fresh), repeat)


@app.command()
@with_settings
@with_mapping
def join(
    reader: "FileReader",
    settings: "Settings",
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Your snapshots and outcomes; the archive if none.")
    ] = None,
    roster: RosterFlag = None,
    key: KeyFlag = None,
    out: Annotated[Path | None, typer.Option(help="Write the model here, and publish nothing.", dir_okay=False)] = None,
    wait: Annotated[float | None, typer.Option(help="Give up after so many seconds with no round.", min=1)] = None,
) -> None:
    """Take part in the current or next run, and serve its model if it is no worse on your own held-out rows."""
    from purveyor.models.backorder.training import training_rows
    from purveyor.models.drift import with_profile
    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli import reaching, terminal
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.federation import acceptance
    from purveyor.streams.federation import party as joining
    from purveyor.streams.federation.roster import Member
    from purveyor.streams.federation.status import share_done

    check_writable(out)
    settings = _federated(settings if out else connected(settings), roster, key)
    name = Member.of(settings.federation, coordinating=False).name  # a wrong key is told before the data is read
    topics = KINDS["backorder"].learns_from
    if paths:
        tables = reader.tables(paths, topics)
    else:
        from purveyor.streams.archive import read_archive
        from purveyor.streams.archive.catch_up import catch_up

        if settings.kafka:
            reaching.run(settings, catch_up(settings, topics))
        tables = read_archive(settings, topics)
    rows = training_rows(tables, settings)
    terminal.err.print(f"Joining with {len(rows):,} labelled snapshots.")
    with terminal.progress() as progress:
        progress("Waiting for the coordinator", 0)
        work = joining.join(rows, settings, patience=wait, watch=lambda call: progress(*share_done(call)))
        model = _attend(settings, "party", name, work)
    _report(model, out)
    if out:
        verdict = acceptance.check(model, None, rows, settings)
        terminal.err.print(f"{'Checked' if verdict.passed else 'Do not use it'}: {verdict.reason}.", soft_wrap=True)
    else:
        verdict = reaching.run(settings, acceptance.adopt(with_profile(model, tables), rows, settings))
        terminal.err.print(f"{'Published' if verdict.passed else 'Not published'}: {verdict.reason}.", soft_wrap=True)


@app.command()
@with_settings
def status(settings: "Settings", roster: RosterFlag = None, as_json: JsonFlag = False) -> None:
    """Show the latest round: who is there, what was refused, and how the last run ended."""
    from purveyor.ops.cli import reaching, terminal
    from purveyor.streams.federation.roster import Roster
    from purveyor.streams.federation.status import described, recent_rounds

    settings = _federated(settings, roster)
    Roster.known(settings) or Roster.of(settings.federation)  # the second says that none is set
    calls = reaching.run(settings, recent_rounds(settings))
    if not calls:
        terminal.err.print("There are no rounds from this roster's coordinator.")
    elif as_json or not terminal.out.is_terminal:
        typer.echo(json.dumps(described(calls[-1])))
    else:
        _show(calls[-1])
