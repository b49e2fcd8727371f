"""Tables and progress for a person at a terminal. Data goes to standard output, the rest to standard error."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from purveyor.models import kinds

# Users' text stays text: no markup, no emoji codes, and no control characters (see `plain`).
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
_CONTROLS = dict.fromkeys([*range(0x0A), *range(0x0B, 0x20), *range(0x7F, 0xA0)], " ")


def plain(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value).translate(_CONTROLS)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    result = Table(title=plain(title), title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for column in columns:
        result.add_column(plain(column), overflow="fold")
    for row in rows:
        result.add_row(*map(plain, row))
    return result


@contextmanager
def progress() -> Iterator[kinds.Progress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda step, done: bar.update(task, description=step, completed=done)
