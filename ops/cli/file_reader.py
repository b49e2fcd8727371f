"""Reading files for a command: with a progress bar, and with the same account of bad rows everywhere."""

import shutil
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from purveyor.ops import spreadsheet
from purveyor.ops.cli import terminal
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import BadRow, FileSummary, Observer, read_tables
from purveyor.schemas.files.reading import files_by_topic
from purveyor.schemas.files.report import ASIDES_NAMED
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.tables import Tables
from purveyor.schemas.topics import INPUTS, Topic

_SHOWN = 10  # bad rows


class FileReader(ExitStack):
    def __init__(self, mapping_file: Path | None, flags: dict[str, Any], bad_rows_file: Path | None) -> None:
        super().__init__()
        self.bad_rows = 0
        self.summaries: list[FileSummary] = []
        self._mapping_file, self._flags, self._bad_rows_file = mapping_file, flags, bad_rows_file
        self._save: spreadsheet.RowWriter | None = None

    def tables(self, paths: Sequence[Path], topics: Sequence[Topic[Message]], keep: Sequence[str] = ()) -> Tables:
        with self.observed() as observer:
            return read_tables(self.on_disk(paths), topics, self.mappings(topics[0]), keep=keep, observer=observer)

    def files(self, paths: Sequence[Path], topic: Topic[Message]) -> list[Path]:
        return files_by_topic(self.on_disk(paths), [topic], Observer(note=_say)).get(topic, [])

    def mappings(self, first: Topic[Message]) -> dict[str, Mapping]:
        """By topic. The flags, and what the file says outside a section named after a topic, are the first topic's."""
        try:
            given = tomllib.loads(self._mapping_file.read_text("utf-8-sig")) if self._mapping_file else {}
            sections = {topic.name: given.pop(topic.name) for topic in INPUTS if topic.name in given}
            main = Mapping.model_validate(_overlaid(given, sections.pop(first.name, {}), self._flags))
            notation = main.notation().model_dump(exclude_defaults=True)
            return {first.name: main} | {name: Mapping(**_overlaid(notation, own)) for name, own in sections.items()}
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            raise UserError(f"Bad mapping. {'; '.join(problems)}. It has: {', '.join(Mapping.model_fields)}.") from None
        except (ValueError, AttributeError) as error:
            raise UserError(f"{self._mapping_file} is not a mapping in TOML: {error}") from None

    def on_disk(self, paths: Sequence[Path]) -> list[Path]:
        """With copies of `-` and of pipes, because a file may have to be read twice."""
        found = []
        for path in paths:
            if self._bad_rows_file and path.resolve() == self._bad_rows_file.resolve():
                raise UserError(f"--bad-rows would overwrite {path}.")
            if str(path) == "-" or path.is_fifo():
                copy = Path(self.enter_context(TemporaryDirectory())) / "stdin"
                with copy.open("wb") as target:
                    shutil.copyfileobj(
                        sys.stdin.buffer if str(path) == "-" else self.enter_context(path.open("rb")), target
                    )
                path = copy
            found.append(path)
        return found

    @contextmanager
    def observed(self) -> Iterator[Observer]:
        if self._bad_rows_file and not self._save:
            self._save = self.enter_context(spreadsheet.csv_rows(self._bad_rows_file))
            self._save(["file", "row", "field", "reason", "content"])
        before = self.bad_rows
        with terminal.progress() as progress:
            yield Observer(self._bad_row, self._file_read, progress, _say)
        if count := self.bad_rows - before:
            where = f"They are in {self._bad_rows_file}." if self._save else "Save them with --bad-rows FILE."
            _say(f"Bad rows left out: {count:,}. {where}")

    def describe(self) -> None:
        for summary in self.summaries:
            _say(f"{summary.file}: {summary.format}; {summary.rows:,} row{'s' * (summary.rows != 1)}")
            terminal.err.print(terminal.table(("Field", "From"), summary.sources.items()))

    def _bad_row(self, row: BadRow) -> None:
        self.bad_rows += 1
        if self.bad_rows <= _SHOWN:
            _say(str(row))
        if self._save:
            self._save(astuple(row))

    def _file_read(self, summary: FileSummary) -> None:
        self.summaries.append(summary)
        notes = [*summary.notes]
        if summary.asides > ASIDES_NAMED:
            notes.append(f"totals and remarks in all: {summary.asides:,}")
        if summary.unmatched:
            notes.append(f"rows that have no match in the file to look up: {summary.unmatched:,}")
        if summary.dropped:
            notes.append(f"the mapping dropped {summary.dropped:,} of {summary.rows:,} rows")
        if summary.unused:
            notes.append(f"columns not used: {', '.join(summary.unused)}")
        for note in notes:
            _say(f"{summary.file}: {note}")


def _say(text: str) -> None:
    terminal.err.print(terminal.plain(text), soft_wrap=True)


def _overlaid(*layers: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in (entry for layer in layers for entry in layer.items()):
        both_tables = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = result[name] | value if both_tables else value
    return result
