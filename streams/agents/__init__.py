"""One agent for each job. A new job is a class here and an entry in JOBS."""

from typing import Any

from purveyor.streams.agents.backorder import Backorder
from purveyor.streams.agents.items import Items
from purveyor.streams.agents.suppliers import Suppliers
from purveyor.streams.agents.validation import Validation
from purveyor.streams.runtime.job import Job

JOBS: tuple[type[Job[Any]], ...] = (Suppliers, Items, Backorder, Validation)
