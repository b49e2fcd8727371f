"""`purveyor evaluate suppliers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.settings import Settings

_KS = (1, 3, 5, 10, 20)
_PICTURES = (".png", ".svg", ".pdf")


@with_settings
@with_mapping
def suppliers(
    paths: Annotated[list[Path], typer.Argument(help="Events, and participations and suppliers if you have them.")],
    reader: "FileReader",
    settings: "Settings",
    method: Annotated[
        Literal["time", "nested-cv", "replay"],
        typer.Option(help="Test on the latest fifth; on the paper's 8 x 5 folds; or on that fifth while retraining."),
    ] = "time",
    recipe: Annotated[Literal["default", "paper"], typer.Option(help="The model to measure.")] = "default",
    k: Annotated[
        list[int] | None, typer.Option("--k", "-k", help="A list length; 1, 3, 5, 10, 20 if unset.", min=1, max=1000)
    ] = None,
    every: Annotated[int, typer.Option(help="Days between retrainings in a replay.", min=1, max=3650)] = 14,
    delay: Annotated[int, typer.Option(help="Days until an outcome is known in a replay.", min=0, max=3650)] = 30,
    plot: Annotated[Path | None, typer.Option(help="Draw the figures to a .png, .svg or .pdf.", dir_okay=False)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Precision, recall and NDCG of supplier shortlists, beside popularity and a purchaser-only FM."""
    from datetime import timedelta

    import msgspec

    from purveyor.models.kinds import KINDS
    from purveyor.models.suppliers import comparison, evaluation
    from purveyor.ops.cli import terminal
    from purveyor.schemas.errors import UserError

    if plot and (plot.suffix.lower() not in _PICTURES or not plot.parent.is_dir()):
        raise UserError(f"--plot {plot}: name a {', '.join(_PICTURES)} file in a folder that exists.")
    tables = reader.tables(paths, KINDS["suppliers"].learns_from)
    rounds: list[comparison.Fold] | comparison.Replay
    if method == "replay":
        rounds = comparison.Replay(tables, settings, timedelta(every), timedelta(delay))
        how = f"replayed, with retraining every {every} days and outcomes {delay} days late"
    elif method == "nested-cv":
        rounds, how = comparison.cross_validation(tables), "by nested cross-validation"
    else:
        rounds, how = comparison.by_time(tables, settings), "later than those trained on"
    fits = comparison.contenders(settings.suppliers, recipe, tuned=method == "nested-cv", replayed=method == "replay")
    with terminal.progress() as progress:
        directory = evaluation.directory_of(tables)
        result = comparison.compare(rounds, fits, sorted(set(k or _KS)), settings.suppliers, directory, progress)

    title = f"{result.events:,} events, {how}"
    if as_json or not terminal.out.is_terminal:
        typer.echo(msgspec.json.encode({"method": method, **msgspec.to_builtins(result)}))
    else:
        rows = [
            (line.k, line.model, line.precision, line.recall, f"{line.ndcg:.3f} ± {line.ndcg_error:.3f}")
            for line in sorted(result.lines, key=lambda line: line.k)
        ]
        terminal.out.print(terminal.table(("k", "Model", "Precision", "Recall", "NDCG"), rows, title))
    if plot:
        from purveyor.models.suppliers.figure import draw

        draw(result, title, plot)
