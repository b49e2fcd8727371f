"""Structured logs on standard error: readable at a terminal, JSON anywhere else."""

import logging
import sys

import structlog

_OURS = "purveyor-events"  # not the package, under whose name Faust logs each start and stop of our subclasses


def configure(level: str) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,  # a plain traceback: the pretty ones print local variables
    ]
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # aiokafka reports ordinary rebalances as errors, and an outage many times a second; `retry_forever` reports those.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
    logging.getLogger("mode.timers").setLevel(logging.ERROR)  # it warns whenever a timer's step outlasts its interval
    logging.getLogger(_OURS).setLevel(level.upper())
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger(_OURS),
    )
