"""`purveyor status`."""

from typing import TYPE_CHECKING, Any

import typer

from purveyor.ops.cli.options import JsonFlag, with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings

_EXIT = {"ok": 0, "down": 1, "degraded": 3}  # 2 is a mistake in the command line


@with_settings
def status(settings: "Settings", as_json: JsonFlag = False) -> None:
    """Show how the whole service is doing. Exits with 0 if it is well, 1 if it is down, and 3 if it is degraded."""
    import sys

    import msgspec

    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import out
    from purveyor.ops.servers.discovery import connected
    from purveyor.ops.status.report import read, sections

    settings = connected(settings)
    summary: dict[str, Any] = run(settings, read(settings))
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.write(msgspec.json.encode(summary) + b"\n")
    else:
        out.print(*sections(summary), sep="\n")
    raise typer.Exit(_EXIT[summary["state"]])
