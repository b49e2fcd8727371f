"""The `purveyor` command."""

import sys
from typing import Annotated

import typer

from purveyor.ops.cli import (
    alerts,
    backup,
    dashboard,
    dead_letters,
    demo,
    evaluate_backorder,
    evaluate_items,
    evaluate_suppliers,
    federate,
    forget,
    models,
    plan,
    publish,
    schemas,
    score,
    settings,
    status,
    suppliers,
    tail,
    train,
    trainer,
    up,
    worker,
)
from purveyor.schemas.errors import UserError

app = typer.Typer(
    help="Supplier shortlists, item recommendations and backorder alerts, streamed over Kafka.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's help takes longer to import than all the rest, and its tracebacks could show secrets.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    up.up,
    publish.publish,
    tail.tail,
    status.status,
    train.train,
    score.score,
    plan.plan,
    worker.worker,
    trainer.trainer,
    dashboard.dashboard,
    forget.forget,
    backup.backup,
    backup.restore,
    settings.settings,
    schemas.schemas,
):
    app.command(short_help=(command.__doc__ or "").partition(".")[0] + ".")(command)  # wrapped, where click would cut

evaluate = typer.Typer(help="Measure a model on files, beside baselines.", no_args_is_help=True)
for command in evaluate_suppliers.suppliers, evaluate_items.items, evaluate_backorder.backorder:
    evaluate.command()(command)

app.add_typer(evaluate, name="evaluate")
app.add_typer(models.app, name="models")
app.add_typer(suppliers.app, name="suppliers")
app.add_typer(alerts.app, name="alerts")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(federate.app, name="federate")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"purveyor {version('purveyor')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"purveyor: {error}")
