"""`purveyor evaluate backorder`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings

_PARTIES = 5  # where neither --parties nor --split-by is given


@with_settings
@with_mapping
def backorder(
    paths: Annotated[list[Path], typer.Argument(help="Snapshots, and outcomes if you have them.")],
    reader: "FileReader",
    settings: "Settings",
    parties: Annotated[int | None, typer.Option(help="Parties to deal the rows out to; 5 if unset.", min=1)] = None,
    split_by: Annotated[str | None, typer.Option(help="Deal by this column's groups or ranges.")] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Train the paper's recipe too.")] = False,
    model: Annotated[
        Path | None, typer.Option(help="Test this model on all rows, and train none.", exists=True, dir_okay=False)
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Backorder risk beside days of cover: warnings, their notice, calibration, and what each party gains."""
    import msgspec

    from purveyor.models.backorder import report
    from purveyor.models.kinds import KINDS
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.cli import terminal
    from purveyor.schemas import topics
    from purveyor.schemas.tables import table_of

    given = ModelFile.read(model, "backorder") if model else None
    tables = reader.tables(paths, KINDS["backorder"].learns_from, keep=[split_by] if split_by else [])
    if given:
        result = report.of_model(given, tables, settings)
    else:
        column = table_of(topics.SNAPSHOTS, tables).schema.get(split_by or "")
        count = parties or (1 if column and not column.is_numeric() else _PARTIES)
        with terminal.progress() as progress:
            result = report.of_training(tables, settings, count, split_by, paper=paper, progress=progress)
    if as_json or not terminal.out.is_terminal:
        typer.echo(msgspec.json.encode(result))
        return
    terminal.out.print(
        f"Trained on {result.training_rows:,} snapshots and tested on {result.test_rows:,},"
        f" of which {result.test_backorders:,} went on backorder.\n"
    )
    sections = {
        "Warnings for items in stock": result.in_stock,
        "Items that were already empty": result.empty,
        "All rows": result.quality,
        "If only the riskiest rows alert": result.budgets,
        "Calibration": result.calibration,
        "PR-AUC on each party's own test rows": result.parties,
    }
    for title, lines in sections.items():
        if lines:
            columns = [name.replace("_", " ") for name in lines[0]]
            terminal.out.print(terminal.table(columns, (list(line.values()) for line in lines), title))
