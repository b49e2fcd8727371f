"""`purveyor publish`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.ops.publishing import Keyed
    from purveyor.schemas.settings import Settings

_SAMPLE = 3  # messages that a dry run shows a person


@with_settings
@with_mapping
def publish(
    topic: Annotated[str, typer.Argument(help="An input topic, with or without the prefix.")],
    files: Annotated[list[Path], typer.Argument(help="CSV, Excel, Parquet, JSON or OCDS files, folders, or -.")],
    reader: "FileReader",
    settings: "Settings",
    history: Annotated[bool, typer.Option("--history", help="To be learned from, and not answered.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the files are read; send nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send files to an input topic."""
    import asyncio
    import gc

    from purveyor.ops import file_uses, publishing
    from purveyor.ops.cli import terminal
    from purveyor.ops.servers.discovery import connected
    from purveyor.schemas import topics
    from purveyor.schemas.files.reading import read_batches

    gc.set_threshold(100_000)  # a batch makes tens of thousands of objects, which reference counts then free
    usual_names = {settings.topic(one.name): one.name for one in topics.INPUTS}
    target = topics.find(usual_names.get(topic, topic), topics.INPUTS)
    if not dry_run:
        from purveyor.streams.monitoring import logs

        logs.configure(settings.log_level)
        settings = connected(settings, redis=False)
    paths = reader.files(files, target)
    if not paths:
        raise UserError(f"{files[0]} has no file for {target.name}.")
    whole = as_json or not terminal.out.is_terminal
    with reader.observed() as observer:
        tables = read_batches(paths, target, reader.mappings(target)[target.name], observer=observer)
        batches = (publishing.encoded(target, table, observer.bad_row) for table in publishing.ahead(tables))
        if dry_run:
            count, sample = _rehearse(batches, whole)
        else:
            count = asyncio.run(publishing.send(batches, target, settings, history=history))
    if dry_run:
        reader.describe()
        for value in () if whole else sample:
            terminal.out.print(terminal.plain(value[:1500]), soft_wrap=True)
        filled = set[str]().union(*(summary.filled for summary in reader.summaries))
        for sentence in file_uses.uses(target, filled, history) if count else ():
            terminal.err.print(terminal.plain(sentence), soft_wrap=True)
    verb = "Would publish" if dry_run else "Published"
    terminal.err.print(f"{verb} {count:,} message{'s' * (count != 1)} to {settings.topic(target.name)}.")


def _rehearse(batches: Iterator["Keyed"], whole: bool) -> tuple[int, list[str]]:
    """Count the messages and keep the first few. With `whole`, write them all."""
    count, sample = 0, []
    for batch in batches:
        sample += [value.decode() for _, value in batch[: max(0, _SAMPLE - count)]]
        count += len(batch)
        if whole and batch:
            typer.echo(b"\n".join(value for _, value in batch))
    return count, sample
