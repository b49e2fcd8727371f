"""`purveyor dashboard`."""

from typing import TYPE_CHECKING

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def dashboard(settings: "Settings") -> None:
    """Serve the web dashboard and the whole service's metrics, and deliver alerts to the webhook."""
    import os

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read on import; nothing here multiplies matrices

    import uvloop

    from purveyor.ops.dashboard.server import run_dashboard
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.monitoring import logs

    logs.configure(settings.log_level)
    uvloop.run(run_dashboard(connected(settings)))
