"""What the trainer asks of its child process, and what comes back."""

import signal
from multiprocessing.connection import Connection
from typing import Any

import structlog
from pydantic import BaseModel

from purveyor.models.kinds import Progress
from purveyor.models.model_file import Kind, Recipe
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams.child import PythonChild
from purveyor.streams.monitoring import logs
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.trainer.run_log import Comparison, QualityCheck, RunOutcome, Window


class Retrain(BaseModel):
    kind: Kind
    serving: str | None = None
    digest: str | None = None  # of the last run's data
    forgotten: int = 0
    suspect: list[Window] = []
    recipe: Recipe = "default"
    by_hand: bool = False
    summoned: bool = False  # by the federation, which wants this party's rows whether or not they are new


class Measure(BaseModel):
    kind: Kind
    has_shadow: bool = False


class TaskResult(BaseModel):
    outcome: RunOutcome
    reason: str
    entry: RegistryEntry | None = None
    digest: str | None = None  # None where the run did not look at the new data
    suspect: list[Window] | None = None  # None if as before


class Failed(Exception):
    """The child gave no result."""


async def in_child(settings: Settings, task: Retrain | Measure, progress: Progress, niceness: int) -> Any:
    """Gives what `_carry_out` does. The child writes nothing to the store, and cancelling this kills it."""
    child = PythonChild(_serve, niceness)
    try:
        child.connection.send((settings.model_copy(update={"mappings": {}}), task))
        while (reply := await child.receive())[0] == "progress":
            progress(*reply[1])
    except (EOFError, OSError):
        status = child.stop()
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        how = f"signal {-status}" if status < 0 else f"status {status}"
        raise Failed(f"its process ended with {how}{hint}") from None
    finally:
        child.stop()
    if reply[0] == "error":
        raise Failed(reply[1])
    return reply[1]


def _serve(parent: Connection) -> None:
    settings, task = parent.recv()
    logs.configure(settings.log_level)
    try:
        parent.send(("result", _carry_out(settings, task, lambda *step: parent.send(("progress", step)))))
    except UserError as error:
        parent.send(("error", str(error)))
    except Exception as error:
        structlog.get_logger().error("a task failed", task=type(task).__name__, kind=task.kind, exc_info=error)
        parent.send(("error", f"{type(error).__name__}: {error}"))


def _carry_out(
    settings: Settings, task: Retrain | Measure, progress: Progress
) -> tuple[TaskResult, bytes] | tuple[QualityCheck, Comparison | None]:
    """The imports are here so that the trainer itself stays small."""
    if isinstance(task, Measure):
        from purveyor.streams.trainer import quality, shadow

        return quality.measure(settings, task.kind), shadow.compare(settings, task.kind) if task.has_shadow else None
    from purveyor.streams.trainer.retraining import Retraining

    result, model = Retraining(settings, task, progress).run()
    return result, model.to_bytes() if model else b""


def is_federated(settings: Settings, kind: str) -> bool:
    return kind == "backorder" and None not in (settings.federation.roster, settings.federation.key)
