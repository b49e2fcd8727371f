"""Which form of the model is trained: the default, the paper's, or one with a part taken out."""

from typing import Any

from msgspec import Struct

from purveyor.models.model_file import Recipe


class Variant(Struct, frozen=True):
    encoder: str
    recipe: Recipe = "default"
    tree: bool = True
    gcn: bool = True
    directed: bool = True
    bert: bool = True
    level_positions: bool = True

    def weighted(self, own: Any, spatial: Any, read: Any) -> tuple[Any, Any, Any]:
        """The parts that Tree2vec joins. BERT's unit vector is scaled to be about as large as the others."""
        return own * self.gcn, spatial * self.gcn, read * (4 * self.bert)


ABLATIONS: dict[str, dict[str, Any]] = {
    "GReS w/o tree": {"tree": False},
    "GReS w/o GCN": {"gcn": False},
    "GReS w/o unidirectional": {"directed": False},
    "GReS w/o BERT": {"bert": False},
    "GReS w/o fix-position": {"level_positions": False},
}
