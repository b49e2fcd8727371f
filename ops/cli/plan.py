"""`purveyor plan`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.ops.buy_list import BuyList
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings

_SHOWN = 30  # lines, at a terminal


@with_settings
@with_mapping
def plan(
    reader: "FileReader",
    settings: "Settings",
    paths: Annotated[list[Path] | None, typer.Argument(help="Files or folders; the running service if none.")] = None,
    model: Annotated[
        Path | None, typer.Option(help="For files: a model; the published one if unset.", exists=True, dir_okay=False)
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write a .xlsx or .csv file.", dir_okay=False)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Today's buy list, by supplier."""
    import msgspec

    from purveyor.ops import buy_list
    from purveyor.ops.cli.terminal import plain

    if out and out.resolve() in (path.resolve() for path in paths or ()):
        raise UserError(f"--out would overwrite {out}.")
    if model and not paths:
        raise UserError("--model is for files. The service plans with the model that it serves.")
    rows = _from_files(paths, reader, model, settings) if paths else _from_service(settings)
    found = buy_list.write(rows, out) if out else buy_list.BuyList.of(rows)
    if not out and (as_json or not sys.stdout.isatty()):
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(found.lines))
    elif not out and found.lines:
        _show(found)

    cost = buy_list.total(found.lines, "cost")
    summary = f"Items: {found.items:,}. To order: {len(found.lines):,}. Suppliers: {len(found.suppliers):,}."
    typer.echo(f"Wrote {out}. " * bool(out) + summary + (f" Cost: {cost:,.2f}." if cost else ""), err=True)
    for note, count in found.notes.items():
        typer.echo(plain(f"No quantity for {count:,} of the items. {note}"), err=True)
    if not found.items:
        typer.echo("No item has a snapshot. Publish inventory-snapshots, the newest without --history.", err=True)


def _from_files(paths: list[Path], reader: "FileReader", model: Path | None, settings: "Settings") -> Iterable[Any]:
    from purveyor.models.backorder.scoring import latest
    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli.score import chosen_model

    return latest(
        chosen_model("backorder", model, settings), reader.tables(paths, KINDS["backorder"].learns_from), settings
    )


def _from_service(settings: "Settings") -> Iterable[Any]:
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.alerts.planning import Planner
    from purveyor.streams.kafka.cluster import ensure_topics
    from purveyor.streams.state.redis import connect_redis

    async def read() -> Iterable[Any]:
        await ensure_topics(settings)  # which also fails soon if Kafka is away
        async with connect_redis(settings) as redis, Planner.open(settings, redis) as planner:
            return await planner.everything()

    settings = connected(settings)
    return run(settings, read())


def _show(found: "BuyList") -> None:
    from purveyor.ops.cli import terminal

    names = "supplier_id", "sku", "name", "location", "order_by", "alert"
    rows = (
        [*(str(line.get(name) or "") for name in names), f"{line['order_quantity']:,.10g}", f"{line['cost'] or 0:,.2f}"]
        for line in found.lines[:_SHOWN]
    )
    columns = "Supplier", "SKU", "Name", "Location", "Order by", "Alert", "Order", "Cost"
    terminal.out.print(terminal.table(columns, rows))
    if len(found.lines) > _SHOWN:
        terminal.err.print("For all of them, pipe this command or give --out FILE.xlsx.")
