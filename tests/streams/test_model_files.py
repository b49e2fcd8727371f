from purveyor.models.model_file import Card, ModelFile
from purveyor.schemas.outputs import ModelRelease
from purveyor.schemas.settings import Settings
from purveyor.streams.registry.files import ModelFiles, RegistryEntry, Releases


def test_pruning_keeps_an_old_version_that_serves_and_refusals_push_none_out(tmp_path):
    model_files, cards = (
        ModelFiles(Settings(data=str(tmp_path))),
        [Card(kind="items", version=f"v{n}", rows=n) for n in range(8)],
    )
    for card in cards[:4]:
        model_files.put(RegistryEntry(card=card, decision="released", reason=""), ModelFile(card, {}).to_bytes())
    for card in cards[4:]:
        model_files.record(RegistryEntry(card=card, decision="refused", reason=""))
    served = [ModelRelease(id="", kind="items", version=c.version, at=c.trained_at, reason="") for c in cards[:4]]
    model_files.write_releases("items", Releases(held=True, history=[*served, served[0]]))
    model_files.prune("items", 2)
    assert [entry.card.version for entry in model_files.entries("items")] == ["v0", "v3", "v6", "v7"]
    assert [card.version for card in cards if model_files.has("items", card.version)] == ["v0", "v3"]
