"""The backorder job as a skilled user writes it around the model: pydantic objects, and one matrix for a batch.

An item's state is its alert's status and then its readings, the newest first.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import astuple
from operator import attrgetter

import msgspec
import numpy as np
from pydantic import BaseModel, ValidationError

from purveyor.models.backorder.alerts import message
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.status import Status
from purveyor.models.backorder.memory import readings
from purveyor.models.backorder.memory.batch import Memory, StockRows
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.series import DAY, LENGTH, Series, Window
from purveyor.models.backorder.snapshots import AT, INPUTS, STATED, free_stock
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.streams.kafka.producer import Outgoing

_STATUS, _READING = struct.Struct("<4IdI?3d"), struct.Struct("<If")
_NEW = _STATUS.pack(*astuple(Status()))
_STATED, _STATUS_FIELDS = attrgetter(*STATED), attrgetter(*Status.__slots__)
_NO_TERMS = Memory(Series.unpack([]), Series.unpack([]), Calendar({}), {})
_CHUNK = 2000  # rows whose readings fit in the processor's cache


class ChangeEvent(BaseModel):
    after: InventorySnapshot


def key_of(sku: str, location: str | None) -> str:
    return f"{sku}/{location}"


def parse(values: Sequence[bytes]) -> list[InventorySnapshot]:
    snapshots, flat, wrapped = [], InventorySnapshot.model_validate_json, ChangeEvent.model_validate_json
    for value in values:
        try:
            snapshots.append(wrapped(value).after if value.startswith(b'{"before"') else flat(value))
        except ValidationError:
            continue
    return snapshots


def decide(
    scorer: BackorderScorer,
    snapshots: list[InventorySnapshot],
    read: Callable[[list[str]], Sequence[bytes | None]],
    kept: int,
) -> tuple[list[Outgoing], dict[str, bytes]]:
    """The changes to publish, and the states to write. An item keeps so many readings; 1 is no memory."""
    keys = [key_of(snapshot.sku, snapshot.location) for snapshot in snapshots]
    stated = np.array([_STATED(snapshot) for snapshot in snapshots], np.float32)
    times, stock = np.array([snapshot.as_of.timestamp() for snapshot in snapshots]), free_stock(stated)
    states: dict[str, bytes] = {}
    fresh, pasts, head, size = [], [], _STATUS.size, _READING.size
    for row, (key, stored, at, units) in enumerate(
        zip(keys, read(keys), times.astype(int).tolist(), stock.tolist(), strict=True)
    ):
        state = states.get(key) or stored or _NEW
        past = state[head:]
        if past:
            last = _READING.unpack_from(past)[0]
            if last >= at:
                continue
            past = past[size * (last // DAY == at // DAY) :][: size * (kept - 1)]
        states[key] = state[:head] + _READING.pack(at, units) + past
        fresh.append(row)
        pasts.append(past)

    x = np.full((len(fresh), len(INPUTS)), np.nan, np.float32, order="F")
    x[:, : len(STATED)], times, stock = stated[fresh], times[fresh], stock[fresh]
    x[:, AT["national_inv"]] = stock
    for start in range(0, len(fresh) * (kept > 1), _CHUNK):
        some = slice(start, start + _CHUNK)
        for name, values in readings.summary(stock[some], _window(pasts[some], times[some])).items():
            x[some, AT[name]] = values
    skus, locations, suppliers = (
        np.array([getattr(snapshots[row], name) for row in fresh], object)
        for name in ("sku", "location", "supplier_id")
    )
    scored = scorer(StockRows(skus, locations, suppliers, times, x, np.zeros(len(fresh), bool)), {})

    changed: dict[int, Status] = {}
    for place, (row, call, at) in enumerate(zip(fresh, scored.calls.tolist(), times.tolist(), strict=True)):
        state = states[keys[row]]
        if call > 0 or state[0]:  # it is open, or should be
            status = Status(*_STATUS.unpack_from(state))
            if status.observe(call, at, x.item(place, AT["days_between"])):
                changed[place] = status
            states[keys[row]] = _STATUS.pack(*_STATUS_FIELDS(status)) + state[head:]
    if not changed:
        return [], states
    alerts = message.alerts(scorer, scored.part(list(changed), scorer.settings), _NO_TERMS, list(changed.values()))
    encode = msgspec.json.encode
    return [(keys[fresh[at]].encode(), encode(alert), []) for at, alert in zip(changed, alerts, strict=True)], states


def _window(pasts: list[bytes], times: np.ndarray) -> Window:
    count = np.fromiter(map(len, pasts), np.intp) // _READING.size
    width = min(int(count.max()), LENGTH)
    padded = b"".join([past.ljust(width * _READING.size, b"\0") for past in pasts])
    points = np.frombuffer(padded, [("at", "<u4"), ("value", "<f4")]).reshape(len(pasts), width)
    age = (times.astype(np.uint32)[:, None] - points["at"]).astype(np.float32) / np.float32(DAY)
    return Window(age, points["value"].copy(), count)
