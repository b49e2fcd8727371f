"""`purveyor evaluate items`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings


@with_settings
@with_mapping
def items(
    paths: Annotated[list[Path], typer.Argument(help="A folder of orders.*, and items.*, products.* and buyers.*.")],
    reader: "FileReader",
    settings: "Settings",
    recipe: Annotated[Literal["default", "paper"], typer.Option(help="The model to measure.")] = "default",
    ablations: Annotated[bool, typer.Option("--ablations", help="Also train the paper's five ablations.")] = False,
    depth: Annotated[
        Literal["name", "categories", "items"],
        typer.Option(help="How much was known of a new product before the order that followed it."),
    ] = "name",
    as_json: JsonFlag = False,
) -> None:
    """HR, NDCG and MRR of item recommendations on the latest orders, beside popularity and EASE."""
    from itertools import groupby

    import msgspec

    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli import terminal

    tables = reader.tables(paths, KINDS["items"].learns_from)

    from purveyor.models.items.comparison import KS, compare

    with terminal.progress() as progress:
        lines = compare(tables, settings, recipe=recipe, ablations=ablations, depth=depth, progress=progress)
    if as_json or not terminal.out.is_terminal:
        typer.echo(msgspec.json.encode({"recipe": recipe, "depth": depth, "lines": lines}))
        return
    for (name, group, buyers), found in groupby(lines, key=lambda line: (line.list, line.group, line.buyers)):
        rows = [
            (line.model, *(" ".join(f"{value:.3f}".lstrip("0") for value in each.values()) for each in figures))
            for line in found
            for figures in [(line.hr, line.ndcg, line.mrr)]
        ]
        columns = (f"{metric} at {', '.join(map(str, KS))}" for metric in ("HR", "NDCG", "MRR"))
        terminal.out.print(terminal.table(("Model", *columns), rows, f"{name}, {group} buyers ({buyers:,})"))
