"""`purveyor backup` and `purveyor restore`."""

from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings

Place = Annotated[str, typer.Argument(metavar="PLACE", help="A folder or an fsspec URL.")]


@with_settings
def backup(place: Place, settings: "Settings") -> None:
    """Copy all that is needed to recover. The service may be running, and a repeat copies only what has changed."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.archive.archiver import ARCHIVED
    from purveyor.streams.archive.backup import back_up
    from purveyor.streams.runtime.continuity import archive_now

    settings = beside_up(settings)
    if settings.kafka and settings.redis:
        run(settings, archive_now(settings, ARCHIVED))
    else:
        typer.echo("No service is running, so messages that are only in Kafka are left out.", err=True)
    try:
        typer.echo(f"The backup has {back_up(settings, place):,} files.", err=True)
    except OSError as error:
        raise UserError(f"The backup failed ({error.strerror or type(error).__name__}). Run it again.") from None


@with_settings
def restore(place: Place, settings: "Settings") -> None:
    """Fill an empty store from a backup. Stop the service first; it rebuilds the rest when it starts."""
    from purveyor.ops.servers.discovery import claim
    from purveyor.streams.archive import backup

    try:
        with claim(settings):
            typer.echo(f"Restored {backup.restore(settings, place):,} files.", err=True)
    except OSError as error:
        raise UserError(f"The restore failed ({error.strerror or type(error).__name__}). Run it again.") from None
