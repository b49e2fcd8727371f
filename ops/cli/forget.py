"""`purveyor forget`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def forget(
    role: Annotated[Literal["supplier", "purchaser", "buyer"], typer.Argument(help="What the id is of.")],
    identifier: Annotated[str, typer.Argument(metavar="ID", help="Exactly as it was published.")],
    settings: "Settings",
) -> None:
    """Remove someone from the archive, the state and the next models. This cannot be undone."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.schemas.errors import UserError
    from purveyor.streams.registry.files import ModelFiles
    from purveyor.streams.state.redis import connect_redis
    from purveyor.streams.trainer import erase

    async def remove() -> dict[str, int]:
        async with connect_redis(settings) as redis:
            return await erase.forget(settings, redis, role, identifier)

    if not identifier:
        raise UserError(f"Give the id of the {role}.")
    settings = connected(settings)
    found = ", ".join(f"{rows:,} in {topic}" for topic, rows in run(settings, remove()).items())
    said = [f"Forgot {role} {identifier!r}: {found}." if found else f"No message names {role} {identifier!r}."]

    kind, model_files = "items" if role == "buyer" else "suppliers", ModelFiles(settings)
    releases = model_files.releases(kind)
    if releases.serving and releases.held:
        said.append(f"A rollback holds the {kind} model, so it stays as it is until `purveyor models resume {kind}`.")
    elif releases.serving and model_files.entry(kind, releases.serving).received_until is None:
        said.append(f"The {kind} model was trained from files. Remove the {role} from them, and train it again.")
    elif releases.serving:
        said.append(f"The trainer will now replace the {kind} model.")
    said.append("Kafka keeps its copies until they expire, and older models stay until they are pruned.")
    typer.echo("\n".join(said), err=True)
