"""A topic's mapping, applied to its messages."""

import re
from collections.abc import Sequence

import polars as pl

from purveyor.schemas.envelopes import DatabaseRow
from purveyor.schemas.files import parts
from purveyor.schemas.files.conversion.convert import Conversion
from purveyor.schemas.files.conversion.notation import Notation
from purveyor.schemas.files.conversion.sources import Sources
from purveyor.schemas.files.sheets import JsonObject, JsonRecords
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import SUPPLIERS, Topic

_FLAG = re.compile("--(decimal|date-order|date-format)")  # which a topic has as settings of its mapping


def map_records(
    topic: Topic[Message], mapping: Mapping, records: Sequence[object]
) -> list[JsonObject | ValueError | None]:
    """For each record: the message's fields, why it is bad, or None if the mapping drops it.

    A record's result does not depend on the others. Raises UserError if the mapping does not fit the topic.
    """
    results: list[JsonObject | ValueError | None] = [
        None if isinstance(record, dict) else ValueError("it is not a JSON object") for record in records
    ]
    kinds: dict[bool, dict[int, JsonObject]] = {}
    for at, record in enumerate(records):
        if isinstance(record, dict):
            kinds.setdefault(isinstance(record, DatabaseRow), {})[at] = record
    conversion = Conversion(topic, mapping)
    for from_database, objects in kinds.items():
        notation = Notation(mapping, learn=False, counts_are_local=from_database)
        _map(conversion, JsonRecords(rows=list(objects), records=list(objects.values())), notation, results)
    return results


def map_key(topic: Topic[Message], mapping: Mapping, record: JsonObject) -> dict[str, str]:
    """The fields of the topic's key that the mapping finds in a record, which may lack all else."""
    sheet, plan = JsonRecords(rows=[0], records=[record]), Conversion(topic, mapping).plan
    sources = Sources(plan, sheet, Notation(mapping, learn=False))
    fields = {name: cells[0] for name in topic.key if (cells := sources.cells(name)) is not None}
    if topic is SUPPLIERS and not fields.get("supplier_id") and (names := sources.cells("name")) is not None:
        fields["supplier_id"] = pl.select(parts.firm_id(pl.lit(names))).item()
    return fields


def _map(
    conversion: Conversion, sheet: JsonRecords, notation: Notation, results: list[JsonObject | ValueError | None]
) -> None:
    topic, mapping = conversion.topic, conversion.mapping
    converted = conversion.convert(sheet, notation)
    table, reasons = pl.concat([converted.table, converted.retired]), {}
    if table[parts.ROW].is_duplicated().any() or not set(parts.BID).isdisjoint(parts.filled_columns(table)):
        table = parts.gathered(table, [pl.col(parts.ROW)], mapping.sum)
        reasons = {table[parts.ROW][at]: problem for at, problem in parts.over_limits(topic, table).items()}
    for row in table.select(parts.filled_columns(table)).iter_rows(named=True):
        at = row.pop(parts.ROW)
        results[at] = {name: value for name, value in row.items() if value is not None}
    reasons |= {converted.sheet.rows[at]: (name, str(error)) for at, (name, error) in converted.problems.items()}
    for at, (name, reason) in reasons.items():
        as_settings = _FLAG.sub(lambda flag: flag[1].replace("-", "_"), reason)
        results[at] = ValueError(f"{name}: {as_settings}")
