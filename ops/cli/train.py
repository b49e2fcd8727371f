"""`purveyor train`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import KindArgument, check_writable, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings
    from purveyor.schemas.tables import Tables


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
    force: Annotated[bool, typer.Option("--force", help="Publish a model from files without the gate.")] = False,
) -> None:
    """Train a model now, and publish it if it passes the gate."""
    from purveyor.models.drift import with_profile
    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli import terminal
    from purveyor.ops.cli.models import release
    from purveyor.ops.servers.discovery import connected

    federated: dict[str, Any] = {"parties": parties, "split_by": split_by} if parties > 1 or split_by else {}
    if federated and kind != "backorder":
        raise UserError("--parties and --split-by are for the backorder model only.")
    if out is None:
        settings = connected(settings)  # before the work, not after it
    check_writable(out)
    if force and not paths:
        raise UserError("--force is for files. For the archive, train with --out, then `purveyor models publish`.")
    if paths:
        tables = reader.tables(paths, KINDS[kind].learns_from, keep=[split_by] if split_by else [])
    elif out is not None:
        tables = _archived(kind, settings)
    elif federated:
        raise UserError("--parties and --split-by only simulate a federation. Give files to train on, or --out.")
    else:
        _run_now(kind, settings, recipe)
        return
    reason, decided = f"trained from {', '.join(path.name for path in paths or ())}", {}
    with terminal.progress() as progress:

        def fit(tables: "Tables") -> "ModelFile":
            return KINDS[kind].training.train(tables, settings, recipe=recipe, progress=progress, **federated)

        if out is None and not force and (serving := _serving(kind, settings)):
            from purveyor.streams.trainer.file_gate import judge_files

            verdict = judge_files(serving, tables, settings, fit)
            if verdict.fault:
                raise UserError(f"The gate refused it: {verdict.reason.rstrip('.')}. --force publishes it anyway.")
            reason, decided = f"{reason}; {verdict.reason}", verdict.figures
        model = fit(tables)
    if out is None or "epsilon" not in model.card.metrics:  # a profile has no noise, and a file may be passed on
        model = with_profile(model, tables)
    figures = ", ".join(f"{name} {value:.3f}" for name, value in model.card.metrics.items())
    typer.echo(f"Trained on {model.card.rows:,} rows." + (f" On validation: {figures}." if figures else ""), err=True)
    if out is None:
        release(model, settings, reason, decided)
    else:
        out.write_bytes(model.to_bytes())
        typer.echo(f"Wrote {out}.", err=True)


def _serving(kind: str, settings: "Settings") -> "ModelFile | None":
    """None also where its file is lost or damaged."""
    from purveyor.streams.registry.files import ModelFiles

    files = ModelFiles(settings)
    with suppress(FileNotFoundError, UserError):
        if version := files.releases(kind).serving:
            return files.model(kind, version)
    return None


def _archived(kind: str, settings: "Settings") -> "Tables":
    from purveyor.models.kinds import KINDS
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.archive import read_archive

    most_rows = settings.trainer.most_rows
    if not (tables := read_archive(beside_up(settings), KINDS[kind].learns_from, most_rows=most_rows)):
        raise UserError(f"The archive has no {KINDS[kind].learns_from[0].name}. Give the files to train on.")
    return tables


def _run_now(kind: str, settings: "Settings", recipe: Literal["default", "paper"]) -> None:
    from purveyor.ops.cli import terminal
    from purveyor.ops.cli.reaching import run
    from purveyor.streams.trainer.run import run_by_hand

    with terminal.progress() as progress:
        ended = run(
            settings.model_copy(update={"log_level": "critical"}), run_by_hand(settings, kind, recipe, progress)
        )
    if ended.outcome != "released":
        lead = {"refused": f"The gate refused {ended.version}: ", "waiting": ""}.get(
            ended.outcome, "Nothing was released: "
        )
        raise UserError(f"{lead}{ended.reason.rstrip('.')}.")
    typer.echo(f"Published {kind} {ended.version}: {ended.reason}.", err=True)
