"""A topic's mapping, applied to its messages."""

import re
from collections.abc import Sequence

import polars as pl

from purveyor.schemas.files import parts
from purveyor.schemas.files.conversion.convert import Conversion
from purveyor.schemas.files.conversion.notation import Notation
from purveyor.schemas.files.sheets import JsonObject, JsonRecords
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import Topic

_FLAG = re.compile("--(decimal|date-order|date-format)")  # which a topic has as settings of its mapping


def map_records(
    topic: Topic[Message], mapping: Mapping, records: Sequence[object]
) -> list[JsonObject | ValueError | None]:
    """For each record: the message's fields, why it is bad, or None if the mapping drops it.

    A record's result does not depend on the others. Raises UserError if the mapping does not fit the topic.
    """
    objects = {at: record for at, record in enumerate(records) if isinstance(record, dict)}
    results: list[JsonObject | ValueError | None] = [
        None if at in objects else ValueError("it is not a JSON object") for at in range(len(records))
    ]
    sheet = JsonRecords(rows=list(objects), records=list(objects.values()))
    converted = Conversion(topic, mapping).convert(sheet, Notation(mapping, learn=False))
    table, reasons = pl.concat([converted.table, converted.retired]), {}
    if table[parts.ROW].is_duplicated().any():
        table = parts.gathered(table, [pl.col(parts.ROW)], mapping.sum)
        reasons = {table[parts.ROW][at]: problem for at, problem in parts.over_limits(topic, table).items()}
    for row in table.select(parts.filled_columns(table)).iter_rows(named=True):
        at = row.pop(parts.ROW)
        results[at] = {name: value for name, value in row.items() if value is not None}
    reasons |= {converted.sheet.rows[at]: (name, str(error)) for at, (name, error) in converted.problems.items()}
    for at, (name, reason) in reasons.items():
        as_settings = _FLAG.sub(lambda flag: flag[1].replace("-", "_"), reason)
        results[at] = ValueError(f"{name}: {as_settings}")
    return results
