"""The demo's models, trained in a process of their own while the servers start."""

import asyncio
import json
import os
import sys
from datetime import datetime
from pathlib import Path

from purveyor.models.drift import with_profile
from purveyor.models.model_file import ModelFile
from purveyor.ops.demo.scenarios import SCENARIOS
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.server import write_private
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings

DemoFigures = tuple[str, str, float, float]  # the kind, what is measured, the model's figure and the plain rule's
_FIGURES = "figures.json"


class DemoTraining:
    """The demo's end of that process, which leaves each result in `folder` as soon as it has it."""

    def __init__(self, folder: Path, end: datetime) -> None:
        self._folder = folder
        command = [sys.executable, "-P", "-m", __name__, str(folder), end.isoformat()]
        one_core = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
        self.child = Child("Training", command, log=folder / "training.log", environment=one_core | os.environ)

    async def model(self, kind: str) -> ModelFile:
        """Raises UserError if it could not be trained."""
        if problem := await self._result(f"{kind}.done"):
            raise UserError(problem)
        return ModelFile.read(self._folder / f"{kind}.safetensors")

    async def figures(self) -> list[DemoFigures]:
        return list(json.loads(await self._result(_FIGURES)))

    async def _result(self, name: str) -> str:
        while self.child.status is None and not (self._folder / name).exists():
            await asyncio.sleep(0.1)
        if not (self._folder / name).exists():
            raise self.child.failure(f"stopped with status {self.child.status}")
        return (self._folder / name).read_text()


def train(folder: Path, end: datetime) -> None:
    settings, trained = Settings(), []
    for scenario in SCENARIOS:
        kind, (past, recent), problem = scenario.kind, scenario.tables(end), ""
        if not scenario.waits_for_model:
            os.nice(10)  # nobody is waiting for the rest
        try:
            model = with_profile(kind.training.train(past, settings), past)
        except UserError as error:
            problem = str(error)
        else:
            (folder / f"{kind.name}.safetensors").write_bytes(model.to_bytes())
            trained.append((kind, model, past, recent))
        write_private(folder / f"{kind.name}.done", problem)
    figures = [
        (kind.name, kind.figure, *(kind.evaluation.judge(way, past, recent, settings).mean() for way in (model, None)))
        for kind, model, past, recent in trained
    ]
    write_private(folder / _FIGURES, json.dumps(figures))


if __name__ == "__main__":
    train(Path(sys.argv[1]), datetime.fromisoformat(sys.argv[2]))
