import pytest

from purveyor.models.items.data.catalogue import Catalogue
from purveyor.models.items.data.product_tree import Tree


@pytest.mark.parametrize(
    ("dish", "item"), [("Tomatoes on toast", "tomato"), ("麻婆豆腐", "豆腐"), ("पनीर टिक्का", "पनीर")]
)
def test_a_product_finds_the_item_that_it_names_in_any_script(dish, item):
    catalogue = Catalogue.of({"named": (item, None), "other": ("rice", None)}, [], [])
    named, other = catalogue.name_matches([Tree(dish)]).toarray()[0, :2]
    assert (named, other) == (pytest.approx(1), 0)
