"""`purveyor settings`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def settings(
    settings: "Settings", changed: Annotated[bool, typer.Option("--changed", help="Leave out the defaults.")] = False
) -> None:
    """Show the settings in effect, with secrets hidden."""
    import json

    from purveyor.ops.servers.discovery import beside_up

    for name, value in _flat(beside_up(settings).model_dump(mode="json", exclude_unset=changed)):
        typer.echo(f"{name} = {json.dumps(value, ensure_ascii=False)}")


def _flat(values: dict[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{section}{name}.")
        else:
            yield section + name, value
