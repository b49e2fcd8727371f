"""`purveyor train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import KindArgument, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings


@with_settings
@with_mapping
def train(
    kind: KindArgument,
    reader: "FileReader",
    settings: "Settings",
    paths: Annotated[list[Path] | None, typer.Argument(help="Files or folders; the archive if none.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write a model file, and publish nothing.", dir_okay=False)] = None,
    recipe: Annotated[Literal["default", "paper"], typer.Option(help="Ours, or the paper's method.")] = "default",
    parties: Annotated[int, typer.Option(min=1, help="backorder: simulate a federation of this many.")] = 1,
    split_by: Annotated[str | None, typer.Option(metavar="COLUMN", help="backorder: how rows go to parties.")] = None,
) -> None:
    """Train a model now, and publish it."""
    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli import terminal
    from purveyor.ops.cli.models import release
    from purveyor.ops.servers.discovery import connected

    federated: dict[str, Any] = {"parties": parties, "split_by": split_by} if parties > 1 or split_by else {}
    if federated and kind != "backorder":
        raise UserError("--parties and --split-by are for the backorder model only.")
    if out is None:
        settings = connected(settings)  # before the work, not after it
    elif not out.parent.is_dir():
        raise UserError(f"--out {out}: there is no folder {out.parent}.")
    if not paths:
        raise UserError("Give the files to train on.")
    tables = reader.tables(paths, KINDS[kind].learns_from, keep=[split_by] if split_by else [])
    with terminal.progress() as progress:
        model = KINDS[kind].training.train(tables, settings, recipe=recipe, progress=progress, **federated)
    figures = ", ".join(f"{name} {value:.3f}" for name, value in model.card.metrics.items())
    typer.echo(f"Trained on {model.card.rows:,} rows." + (f" On validation: {figures}." if figures else ""), err=True)
    if out is None:
        release(model, settings, f"trained from {', '.join(path.name for path in paths)}")
    else:
        out.write_bytes(model.to_bytes())
        typer.echo(f"Wrote {out}.", err=True)
