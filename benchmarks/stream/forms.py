"""The ways in which producers write a snapshot."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_SOURCE = {
    "version": "3.0.8.Final",
    "connector": "postgresql",
    "name": "erp",
    "ts_ms": 1774022400000,
    "snapshot": "false",
    "db": "erp",
    "sequence": '["24023128","24023184"]',
    "schema": "public",
    "table": "stock",
    "txId": 555,
    "lsn": 24023184,
    "xmin": None,
}

TIDY, DATE, MAPPED = "tidy", "a date without a time", "a field renamed by a mapping"
FORMS: dict[str, Callable[[Fields], Fields]] = {
    TIDY: lambda fields: fields,
    "a numeric sku": lambda fields: fields | {"sku": int(fields["sku"])},
    "an unknown field": lambda fields: fields | {"planner": "north-2"},
    DATE: lambda fields: fields | {"as_of": fields["as_of"].date()},
    "a Debezium envelope": lambda fields: {
        "before": None,
        "after": fields,
        "source": _SOURCE,
        "op": "u",
        "ts_ms": 1774022400123,
        "transaction": None,
    },
    "flags as 0 and 1": lambda fields: {name: int(own) if type(own) is bool else own for name, own in fields.items()},
    MAPPED: lambda fields: {"on_hand" if name == "national_inv" else name: own for name, own in fields.items()},
}
MIX = tuple(form for form in FORMS if form != MAPPED)  # a mapping holds for the whole topic
MAPPING = {"PURVEYOR_MAPPINGS": '{"inventory-snapshots": {"columns": {"national_inv": "on_hand"}}}'}
