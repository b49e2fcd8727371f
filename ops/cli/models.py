"""`purveyor models`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.options import JsonFlag, KindArgument, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.models.model_file import ModelFile
    from purveyor.schemas.settings import Settings

app = typer.Typer(help="List, publish, compare and roll back models.", no_args_is_help=True)
ModelPath = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file from `purveyor train --out`.")]


@app.command("list")
@with_settings
def list_models(settings: "Settings", as_json: JsonFlag = False) -> None:
    """Show each version, its figures, and why it was released or refused."""
    import json

    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli.terminal import out, table
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.registry.files import ModelFiles

    model_files = ModelFiles(beside_up(settings))
    versions = [version for kind in KINDS for version in model_files.versions(kind)]
    if as_json or not sys.stdout.isatty():
        sys.stdout.writelines(json.dumps(version) + "\n" for version in versions)
        return
    if not versions:
        out.print("No models yet. Plain rules answer until one is trained.")
        return
    rows = (
        (
            version["kind"],
            version["version"],
            "rolled back" if version["rolled_back"] else version["status"],
            f"{version['rows']:,}",
            " to ".join(version[end][:10] for end in ("data_from", "data_until") if version[end]),
            "\n".join(
                f"{name} {value:.3f}" for name, value in list((version["figures"] or version["metrics"]).items())[:4]
            ),
            version["reason"],
        )
        for version in versions
    )
    listing = table(("Model", "Version", "Status", "Rows", "Data", "Figures", "Why"), rows)
    listing.columns[1].no_wrap = True  # it is copied into `rollback --to`
    out.print(listing)


@app.command()
@with_settings
def publish(file: ModelPath, settings: "Settings") -> None:
    """Make a model file the one that serves."""
    from purveyor.models.model_file import ModelFile

    release(ModelFile.read(file), settings, f"published from {file.name}")


@app.command()
@with_settings
def rollback(
    kind: KindArgument,
    settings: "Settings",
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="A version other than the one before.")] = None,
) -> None:
    """Go back to an earlier version, and stay there until `models resume` or `models publish`."""
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.registry.releases import open_registry

    async def roll() -> str:
        async with open_registry(settings) as registry:
            return await registry.rollback(kind, to)

    settings = connected(settings)
    version = run(settings, roll())
    typer.echo(f"{kind} is held at {version}. `purveyor models resume {kind}` lets new versions in again.", err=True)


@app.command()
@with_settings
def resume(kind: KindArgument, settings: "Settings") -> None:
    """Lift a rollback's hold, so that the trainer releases new versions again."""
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.registry.files import ModelFiles

    ModelFiles(beside_up(settings)).lift_hold(kind)
    typer.echo(f"New versions of {kind} can be released again.", err=True)


@app.command()
@with_settings
def shadow(file: ModelPath, settings: "Settings") -> None:
    """Compare a model file with the serving model on the messages to come, publishing none of its answers."""
    from purveyor.models.model_file import ModelFile
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.registry.files import ModelFiles, RegistryEntry
    from purveyor.streams.registry.releases import check_numbers

    model, files = ModelFile.read(file), ModelFiles(beside_up(settings))
    kind, version = model.card.kind, model.card.version
    check_numbers(model)
    if files.releases(kind).serving == version:
        raise UserError(f"{version} is the serving {kind} model.")
    if not files.has(kind, version):
        files.put(RegistryEntry(card=model.card, decision="shadowed", reason=f"from {file.name}"), model.to_bytes())
    files.set_shadow(kind, version)
    typer.echo(f"{version} is the shadow. Once messages have come, run `purveyor models compare {kind}`.", err=True)


@app.command()
@with_settings
def compare(kind: KindArgument, settings: "Settings", as_json: JsonFlag = False) -> None:
    """Show what the shadow model would change, and how it and the serving model fare against outcomes."""
    from purveyor.models.kinds import KINDS
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.cli.terminal import out, table
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.runtime.continuity import archive_now
    from purveyor.streams.trainer import shadow

    settings = beside_up(settings)
    if settings.kafka and settings.redis:
        run(settings, archive_now(settings, KINDS[kind].scores_from))
    found = shadow.compare(settings, kind)
    if as_json or not sys.stdout.isatty():
        typer.echo(found.model_dump_json())
        return
    rival, since = found.serving or "the plain rule", f"{found.since.astimezone():%Y-%m-%d %H:%M}"
    out.print(f"Since {since}, {found.shadow} differs from {rival} in {found.changed:,} of {found.answers:,} answers.")
    if found.examples:
        rows = ((one.key, ", ".join(one.serving), ", ".join(one.shadow)) for one in found.examples)
        out.print(table(("For", "Serving", "Shadow"), rows))
    if not found.figures:
        out.print("Too few outcomes have come to judge them on.")
        return
    figures = " and ".join(f"{value:.3f} for the {which} model" for which, value in found.figures.items())
    verdict = f"The {found.better} model is clearly better." if found.better else "Neither is clearly better."
    out.print(f"On {found.cases:,} cases, {found.figure} is {figures}. {verdict}")


@app.command()
@with_settings
def promote(kind: KindArgument, settings: "Settings") -> None:
    """Make the shadow model the one that serves."""
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.registry.files import ModelFiles

    files = ModelFiles(settings := connected(settings))
    if (candidate := files.releases(kind).shadow) is None:
        raise UserError(f"There is no shadow {kind} model. Set one with `purveyor models shadow FILE`.")
    release(files.model(kind, candidate.version), settings, "promoted from the shadow")


@app.command()
@with_settings
def discard(kind: KindArgument, settings: "Settings") -> None:
    """Stop comparing the shadow model."""
    from purveyor.ops.servers.discovery import beside_up
    from purveyor.streams.registry.files import ModelFiles

    ModelFiles(beside_up(settings)).set_shadow(kind, None)
    typer.echo(f"There is now no shadow {kind} model.", err=True)


def release(model: "ModelFile", settings: "Settings", reason: str, figures: dict[str, float] | None = None) -> None:
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.registry.files import RegistryEntry
    from purveyor.streams.registry.releases import open_registry

    async def send() -> None:
        async with open_registry(settings) as registry:
            entry = RegistryEntry(card=model.card, decision="released", reason=reason, figures=figures or {})
            await registry.publish(model, entry)

    settings = connected(settings)
    run(settings, send())
    typer.echo(f"Published {model.card.kind} {model.card.version}.", err=True)
