"""Who is measured."""

import subprocess
import sys
from pathlib import Path

from benchmarks.stream.rig import Contender

SINGLE, USUAL, OURS = "a message at a time", "batches, usual job", "batches, our job code"
_STYLES = {SINGLE: "single", USUAL: "usual", OURS: "ours"}
_QUIX = "quixstreams==3.28.1"
_QUIX_FOLDER = Path(sys.prefix) / "peers"  # apart, because it needs an older pydantic than Purveyor is tested with

PURVEYOR = Contender("Purveyor", "default settings", ("purveyor.ops.cli", "worker"), 1_000_000)


def _peer(name: str, module: str, form: str, backlog: int, *more: str, **environment: str) -> Contender:
    arguments = f"benchmarks.stream.peers.{module}", _STYLES[form], "{aim}", *more
    return Contender(name, form, arguments, backlog, environment)


PEERS = (
    _peer("Faust", "faust_app", SINGLE, 12_000),
    _peer("Faust", "faust_app", USUAL, 40_000),
    _peer("Quix Streams", "quix_app", SINGLE, 12_000, PYTHONPATH=str(_QUIX_FOLDER)),
    _peer("Quix Streams", "quix_app", USUAL, 200_000, PYTHONPATH=str(_QUIX_FOLDER)),
    _peer("Quix Streams", "quix_app", OURS, 200_000, PYTHONPATH=str(_QUIX_FOLDER)),
    _peer("FastStream, aiokafka", "faststream_app", SINGLE, 12_000, "aiokafka"),
    _peer("FastStream, aiokafka", "faststream_app", USUAL, 200_000, "aiokafka"),
    _peer("FastStream, aiokafka", "faststream_app", OURS, 1_000_000, "aiokafka"),
    _peer("FastStream, confluent", "faststream_app", USUAL, 200_000, "confluent"),
    _peer("FastStream, confluent", "faststream_app", OURS, 1_000_000, "confluent"),
    _peer("Bare loop", "bare_loop", USUAL, 200_000),
    _peer("Bare loop", "bare_loop", OURS, 1_000_000),
)


def install_quix() -> None:
    if not _QUIX_FOLDER.exists():
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", _QUIX_FOLDER, _QUIX], check=True
        )
