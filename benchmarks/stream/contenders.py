"""Who is measured."""

import subprocess
import sys
from pathlib import Path

from benchmarks.stream.rig import Contender

SINGLE, USUAL, OURS = "a message at a time", "batches, usual job", "batches, our job code"
NO_MEMORY = "batches, no item memory"
_STYLES = {SINGLE: "single", USUAL: "usual", OURS: "ours", NO_MEMORY: "no-memory"}
# Each has a folder of its own, because it needs other versions of some libraries than Purveyor is tested with.
_APART = {"Quix Streams": ("quixstreams==3.28.1",), "Pathway": ("pathway==0.33.0", "opentelemetry-sdk<1.39")}

PURVEYOR = Contender("Purveyor", "default settings", ("purveyor.ops.cli", "worker"), 10_000_000)


def _folder(name: str) -> Path:
    return Path(sys.prefix, "peers", _APART[name][0].replace("==", "-"))


def _peer(name: str, module: str, form: str, backlog: int, *more: str) -> Contender:
    arguments = f"benchmarks.stream.peers.{module}", _STYLES[form], "{aim}", *more
    environment = {"PYTHONPATH": str(_folder(name))} if name in _APART else {}
    return Contender(name, form, arguments, backlog, environment, _STYLES[USUAL if form == SINGLE else form])


PEERS = (
    _peer("Faust", "faust_app", SINGLE, 3_000),
    _peer("Faust", "faust_app", USUAL, 30_000),
    _peer("Faust", "faust_app", OURS, 30_000),
    _peer("Quix Streams", "quix_app", SINGLE, 3_000),
    _peer("Quix Streams", "quix_app", USUAL, 200_000),
    _peer("Quix Streams", "quix_app", OURS, 200_000),
    _peer("Pathway", "pathway_app", USUAL, 600_000),
    _peer("Pathway", "pathway_app", OURS, 600_000),
    _peer("FastStream, aiokafka", "faststream_app", SINGLE, 3_000, "aiokafka"),
    _peer("FastStream, aiokafka", "faststream_app", USUAL, 200_000, "aiokafka"),
    _peer("FastStream, aiokafka", "faststream_app", OURS, 600_000, "aiokafka"),
    _peer("FastStream, confluent", "faststream_app", USUAL, 200_000, "confluent"),
    _peer("FastStream, confluent", "faststream_app", OURS, 600_000, "confluent"),
    _peer("Bare loop", "bare_loop", USUAL, 200_000),
    _peer("Bare loop", "bare_loop", OURS, 600_000),
    _peer("Bare loop", "bare_loop", NO_MEMORY, 200_000),
)


def install(peers: list[Contender]) -> None:
    for name in _APART.keys() & {peer.name for peer in peers}:
        if not _folder(name).exists():
            command = sys.executable, "-m", "uv", "pip", "install", "-q", "--target", _folder(name), *_APART[name]
            subprocess.run(command, check=True)
