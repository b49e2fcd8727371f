"""`purveyor score`."""

import gc
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, KindArgument, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings

_SHOWN = 20  # answers, at a terminal


@with_settings
@with_mapping
def score(
    kind: KindArgument,
    paths: Annotated[list[Path], typer.Argument(help="Files or folders.")],
    reader: "FileReader",
    settings: "Settings",
    model: Annotated[
        Path | None, typer.Option(help="A model file; the published model if unset.", exists=True, dir_okay=False)
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write a .csv or .xlsx file for people.", dir_okay=False)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer from files, with no server."""
    import heapq

    import msgspec

    from purveyor.models.kinds import KINDS
    from purveyor.ops import offline
    from purveyor.streams.monitoring import logs

    chosen, warn = chosen_model(kind, model, settings), partial(typer.echo, err=True)
    gc.set_threshold(100_000)  # answers are many small objects, which reference counts free
    if out and out.resolve() in (path.resolve() for path in paths):
        raise UserError(f"--out would overwrite {out}.")
    logs.configure("error")
    results = offline.answers(kind, chosen, reader.tables(paths, KINDS[kind].scores_from), settings, warn)

    if out is not None:
        from purveyor.ops import spreadsheet

        spreadsheet.write(results, kind, out)
        typer.echo(f"Wrote {out}.", err=True)
    elif as_json or not sys.stdout.isatty():
        encoder = msgspec.json.Encoder()
        while some := list(islice(results, 1000)):
            sys.stdout.buffer.write(encoder.encode_lines(some))
    else:
        from purveyor.ops.cli import terminal
        from purveyor.ops.results import render

        if kind == "backorder":
            title, shown = "The riskiest", heapq.nlargest(_SHOWN, results, key=lambda result: result["probability"])
        else:
            title, shown = "The first answers", list(islice(results, _SHOWN))
        terminal.out.print(render(KINDS[kind].answers_on.name, shown, title=title, most=3))
        terminal.err.print("For all of them, pipe this command or give --out FILE.xlsx.")


def chosen_model(kind: str, path: Path | None, settings: "Settings") -> "ModelFile | None":
    """The file, or else the published model, or else None for the plain rule."""
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.offline import published_model

    chosen = ModelFile.read(path, kind) if path else published_model(kind, settings)
    if chosen is None:
        typer.echo(f"No {kind} model is published and --model is not given, so the plain rule answers.", err=True)
    return chosen
