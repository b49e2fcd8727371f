"""The flags of every command that reads users' files."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from purveyor.ops.cli.options import Command, shared_flags
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.ops.cli.file_reader import FileReader

BAD_ROWS_STATUS = 3  # the work was done, on the good rows only


def _pairs(flag: str, given: list[str] | None) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for assignment in given or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--{flag} {assignment}: write it as NAME=VALUE.")
        pairs.setdefault(name.strip(), []).append(value)
    return pairs


def _repeatable(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def _reader(
    mapping: Annotated[
        Path | None, typer.Option(help="A TOML file with the settings below.", exists=True, dir_okay=False)
    ] = None,
    column: Annotated[
        list[str] | None, _repeatable("FIELD=COLUMN", "A field's column; repeat to join several.")
    ] = None,
    compute: Annotated[list[str] | None, _repeatable("NAME=SQL", "A new column, from the row's others.")] = None,
    extract: Annotated[list[str] | None, _repeatable("FIELD=REGEX", "The part of a field's cell to read.")] = None,
    optional: Annotated[list[str] | None, _repeatable("COLUMN", "A column that a file may lack.")] = None,
    lookup: Annotated[list[str] | None, _repeatable("FILE=COLUMN", "Add a second file's columns, by this one.")] = None,
    locations: Annotated[list[str] | None, _repeatable("COLUMN", "A column that is one location's stock.")] = None,
    constant: Annotated[list[str] | None, _repeatable("FIELD=VALUE", "A field's value in every row.")] = None,
    value: Annotated[list[str] | None, _repeatable("FIELD:CELL=VALUE", "Read a cell as another; * is any.")] = None,
    multiply: Annotated[list[str] | None, _repeatable("FIELD=FACTOR", "Scale a field's numbers.")] = None,
    sum: Annotated[list[str] | None, _repeatable("FIELD", "Add up a field over a message's rows.")] = None,
    drop: Annotated[list[str] | None, _repeatable("COLUMN=VALUE", "Leave out these rows.")] = None,
    only: Annotated[list[str] | None, _repeatable("COLUMN=VALUE", "Read these rows only.")] = None,
    repeats: Annotated[
        Literal["add", "last", "separate"] | None, typer.Option(help="Of rows for one item, location and time.")
    ] = None,
    missing: Annotated[list[str] | None, _repeatable("CELL", "A cell or id that means unknown.")] = None,
    lead_time_unit: Annotated[Literal["days", "weeks", "months"] | None, typer.Option(help="Weeks if unset.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None,
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="Of day, month and year.")] = None,
    date_format: Annotated[str | None, typer.Option(help="A strptime format for unusual dates.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Of times that name none; UTC if unset.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    bad_rows: Annotated[Path | None, typer.Option(help="Save the bad rows to this CSV file.", dir_okay=False)] = None,
) -> "FileReader":
    from purveyor.ops.cli.file_reader import FileReader

    values: dict[str, dict[str, str]] = {}
    for name, readings in _pairs("value", value).items():
        field, _, cell = name.partition(":")
        values.setdefault(field, {})[cell] = readings[-1]
    flags = {
        "columns": _pairs("column", column),
        "computed": {name: given[-1] for name, given in _pairs("compute", compute).items()},
        "extract": {name: given[-1] for name, given in _pairs("extract", extract).items()},
        "optional": optional,
        "lookup": [{"file": str(Path(file).absolute()), "on": on} for file, on in _pairs("lookup", lookup).items()],
        "locations": locations,
        "sum": sum,
        "constants": {name: given[-1] for name, given in _pairs("constant", constant).items()},
        "values": values,
        "multiply": {name: given[-1] for name, given in _pairs("multiply", multiply).items()},
        "drop": _pairs("drop", drop),
        "only": _pairs("only", only),
        "repeats": repeats,
        "missing": missing,
        "lead_time_unit": lead_time_unit,
        "decimal": decimal,
        "date_order": date_order,
        "date_format": date_format,
        "timezone": timezone,
        "encoding": encoding,
        "sheet": sheet,
    }
    return FileReader(mapping, {name: flag for name, flag in flags.items() if flag}, bad_rows)


def with_mapping(command: Command) -> Command:
    """Give a command the mapping flags, as its parameter `reader`. If rows were bad, it ends with BAD_ROWS_STATUS."""

    @functools.wraps(command)
    def reporting(reader: "FileReader", **given: Any) -> None:
        with reader:
            command(reader=reader, **given)
        if reader.bad_rows:
            raise typer.Exit(BAD_ROWS_STATUS)

    return shared_flags("reader", _reader)(reporting)
