"""`purveyor schemas`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def schemas(
    settings: "Settings",
    out: Annotated[
        Path | None, typer.Option(help="Write it to this folder, with openapi.json and JSON Schemas.", file_okay=False)
    ] = None,
) -> None:
    """Write the AsyncAPI document of the topics, and their JSON Schemas."""
    from purveyor.schemas import contract

    if out is None:
        typer.echo(json.dumps(contract.asyncapi(settings), indent=2))
        return
    documents = {f"{name}.schema.json": schema for name, schema in contract.json_schemas().items()}
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, document in (
            {"asyncapi.json": contract.asyncapi(settings), "openapi.json": contract.openapi()} | documents
        ).items():
            (out / name).write_text(json.dumps(document, indent=2) + "\n")
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error.strerror}.") from None
    typer.echo(f"Wrote asyncapi.json, openapi.json and {len(documents)} JSON Schemas to {out}.", err=True)
