"""Federations of real processes on a real Kafka, with one party killed or dishonest.

Run as a module, it is `purveyor` with every training update multiplied by its first argument.
"""

import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from time import monotonic

import polars as pl

from purveyor.models.model_file import ModelFile
from purveyor.ops.servers.kafka import Kafka
from purveyor.streams.federation.roster import generate_key

TRUSTED = ("aggregation=mean", "trust_coordinator=true")
SCENARIOS = {  # what the first party does, and everybody's settings
    "Secure, all honest": ("1",),
    "Secure, one killed at round 75": ("killed",),
    "Secure, `epsilon = 8`": ("1", "epsilon=8"),
    "Secure, `epsilon = 2`": ("1", "epsilon=2"),
    "`mean`, all honest": ("1", *TRUSTED),
    "`mean`, one scales by 100": ("100", *TRUSTED),
    "`mean`, one flips and scales by 100": ("-100", *TRUSTED),
}


def write_roster(folder: Path, parties: Collection[str]) -> Path:
    """And each member's key, as NAME.key."""
    keys = {name: generate_key(folder / f"{name}.key") for name in ("coordinator", *parties)}
    lines = [f'{"parties." * (name in parties)}{name} = "{key}"' for name, key in keys.items()]
    (folder / "roster.toml").write_text("\n".join(lines))
    return folder / "roster.toml"


def over_kafka(
    shares: Mapping[str, pl.DataFrame], scenarios: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[str, ModelFile, float, float]]:
    """Each scenario's model, the seconds from starting the processes to the coordinator's exit, and their CPU time."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        address = os.environ.get("PURVEYOR_TEST_KAFKA") or stack.enter_context(Kafka(folder / "kafka")).address
        write_roster(folder, shares)
        for name, rows in shares.items():
            rows.write_parquet(folder / f"{name}.parquet")
        for title, (conduct, *chosen) in scenarios.items():
            start, before = monotonic(), os.times()
            model = _run(folder, address, list(shares), conduct, chosen)
            yield title, model, monotonic() - start, sum(os.times()[2:4]) - sum(before[2:4])


def _run(folder: Path, address: str, names: list[str], conduct: str, chosen: list[str]) -> ModelFile:
    shared = [
        f"--kafka={address}",
        f"--data={folder}",
        f"--prefix=bench-{token_hex(4)}.",
        f"--roster={folder}/roster.toml",
        *(f"--set=federation.{setting}" for setting in chosen),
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

    def answer(party: Party, task: Task, sharing: int) -> Update:
        if conduct == "killed" and task.round == 75:
            os.kill(os.getpid(), 9)
        update = honest(party, task, sharing)
        lying = task.stage == "train" and conduct != "killed"
        return Update(update.rows, update.values * float(conduct)) if lying else update

    Party.answer = answer  # type: ignore[method-assign,assignment]
    main()


if __name__ == "__main__":
    _purveyor(sys.argv.pop(1))
