"""Reading a file written for one test."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from purveyor.schemas import tables
from purveyor.schemas.files import Observer, read_tables
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import SNAPSHOTS

ROOT = Path(__file__).parents[3]
CASES = ROOT / "tests" / "cases"


def documented(name):
    return tomllib.loads((ROOT / "docs" / "mappings" / f"{name}.toml").read_text("utf-8"))


def case_mapping(case):
    return tomllib.loads((CASES / case / "mapping.toml").read_text("utf-8"))


@dataclass
class Read:
    rows: list = field(default_factory=list)
    bad: list = field(default_factory=list)
    summaries: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    def column(self, name):
        return [row.get(name) for row in self.rows]

    def cells(self, *names):
        return [tuple(map(row.get, names)) for row in self.rows]

    @property
    def problems(self):
        return [(row.row, row.field) for row in self.bad]


def read_path(path, topic=SNAPSHOTS, **mapping):
    result = Read()
    observer = Observer(result.bad.append, result.summaries.append, note=result.notes.append)
    table = read_tables(path if isinstance(path, list) else [path], [topic], Mapping(**mapping), observer=observer)[
        topic.name
    ]
    assert table.schema == tables.schema(topic.message)
    result.rows = [{name: value for name, value in row.items() if value is not None} for row in table.to_dicts()]
    return result


@pytest.fixture
def read(tmp_path):
    def read(content, topic=SNAPSHOTS, name="sample", **mapping):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(tmp_path / name, topic, **mapping)

    return read
