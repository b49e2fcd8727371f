"""`purveyor demo`."""

from typing import Annotated

import typer

from purveyor.ops.cli.options import read_settings

# The rest of a user's settings could lead to their servers, data or webhook.
_KEPT = ("PURVEYOR_WEB_PORT", "PURVEYOR_MAVEN_URL", "PURVEYOR_ITEMS__ENCODER")


def demo(
    once: Annotated[bool, typer.Option("--exit", help="End after the first results of each kind.")] = False,
) -> None:
    """Run everything in a scratch folder, on generated data, and show the results as they come."""
    import asyncio
    import os
    from datetime import UTC, datetime
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from purveyor.ops.cli.terminal import err

    err.print("Starting Kafka and Redis, and training on generated tenders, stock and restaurant orders...")
    from purveyor.ops.demo.show import Show
    from purveyor.ops.demo.training import DemoTraining
    from purveyor.ops.servers.service import serving, until_interrupted
    from purveyor.streams.monitoring import logs

    with until_interrupted(), TemporaryDirectory(prefix="purveyor-demo-") as scratch:
        for name in list(os.environ):
            if name.upper().startswith("PURVEYOR_") and name not in _KEPT:
                del os.environ[name]
        os.environ.update(
            PURVEYOR_CONFIG=os.devnull,
            PURVEYOR_DATA=scratch,
            PURVEYOR_PARTITIONS="1",
            PURVEYOR_TRAINER__START_AFTER_SECONDS="120",  # the first models are trained below, while Kafka starts
        )
        settings = read_settings()
        logs.configure("warning")
        end = datetime.now(UTC).replace(microsecond=0)
        training = DemoTraining(Path(scratch), end)
        try:
            with serving(settings, logs=Path(scratch)) as service:
                err.print("Purveyor is ready. Ctrl-C stops it and deletes its data.")
                err.print(service.addresses(), soft_wrap=True)
                asyncio.run(Show(service, training, end, once=once).run())
        finally:
            training.child.kill()
