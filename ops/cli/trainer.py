"""`purveyor trainer`."""

from typing import TYPE_CHECKING

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def trainer(settings: "Settings") -> None:
    """Archive every input, retrain the models, and release those that pass the gate."""
    import os

    # Archiving is never urgent, so it too leaves the cores to the workers. Libraries read these on import.
    os.nice(settings.trainer.niceness // 2)
    for pool in "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS":
        os.environ.setdefault(pool, "1")

    import asyncio

    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.monitoring import logs
    from purveyor.streams.trainer.service import run_trainer

    logs.configure(settings.log_level)
    asyncio.run(run_trainer(connected(settings)))
