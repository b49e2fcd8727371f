"""`purveyor worker`."""

from typing import TYPE_CHECKING

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def worker(settings: "Settings") -> None:
    """Answer events, orders and snapshots. Start more workers to go faster."""
    import gc
    import os
    import sys

    # Batches are too small for thread pools to pay, and more workers use more cores. Libraries read these on import.
    for pool in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS":
        os.environ.setdefault(pool, "1")
    gc.disable()  # imports make a million objects and no garbage

    import uvloop

    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.app import run_worker
    from purveyor.streams.monitoring import logs

    gc.freeze()
    gc.set_threshold(100_000)  # a batch makes tens of thousands of objects, which reference counts then free
    gc.enable()
    sys.setswitchinterval(0.001)  # how long a busy job's thread can hold up the loop; Python's default is 5 ms
    logs.configure(settings.log_level)
    uvloop.run(run_worker(connected(settings)))
