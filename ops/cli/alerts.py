"""`purveyor alerts`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from datetime import timedelta

    from purveyor.schemas.settings import Settings
    from purveyor.streams.alerts.search import OpenAlerts

app = typer.Typer(help="List and snooze open backorder alerts.", no_args_is_help=True)
SeverityChoice = StrEnum("SeverityChoice", ["critical", "high", "medium", "low"])
Sku = Annotated[str, typer.Argument(help="The item.")]
Location = Annotated[str | None, typer.Option(help="One location; otherwise all at which its alert is open.")]

_AT_A_TERMINAL = 50  # alerts
_UNITS = "seconds", "minutes", "hours", "days", "weeks"


@app.command("list")
@with_settings
def list_alerts(
    settings: "Settings",
    search: Annotated[str, typer.Option(help="Words in the SKU, location or reasons.")] = "",
    severity: Annotated[list[SeverityChoice] | None, typer.Option(help="Only these.", case_sensitive=False)] = None,
    snoozed: Annotated[bool, typer.Option("--snoozed", help="Only those that are snoozed.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="The snoozed ones too.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help=f"At most this many; {_AT_A_TERMINAL} in a table.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the open alerts, the gravest first."""
    import msgspec

    from purveyor.ops.cli.terminal import err, out
    from purveyor.ops.results import render
    from purveyor.schemas.topics import ALERTS
    from purveyor.streams.alerts.snoozes import Snoozes

    settings, alerts = _open_alerts(settings)
    active = Snoozes(settings).active()
    found = alerts.matching(active, search, "all" if everything else "snoozed" if snoozed else "active")
    found = found.of_severity([one.value for one in severity or ()])
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(found.page(active, size=count)))
        return
    shown = found.page(active, size=count or _AT_A_TERMINAL)
    for alert in shown:
        if until := alert["snoozed_until"]:
            alert["reasons"].insert(0, f"Snoozed until {until[:16].replace('T', ' ')} UTC")
    if shown:
        out.print(render(ALERTS.name, shown))
    err.print(f"{len(shown):,} of {len(alerts.table):,} open alerts." if len(alerts.table) else "No alert is open.")


@app.command()
@with_settings
def snooze(
    sku: Sku,
    settings: "Settings",
    location: Location = None,
    length: Annotated[str, typer.Option("--for", help="Like 30m, 4h, 3d or 2w.")] = "1d",
) -> None:
    """Hide an alert from the list and the webhook for a time. The topic still gets it."""
    _set(settings, sku, location, _duration(length))


@app.command()
@with_settings
def wake(sku: Sku, settings: "Settings", location: Location = None) -> None:
    """End a snooze now."""
    _set(settings, sku, location, _duration("0s"))


def _set(settings: "Settings", sku: str, location: str | None, length: "timedelta") -> None:
    from purveyor.ops.cli.terminal import plain
    from purveyor.streams.alerts.snoozes import Snoozes

    settings, alerts = _open_alerts(settings)
    snoozes, places = Snoozes(settings), alerts.locations(sku)
    if not length:
        places = snoozes.locations(sku)
    if not (places := [place for place in places if location is None or (place or "") == location]):
        state, flag = ("open", "") if length else ("snoozed", " --snoozed")
        where = f" at {location!r}" if location else ""
        raise UserError(f"No alert is {state} for {sku!r}{where}. See `purveyor alerts list{flag}`.")
    for place in places:
        try:
            until = snoozes.set(sku, place, length).until
        except OSError as error:
            raise UserError(f"The snooze cannot be written to the store ({error.strerror}).") from None
        outcome = f"snoozed until {until:%Y-%m-%d %H:%M} UTC" if length else "no longer snoozed"
        typer.echo(plain(f"{sku}{f' at {place}' if place else ''} is {outcome}."), err=True)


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


def _duration(text: str) -> "timedelta":
    import re
    from datetime import timedelta

    if match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *([a-z]+)", text.strip().lower()):
        for unit in _UNITS:
            if unit.startswith(match[2]):
                return timedelta(**{unit: float(match[1])})
    raise UserError(f"--for {text!r}: write a number and a unit, like 30m, 4h, 3d or 2w.")
