"""Reading a file written for one test."""

from dataclasses import dataclass, field

import pytest

from purveyor.schemas import tables
from purveyor.schemas.files import Observer, read_tables
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import SNAPSHOTS


@dataclass
class Read:
    rows: list = field(default_factory=list)
    bad: list = field(default_factory=list)
    summaries: list = field(default_factory=list)

    def column(self, name):
        return [row.get(name) for row in self.rows]

    @property
    def problems(self):
        return [(row.row, row.field) for row in self.bad]


def read_path(path, topic=SNAPSHOTS, **mapping):
    result = Read()
    observer = Observer(result.bad.append, result.summaries.append)
    table = read_tables([path], [topic], Mapping(**mapping), observer=observer)[topic.name]
    assert table.schema == tables.schema(topic.message)
    result.rows = [{name: value for name, value in row.items() if value is not None} for row in table.to_dicts()]
    return result


@pytest.fixture
def read(tmp_path):
    def read(content, topic=SNAPSHOTS, name="sample", **mapping):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(tmp_path / name, topic, **mapping)

    return read
