"""Flags that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings

Command = Callable[..., None]
KindArgument = Annotated[Literal["suppliers", "items", "backorder"], typer.Argument(help="Which model.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Write JSON, as when piped.")]


def check_writable(out: Path | None) -> None:
    if out and not out.absolute().parent.is_dir():
        raise UserError(f"--out {out}: there is no folder {out.parent}.")


def shared_flags(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """A decorator that swaps a command's parameter `name` for the flags of `build`, and passes what they build."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: Any) -> None:
            built = build(**{flag: given.pop(flag) for flag in flags})
            command(**given, **{name: built})

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags.values())]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def read_settings(
    kafka: Annotated[str | None, typer.Option(help="Kafka bootstrap servers.")] = None,
    redis: Annotated[str | None, typer.Option(help="Redis URL.")] = None,
    data: Annotated[str | None, typer.Option(help="The data folder.")] = None,
    prefix: Annotated[str | None, typer.Option(help="The prefix of topics, groups and keys.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="A settings file other than purveyor.toml.", exists=True, dir_okay=False)
    ] = None,
    setting: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any setting, like partitions=12.")
    ] = None,
) -> "Settings":
    from tomllib import TOMLDecodeError

    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from purveyor.schemas.settings import Settings

    flags = {"kafka": kafka, "redis": redis, "data": data, "prefix": prefix, "config": config}
    for assignment in setting or ():
        name, equals, value = assignment.partition("=")
        if not equals or name.split(".")[0] not in Settings.model_fields:
            raise UserError(f"--set {name}: write NAME=VALUE, where NAME begins {', '.join(Settings.model_fields)}.")
        flags[name] = value
    # As variables, flags outrank the file and reach child processes too.
    for name, flag in flags.items():
        if flag is not None:
            os.environ["PURVEYOR_" + name.upper().replace(".", "__").replace("-", "_")] = str(flag)
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        raise UserError("Bad setting. " + "; ".join(problems)) from None
    except (TOMLDecodeError, SettingsError) as error:
        raise UserError(f"The settings cannot be read: {error}") from None


with_settings = shared_flags("settings", read_settings)
