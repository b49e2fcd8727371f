"""The processor time of one round of secure aggregation, for all members together, beside Flower's SecAgg+.

python -m benchmarks.secure_sum [--flower PYTHON]

PYTHON is an interpreter that has flwr. Both run in one process, with updates that are ready made. Ours also signs,
seals and encodes every message and serialises the coordinator's state; Flower's messages are handed over as objects.
"""

import os
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time

import typer
from threadpoolctl import threadpool_limits

from benchmarks.backorder import kaggle, show
from benchmarks.backorder_kafka import write_roster
from purveyor.models.backorder.coordinator import plan
from purveyor.models.backorder.party import Party
from purveyor.models.backorder.training import deal
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.crypto import read_round, write_round
from purveyor.streams.federation.participant import Participant
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.run import FederationRun, SavedRun


def ours(folder: Path, count: int, rounds: int) -> tuple[int, float]:
    """The length of the vector, and the median seconds of a round."""
    shares = deal(kaggle()[0], count, None)
    roster = write_roster(folder, shares)

    def settings(name: str) -> Settings:
        return Settings(
            data=str(folder), kafka="unused:1", federation={"roster": roster, "key": folder / f"{name}.key"}
        )

    parties = [Participant(rows, settings(name)) for name, rows in shares.items()]
    lead, planned = Member.of(settings("coordinator").federation, coordinating=True), plan(Settings())
    run = FederationRun.begin(lead, 3, SavedRun(plan=planned, private_plan=planned, offsets={}))

    def one_round() -> float:
        start, number = process_time(), run.saved.round
        while run.saved.round == number:
            run.to_bytes()
            value = write_round(lead, run.call(), run.instruction())
            for party in parties:
                run.receive(party.reply(*read_round(value, lead.roster)))
            run.close_step()
        assert len(run.saved.heard) == count
        return process_time() - start

    one_round()
    update = Party("any", shares["party-1"]).answer(run.coordinator.task)
    Party.answer = lambda *_: update
    return update.values.size, median(one_round() for _ in range(rounds))


def main(flower: Path | None = None, parties: int = 20, rounds: int = 7) -> None:
    with TemporaryDirectory() as folder, threadpool_limits(1):
        size, seconds = ours(Path(folder), parties, rounds)
    lines = [("Purveyor", seconds)]
    for shares in (parties, 7, 3) if flower else ():
        command = [flower, Path(__file__).with_name("secure_sum_flower.py"), *map(str, (parties, shares, size, rounds))]
        printed = subprocess.check_output(command, env=os.environ | {"FLWR_TELEMETRY_ENABLED": "0"})
        lines.append((f"Flower, with {shares} shares of each secret", float(printed)))
    show((f"{parties} parties, {size:,} weights", "CPU s a round"), lines)


if __name__ == "__main__":
    typer.run(main)
