"""Federations of real processes on a real Kafka, with one party killed or dishonest.

Run as a module, it is `purveyor` with every training update multiplied by its first argument.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from time import monotonic

import polars as pl

from purveyor.models.model_file import ModelFile
from purveyor.ops.servers.kafka import Kafka
from purveyor.streams.federation.roster import generate_key

SCENARIOS = {  # what the first party does
    "All honest": "1",
    "One killed at round 75": "killed",
    "One scales its updates by 100": "100",
    "One flips their sign": "-1",
    "One flips and scales by 100": "-100",
}


def over_kafka(
    shares: Mapping[str, pl.DataFrame], scenarios: Mapping[str, str]
) -> Iterator[tuple[str, ModelFile, float]]:
    """Each scenario's model, and the seconds from starting the processes to the coordinator's exit."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        address = os.environ.get("PURVEYOR_TEST_KAFKA") or stack.enter_context(Kafka(folder / "kafka")).address
        keys = {name: generate_key(folder / f"{name}.key") for name in ("coordinator", *shares)}
        lines = [f'{"parties." * (name in shares)}{name} = "{key}"' for name, key in keys.items()]
        (folder / "roster.toml").write_text("\n".join(lines))
        for name, rows in shares.items():
            rows.write_parquet(folder / f"{name}.parquet")
        for title, conduct in scenarios.items():
            start = monotonic()
            model = _run(folder, address, list(shares), conduct)
            yield title, model, monotonic() - start


def _run(folder: Path, address: str, names: list[str], conduct: str) -> ModelFile:
    shared = [
        f"--kafka={address}",
        f"--data={folder}",
        f"--prefix=bench-{token_hex(4)}.",
        f"--roster={folder}/roster.toml",
    ]
    with ExitStack() as stack:

        def start(conduct: str, name: str, *arguments: str) -> subprocess.Popen[bytes]:
            files = f"--key={folder}/{name}.key", f"--out={folder}/{name}.safetensors"
            command = [sys.executable, "-m", __name__, conduct, "federate", *arguments, *files, *shared]
            log = stack.enter_context((folder / f"{name}.log").open("wb"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process

        for name in names:
            start(conduct if name == names[0] else "1", name, "join", f"{folder}/{name}.parquet")
        if start("1", "coordinator", "coordinate").wait(600):
            raise SystemExit((folder / "coordinator.log").read_text())
    return ModelFile.read(folder / "coordinator.safetensors")


def _purveyor(conduct: str) -> None:
    from purveyor.models.backorder.party import Party
    from purveyor.models.federated.rounds import Task, Update
    from purveyor.ops.cli.main import main

    honest = Party.answer

    def answer(party: Party, task: Task) -> Update:
        if conduct == "killed" and task.round == 75:
            os.kill(os.getpid(), 9)
        update = honest(party, task)
        lying = task.stage == "train" and conduct != "killed"
        return Update(update.rows, update.values * float(conduct)) if lying else update

    Party.answer = answer  # type: ignore[method-assign,assignment]
    main()


if __name__ == "__main__":
    _purveyor(sys.argv.pop(1))
