"""The process that does a task's computing, so that a crash or a lack of memory costs only that task.

It writes nothing to the registry. It ends when its input closes, as that does however its parent goes.
"""

import asyncio
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from purveyor.models.kinds import Progress
    from purveyor.schemas.settings import Settings
    from purveyor.streams.trainer.tasks import Measure, OutputLine, Retrain

_POOLS = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS"
_LOWEST = 19
_LONGEST_LINE = 64 << 20


class Failed(Exception):
    """The child gave no result."""


async def in_child(
    settings: "Settings", task: "Retrain | Measure", progress: "Progress", niceness: int
) -> "tuple[OutputLine, bytes]":
    """The child's last line, and what followed it. Cancelling this kills the child."""
    from purveyor.streams.trainer.tasks import OutputLine

    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, str(niceness)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | dict.fromkeys(_POOLS, "1") | {"TOKENIZERS_PARALLELISM": "false"},
        process_group=0,  # Ctrl-C is for the parent
        limit=_LONGEST_LINE,
    )
    assert process.stdin and process.stdout
    try:
        order = {"settings": settings.model_dump(exclude={"mappings"}), **task.model_dump(mode="json")}
        process.stdin.write(json.dumps(order, default=_revealed).encode() + b"\n")
        while (text := await process.stdout.readline()).endswith(b"\n"):
            line = OutputLine.model_validate_json(text)
            if line.progress:
                progress(*line.progress)
                continue
            if line.error:
                raise Failed(line.error)
            content = await process.stdout.read()
            if await process.wait() == 0:
                return line, content
        status = await process.wait()
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        raise Failed(f"its process ended with {f'signal {-status}' if status < 0 else f'status {status}'}{hint}")
    finally:
        process.stdin.close()
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _revealed(value: Any) -> str:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)


def _give_way(niceness: int) -> None:
    os.nice(niceness)
    if sys.platform == "linux" and niceness == _LOWEST:
        with suppress(OSError):  # so that a worker that wakes need not wait for the end of this process's turn
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    _give_way(int(sys.argv[1]))  # before the imports, which are much of a small run
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints is no part of the result
    order = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()

    import structlog

    from purveyor.schemas.errors import UserError
    from purveyor.schemas.settings import Settings
    from purveyor.streams.monitoring import logs
    from purveyor.streams.trainer.tasks import OutputLine, Retrain

    def say(line: OutputLine, content: bytes = b"") -> None:
        output.write(line.model_dump_json().encode() + b"\n" + content)
        output.flush()

    settings = Settings(**order.pop("settings"))
    logs.configure(settings.log_level)
    try:
        if order["task"] == "measure":
            from purveyor.streams.trainer.quality import measure
            from purveyor.streams.trainer.shadow import compare

            comparison = compare(settings, order["kind"]) if order["has_shadow"] else None
            say(OutputLine(check=measure(settings, order["kind"]), comparison=comparison))
        else:
            from purveyor.streams.trainer.retraining import Retraining

            result, model = Retraining(settings, Retrain(**order), lambda *step: say(OutputLine(progress=step))).run()
            say(OutputLine(result=result), model.to_bytes() if model else b"")
    except UserError as error:
        say(OutputLine(error=str(error)))
    except Exception as error:
        structlog.get_logger().error("a task failed", task=order["task"], kind=order["kind"], exc_info=error)
        say(OutputLine(error=f"{type(error).__name__}: {error}"))
    os._exit(0)  # tearing torch down takes a second


if __name__ == "__main__":
    main()
