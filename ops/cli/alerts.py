"""`purveyor alerts`."""

import re
import sys
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings
    from purveyor.streams.alerts.search import OpenAlerts, Suppliers

app = typer.Typer(help="List, snooze and close backorder alerts.", no_args_is_help=True)
SeverityChoice = StrEnum("SeverityChoice", ["critical", "high", "medium", "low"])
Sku = Annotated[str, typer.Argument(help="The item.")]
Location = Annotated[str | None, typer.Option(help="One location; otherwise all at which its alert is open.")]

_AT_A_TERMINAL = 50  # alerts
_UNITS = "seconds", "minutes", "hours", "days", "weeks"
_TIMES = ["%Y-%m-%d", "%Y-%m-%d %H:%M"]
_PATIENCE = 10  # seconds that a search waits for the suppliers' names


@app.command("list")
@with_settings
def list_alerts(
    settings: "Settings",
    search: Annotated[str, typer.Option(help="Words in the SKU, name, location, supplier or reasons.")] = "",
    location: Annotated[str | None, typer.Option(help="Only at exactly this location.")] = None,
    supplier: Annotated[str | None, typer.Option(help="Only items bought from this supplier, by its id.")] = None,
    severity: Annotated[list[SeverityChoice] | None, typer.Option(help="Only these.", case_sensitive=False)] = None,
    snoozed: Annotated[bool, typer.Option("--snoozed", help="Only those that are snoozed.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="The snoozed ones too.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help=f"At most this many; {_AT_A_TERMINAL} in a table.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the open alerts, the most urgent first."""
    import msgspec

    from purveyor.ops.cli.terminal import err, out
    from purveyor.ops.results import render
    from purveyor.schemas.topics import ALERTS
    from purveyor.streams.alerts.snoozes import Snoozes

    settings, alerts = _open_alerts(settings)
    active = Snoozes(settings).active()
    matching = alerts.where(location=location, supplier_id=supplier).of_severity([one.value for one in severity or ()])
    matching = matching.search(search, _suppliers(settings) if search else {})
    found = matching.showing("all" if everything else "snoozed" if snoozed else "active", active)
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(found.page(active, size=count)))
    else:
        shown = found.page(active, size=count or _AT_A_TERMINAL)
        for alert in shown:
            if until := alert["snoozed_until"]:
                alert["reasons"].insert(0, f"Snoozed until {_local(datetime.fromisoformat(until))}")
        if shown:
            out.print(render(ALERTS.name, shown))
        err.print(f"{len(shown):,} of {len(alerts):,} open alerts." if alerts else "No alert is open.")
    if not snoozed and (hidden := len(matching) - len(found)):
        err.print(f"{hidden:,} snoozed {'alert is' if hidden == 1 else 'alerts are'} not shown. Add --all.")


@app.command()
@with_settings
def snooze(
    sku: Sku,
    settings: "Settings",
    location: Location = None,
    length: Annotated[str | None, typer.Option("--for", help="Like 30m, 4h, 3d or 2w. A day by default.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_TIMES, help="A date or a time, in your time zone.")] = None,
) -> None:
    """Hide an alert from the list and the webhook for a time, or until it worsens. The topic still gets it."""
    if length and until:
        raise UserError("Give --for or --until, and not both.")
    _set(settings, sku, location, until.astimezone() if until else _duration(length or "1d"))


@app.command()
@with_settings
def wake(sku: Sku, settings: "Settings", location: Location = None) -> None:
    """End a snooze now."""
    _set(settings, sku, location, _duration("0s"))


@app.command()
@with_settings
def close(
    sku: Sku,
    settings: "Settings",
    location: Annotated[str | None, typer.Option(help="One location; otherwise all that have the item.")] = None,
) -> None:
    """Retire an item: close its alert and forget its past. A new snapshot brings it back."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import plain
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.alerts.retiring import retire

    settings = connected(settings)
    for place, done in run(settings, retire(settings, sku, location)).items():
        outcome = "is retired" if done else "will be retired as soon as a worker gets to it"
        typer.echo(plain(f"{sku}{f' at {place}' if place else ''} {outcome}."), err=True)


def _set(settings: "Settings", sku: str, location: str | None, end: timedelta | datetime) -> None:
    from purveyor.ops.cli.terminal import plain
    from purveyor.streams.alerts.snoozes import Snoozes

    settings, alerts = _open_alerts(settings)
    snoozes = Snoozes(settings)
    if not (found := alerts.where(sku=sku, location=location).showing("all" if end else "snoozed", snoozes.active())):
        state, flag = ("open", "") if end else ("snoozed", " --snoozed")
        where = f" at {location!r}" if location else ""
        raise UserError(f"No alert is {state} for {sku!r}{where}. See `purveyor alerts list{flag}`.")
    for alert in found.page({}):
        try:
            until = snoozes.set(alert, end).until
        except OSError as error:
            raise UserError(f"The snooze cannot be written to the store ({error.strerror}).") from None
        place, outcome = alert["location"], f"snoozed until {_local(until)}" if end else "no longer snoozed"
        typer.echo(plain(f"{sku}{f' at {place}' if place else ''} is {outcome}."), err=True)


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"


def _open_alerts(settings: "Settings") -> tuple["Settings", "OpenAlerts"]:
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.alerts.search import OpenAlerts
    from purveyor.streams.state.redis import connect_redis

    async def read() -> OpenAlerts:
        async with connect_redis(settings) as redis:
            return await OpenAlerts.read(redis, settings)

    settings = connected(settings)
    return settings, run(settings, read())


def _suppliers(settings: "Settings") -> "Suppliers":
    import asyncio

    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import err
    from purveyor.schemas.topics import SUPPLIERS
    from purveyor.streams.archive.current import durable_table
    from purveyor.streams.shutdown import cancel

    async def read() -> "Suppliers":
        table = durable_table(settings, SUPPLIERS)
        following = asyncio.create_task(table.follow())
        try:
            await asyncio.wait_for(table.ready.wait(), _PATIENCE)
        except TimeoutError:
            err.print("The suppliers could not be read from Kafka, so their names are not searched.")
        await cancel(following)
        return table.entries

    return run(settings, read())


def _duration(text: str) -> timedelta:
    if match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *([a-z]+)", text.strip().lower()):
        for unit in _UNITS:
            if unit.startswith(match[2]):
                return timedelta(**{unit: float(match[1])})
    raise UserError(f"--for {text!r}: write a number and a unit, like 30m, 4h, 3d or 2w.")
