"""Shortlists for a table of events."""

from collections.abc import Iterator
from typing import Any

from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.shortlist import Shortlister
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.inputs import Supplier
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of, to_messages
from purveyor.schemas.topics import EVENTS, SUPPLIERS

BATCH = 1024  # events


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[dict[str, Any]]:
    """Answer every event, in order. Entries in the tables' directory replace those that the model was trained with."""
    scorer = storage.load(model) if model else MostActive.of(tables)
    stored = map(Supplier.model_validate, storage.stored_directory(model) if model else ())
    directory = SupplierIndex([*stored, *to_messages(SUPPLIERS, table_of(SUPPLIERS, tables))])
    shortlister = Shortlister(scorer, directory, settings.suppliers, model.card.version if model else None)
    for events in table_of(EVENTS, tables).iter_slices(BATCH):
        yield from shortlister.answer(to_messages(EVENTS, events))
