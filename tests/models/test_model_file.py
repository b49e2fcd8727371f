import numpy as np
import pytest

from purveyor.models import model_file
from purveyor.models.model_file import Card, ModelFile, pack, unpack
from purveyor.schemas.errors import UserError

MODEL = ModelFile(Card(kind="items", rows=3), {"names": pack(["é", "b"]), "weights": np.arange(6.0).reshape(2, 3).T})


def test_a_model_comes_back_as_it_was():
    loaded = ModelFile.from_bytes(MODEL.to_bytes(), "m")
    assert loaded.card == MODEL.card
    assert unpack(loaded.tensors["names"]) == ["é", "b"]
    assert loaded.tensors["weights"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_no_changed_or_cut_file_is_taken_for_another_model():
    content = MODEL.to_bytes()
    for at in range(len(content)):
        for damaged in content[:at], content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :]:
            with pytest.raises(UserError, match=r"^m "):
                ModelFile.from_bytes(damaged, "m")


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(model_file, "FORMAT", model_file.FORMAT + 1)
        content = MODEL.to_bytes()
    with pytest.raises(UserError, match="Upgrade"):
        ModelFile.from_bytes(content, "m")
