"""`purveyor up`."""

from typing import TYPE_CHECKING

from purveyor.ops.cli.options import with_settings

if TYPE_CHECKING:
    from purveyor.schemas.settings import Settings


@with_settings
def up(settings: "Settings") -> None:
    """Run a worker, the trainer and the dashboard, on an embedded Kafka and Redis unless others are set."""
    import time

    from purveyor.ops.cli.terminal import err
    from purveyor.ops.servers.service import serving, until_interrupted
    from purveyor.streams.monitoring import logs

    logs.configure(settings.log_level)
    err.print("Starting Purveyor...")
    with until_interrupted(), serving(settings) as service:
        err.print(f"Purveyor is ready. Ctrl-C stops it.\n{service.addresses()}", soft_wrap=True)
        try:
            while True:
                service.supervise()
                time.sleep(0.2)
        finally:
            err.print("Stopping...")
